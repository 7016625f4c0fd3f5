"""What counts as a provider's error, what it states, and which of several wins."""

import re
from dataclasses import dataclass, replace
from typing import Any

from relay.core import echo
from relay.core.error_table import BY_NAME, BY_WORDING, FLAGGED, REFUSALS
from relay.core.limits import CODE_CHARS, MESSAGE_CHARS
from relay.core.masking import Masker
from relay.core.verdict import Cause, Failure, Outcome, Verdict, error_type, failed
from relay.model.dialect import Dialect
from relay.wire import jsonx
from relay.wire.jsonx import Json, obj, objects, string

_TYPED = ("error", "response.error")
_ANSWERS = ("output", "content")
_READ_CHARS = 2**14  # of a message; what is shown comes from its start
_NAMED_WAIT = re.compile(r"(?:try again|retry) (?:in|after) ((?:\d{1,9}(?:\.\d+)? ?[a-z]+ ?){1,3})", re.I)
_ERROR_STATUS = re.compile("[45][0-9][0-9]")
_DURATION = re.compile(r"([\d.]+) ?(ms|mil|[hms])", re.I)
_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600}
_TOKEN_COUNT = re.compile(r"\b\d{1,3}(?:,\d{3})+\b|(?<![\w.-])\d{3,10}\b")
_CODES = {Cause.CONTEXT: "context_length_exceeded", Cause.CREDIT: "insufficient_quota"}


@dataclass(frozen=True, slots=True)
class ProviderError:
    """In the provider's own words, not yet masked."""

    message: str
    code: str = ""
    type: str = ""
    status: int | None = None
    cause: Cause | None = None
    typed: bool = False

    @property
    def is_refusal(self) -> bool:
        return self.code in REFUSALS

    def under(self, status: int | None) -> ProviderError:
        """A rate limit under another 4xx is for more than a minute's tokens, so waiting cannot help."""
        is_too_much = self.status == 429 and status in range(400, 500) and status != 429
        return replace(self, status=status, cause=self.cause or (Cause.TARGET if is_too_much else None))

    def outranks(self, earlier: ProviderError | None) -> bool:
        return earlier is None or self.typed or not earlier.typed

    def verdict(self, masker: Masker) -> Verdict:
        reason = Failure.REFUSAL if self.is_refusal else Failure.UPSTREAM_ERROR
        message = shorten(masker, self.message) or "The upstream reported an error without a message."
        code, kind = (masker.text(name) if 0 < len(name) <= CODE_CHARS else None for name in (self.code, self.type))
        status, wait = self.status, _named_wait(message)
        return Verdict(
            Outcome.FAILED,
            reason.value,
            status or 502,
            message,
            status,
            code,
            kind,
            self.cause,
            wait,
            quotes_provider=True,
        )


def error_in(value: Any, name: bytes = b"") -> ProviderError | None:
    """The error that a frame or a document reports, if it is one."""
    if type(value) is not dict:
        return next(filter(None, map(error_in, objects(value)[:8])), None)
    kind = value.get("type")
    if kind in _TYPED or name == b"error" or value.get("object") == "error":
        return read_error(value)
    if kind and type(kind) is str:  # an event, unless it is the type of an error: events may have such fields too
        may_be = "code" in value or "detail" in value or "error" in value
        if not may_be or "." in kind or not (kind.lower().endswith("error") or _stated_status(value)):
            return None
    if value.get("error"):
        return read_error(value)
    if "x_groq" in value and obj(value["x_groq"]).get("error"):
        return read_error(value["x_groq"])
    return None if value.get("choices") or any(map(value.get, _ANSWERS)) else _error_without_a_key(value)


def _error_without_a_key(value: Json) -> ProviderError | None:
    if (base := obj(value.get("base_resp"))).get("status_code"):
        return read_error({"code": base["status_code"], "message": base.get("status_msg")})
    for key in value if "Exception" in "".join(value) else ():
        if key.endswith("Exception") and value[key]:
            return read_error({"error": value[key], "type": key})
    has_code = value.get("code") not in (None, "", 0, "0", 200, "200") and (value.get("message") or value.get("msg"))
    return read_error(value) if has_code or value.get("detail") or value.get("success") is False else None


