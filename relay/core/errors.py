"""What counts as a provider's error, what it states, and which of several wins."""

import re
from dataclasses import dataclass, replace
from typing import Any

from relay.core.limits import CODE_CHARS, MESSAGE_CHARS, MIB
from relay.core.masking import Masker
from relay.core.verdict import Failure, Outcome, Verdict
from relay.wire import jsonx
from relay.wire.jsonx import Json, obj, objects, string

_TYPED = ("error", "response.error")
_REFUSALS = frozenset({"cyber_policy", "bio_policy", "invalid_prompt", "misalignment_policy_violation"})
_FLAGGED = re.compile(r"flagged\b[^.]{0,80}\bcyber[- ]?security risk", re.I)
_STATUS_OF = {
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "insufficient_quota": 429,
    "usage_limit_reached": 429,
    "overloaded_error": 503,
    "server_is_overloaded": 503,
}


@dataclass(frozen=True, slots=True)
class ProviderError:
    """In the provider's own words, not yet masked."""

    message: str
    code: str = ""
    type: str = ""
    status: int | None = None
    typed: bool = False

    @property
    def is_refusal(self) -> bool:
        return self.code in _REFUSALS

    def outranks(self, earlier: "ProviderError | None") -> bool:
        return earlier is None or self.typed or not earlier.typed

    def verdict(self, masker: Masker) -> Verdict:
        reason = Failure.REFUSAL if self.is_refusal else Failure.UPSTREAM_ERROR
        message = shorten(masker, self.message) or "The upstream reported an error without a message."
        code, kind = (masker.text(name) if 0 < len(name) <= CODE_CHARS else None for name in (self.code, self.type))
        return Verdict(Outcome.FAILED, reason.value, self.status or 502, message, self.status, code, kind)


def error_in(event: Json, name: bytes = b"") -> ProviderError | None:
    """The error that a frame reports, if it is an error frame."""
    kind = event.get("type")
    if kind in _TYPED:
        return read_error(event, typed=True)
    if name == b"error":
        return read_error(event)
    if kind:
        return None
    if event.get("error") or event.get("object") == "error":
        return read_error(event)
    if "x_groq" in event and obj(event["x_groq"]).get("error"):
        return read_error(event["x_groq"])
    return None


def read_error(report: Json, *, typed: bool = False) -> ProviderError:
    """Reads `{"error": {...}}`, `{"error": "..."}`, or the same fields at the root."""
    inner = report.get("error")
    detail = obj(inner)
    message = _words(detail.get("message") or (None if detail else inner) or report.get("message"))
    message = message or _words(detail.get("detail") or report.get("detail"))
    code = _name(detail.get("code")) or _name(report.get("code"))
    kind = _name(detail.get("type")) or ("" if report.get("type") in _TYPED else _name(report.get("type")))
    if code not in _REFUSALS and (typed or code not in _STATUS_OF) and _FLAGGED.search(message):
        code = "cyber_policy"
    if code in _REFUSALS:
        return ProviderError(message, code, kind, 400, typed)
    stated = (place.get(key) for place in (detail, report) for key in ("status", "status_code", "http_status", "code"))
    status = next(filter(None, map(_error_status, stated)), None) or _STATUS_OF.get(code) or _STATUS_OF.get(kind)
    return ProviderError(message, code, kind, status, typed)


def http_error(status: int, body: bytes, masker: Masker) -> Verdict:
    """The verdict on a response whose status is not 2xx."""
    try:
        report = jsonx.loads(body)
    except ValueError:
        error = ProviderError(body.decode(errors="replace").strip())
    else:
        error = read_error(obj(report) or next(iter(objects(report)), {}))
    error = replace(error, message=error.message or f"The upstream answered with HTTP {status}.")
    return (error if error.is_refusal else replace(error, status=status)).verdict(masker)


def shorten(masker: Masker, message: str) -> str:
    """Masks first, so that the cut cannot leave half a key."""
    return masker.text(message[:MIB])[:MESSAGE_CHARS]


def client_error(verdict: Verdict, request_id: str) -> Json:
    """The error object of every ending."""
    suffix = f" (relay: {verdict.reason}, request {request_id})"
    message = verdict.message[: MESSAGE_CHARS - len(suffix)] + suffix
    return {"message": message, "type": verdict.provider_type or "api_error", "param": None, "code": verdict.code}


def _words(value: Any) -> str:
    return string(value) or (jsonx.dumps(value).decode() if value and type(value) in (dict, list) else "")


def _name(value: Any) -> str:
    return str(value) if type(value) is int else string(value)


def _error_status(value: Any) -> int | None:
    digits = _name(value)
    return int(digits) if len(digits) == 3 and digits.isdecimal() and 400 <= int(digits) <= 599 else None