def read_error(report: Json) -> ProviderError:
    """Reads `{"error": {...}}`, `{"error": "..."}`, or the same fields at the root."""
    inner, typed = report.get("error"), report.get("type") in _TYPED
    detail = obj(inner)
    said = (detail.get("message"), None if detail else inner, report.get("message"), report.get("msg"))
    message = next(
        filter(None, map(_words, (*said, detail.get("detail"), report.get("detail"), report.get("errors")))), ""
    )
    code = _name(detail.get("code")) or _name(report.get("code"))
    kind = _name(detail.get("type")) or ("" if typed else _name(report.get("type")))
    if code not in REFUSALS and (typed or code not in BY_NAME) and FLAGGED.search(message):
        code = "cyber_policy"
    if code in REFUSALS:
        return ProviderError(message, code, kind, 400, typed=typed)
    names = (code, kind, *(each.get("reason") for each in objects(detail.get("details"))), detail.get("status"))
    meanings = [BY_NAME[name] for each in names if (name := string(each).lower()) in BY_NAME]
    meanings += (meaning for pattern, meaning in BY_WORDING if pattern.search(message, 0, MESSAGE_CHARS))
    status, cause = meanings[0] if meanings else (None, None)
    if status == 400:  # providers file nearly anything under this, so a more precise meaning wins
        status, cause = next((meaning for meaning in meanings if meaning[1]), meanings[0])
    elif code.lower() not in BY_NAME:
        cause = next((each for _, each in meanings if each in (Cause.KEY, Cause.CREDIT)), cause)
    error = ProviderError(message, code, kind, status, cause, typed)
    return error.under(_stated_status(detail) or _stated_status(report) or status)


def http_error(status: int, body: bytes, masker: Masker) -> Verdict:
    """The verdict on a response whose status is not 2xx."""
    if status < 400:
        message = f"The upstream answered with a redirect, HTTP {status}, which is not followed. Check base_url."
        return replace(failed(Failure.UPSTREAM_ERROR, 502, message), repeatable=False)
    try:
        report = jsonx.loads(body)
    except ValueError:
        error = read_error({"message": body[:_READ_CHARS].decode(errors="replace").strip()})
    else:
        error = read_error(obj(report) or next(iter(objects(report)), {"message": report}))
    error = replace(error, message=error.message or f"The upstream answered with HTTP {status}.")
    return (error if error.is_refusal else error.under(status)).verdict(masker)


def shorten(masker: Masker, message: str) -> str:
    """Masks first, so that the cut cannot leave half a key."""
    return masker.text(message[:_READ_CHARS])[:MESSAGE_CHARS]


def client_error(verdict: Verdict, request_id: str, dialect: Dialect, *, translated: bool = False) -> Json:
    """The error object of every ending. One from another dialect gets the names that this one's clients act on."""
    message, kind, code = verdict.message, verdict.provider_type, verdict.code
    if translated and verdict.reason == Failure.UPSTREAM_ERROR:
        kind = error_type(verdict.status)
        code = _CODES.get(verdict.cause) or ("rate_limit_exceeded" if verdict.status == 429 else code)  # type: ignore[arg-type]
        if verdict.cause is Cause.CONTEXT and dialect.overflow_words not in message:
            message = _overflow(dialect.overflow_words, message)
    suffix = f" (relay: {verdict.reason}, request {request_id})"
    message = message[: MESSAGE_CHARS - len(suffix)] + suffix
    return {"message": message, "type": kind or dialect.server_error, "param": None, "code": code}


def _overflow(words: str, message: str) -> str:
    """An agent is guided by the two numbers. The largest is what it sent; the limit is the one named first."""
    counts = [int(found.replace(",", "")) for found in _TOKEN_COUNT.findall(message)]
    limit = next((count for count in counts if count < max(counts)), None)
    return f"{words}: {max(counts)} tokens > {limit} maximum. {message}" if limit else f"{words}. {message}"


def _named_wait(message: str) -> float | None:
    found = _NAMED_WAIT.search(message)
    units = _DURATION.findall(found[1]) if found else []
    return sum(float(amount) * _SECONDS[unit.lower()] for amount, unit in units) if units else None


def _words(value: Any) -> str:
    if type(value) in (dict, list):
        value = jsonx.as_text(echo.without_inputs(value)) if value else ""
    return echo.before_input(string(value)[:_READ_CHARS])


def _name(value: Any) -> str:
    return str(value) if type(value) is int else string(value)


def _stated_status(fields: Json) -> int | None:
    names = (_name(fields.get(key)) for key in ("status", "status_code", "http_status", "code"))
    return next((int(name) for name in names if _ERROR_STATUS.fullmatch(name)), None)


def error_in_words(payload: Any, data: bytes | None) -> ProviderError:
    """For an `error` event whose data is a string, or no JSON at all."""
    return read_error({"message": jsonx.string(payload) or (data or b"").decode(errors="replace")})
