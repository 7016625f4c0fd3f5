"""How an attempt ended. The client's ending, the row, the metrics and upstream health are all made from this."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Outcome(StrEnum):
    COMPLETED = "completed"
    INCOMPLETE = "incomplete"
    TRUNCATED = "truncated"
    FAILED = "failed"
    CANCELLED = "cancelled"
    REJECTED = "rejected"


class Cut(StrEnum):
    EOF = "adapter_eof"
    NO_TERMINAL = "missing_terminal_event"
    RESET = "upstream_reset"
    STALL = "upstream_stall_timeout"
    MALFORMED = "malformed_frame"
    BROKEN_CALL = "incomplete_tool_call"


class Failure(StrEnum):
    UPSTREAM_ERROR = "upstream_error"
    REFUSAL = "policy_refusal"
    UNREACHABLE = "upstream_unreachable"
    SEAM_MISMATCH = "seam_mismatch"
    SHUTDOWN = "relay_shutdown"
    CRASHED = "relay_crashed"
    BUG = "relay_error"


UNVERIFIED = "unverified"
ANSWERED = frozenset({Outcome.COMPLETED, Outcome.INCOMPLETE})
LOST = frozenset({Outcome.TRUNCATED, Outcome.FAILED})

_CUT_MESSAGES = {
    Cut.EOF: "The upstream ended the stream before the answer was finished.",
    Cut.NO_TERMINAL: "The upstream stopped without saying that the answer was finished.",
    Cut.RESET: "The connection to the upstream broke before the answer was finished.",
    Cut.STALL: "The upstream stalled before the answer was finished.",
    Cut.MALFORMED: "Part of the upstream's answer was unreadable.",
    Cut.BROKEN_CALL: "The upstream left a tool call unfinished, so no call was released.",
}


@dataclass(frozen=True, slots=True)
class Verdict:
    """Its texts are already masked and shortened."""

    outcome: Outcome
    reason: str
    status: int = 200
    message: str = ""
    provider_status: int | None = None
    provider_code: str | None = None
    provider_type: str | None = None

    @property
    def answered(self) -> bool:
        return self.outcome in ANSWERED

    @property
    def code(self) -> str:
        return self.provider_code or self.provider_type or self.reason


def truncated(cut: Cut, detail: str = "") -> Verdict:
    message = f"{_CUT_MESSAGES[cut]} {detail}".strip()
    return Verdict(Outcome.TRUNCATED, cut.value, 504 if cut is Cut.STALL else 502, message)


def failed(failure: Failure, status: int, message: str) -> Verdict:
    return Verdict(Outcome.FAILED, failure.value, status, message)


PASSED = Verdict(Outcome.COMPLETED, UNVERIFIED)
CANCELLED = Verdict(Outcome.CANCELLED, "client_disconnected", 499, "The client left before the answer was finished.")
SHUTDOWN = failed(Failure.SHUTDOWN, 503, "The relay shut down before the answer was finished.")
CRASHED = failed(Failure.CRASHED, 503, "The relay stopped without warning while this request was open.")
BUG = failed(Failure.BUG, 500, "The relay hit an internal error. Its log has the details.")
SEAM_MISMATCH = failed(Failure.SEAM_MISMATCH, 502, "The continuation did not join the text already sent.")


class Rejection(Exception):
    """The relay refuses a request itself."""

    def __init__(
        self,
        status: int,
        reason: str,
        message: str,
        *,
        code: str | None = None,
        headers: Iterable[tuple[bytes, bytes]] = (),
    ) -> None:
        self.headers = list(headers)
        kind = {
            401: "authentication_error",
            403: "permission_error",
            404: "not_found_error",
            429: "rate_limit_error",
        }.get(status)
        kind = kind or ("invalid_request_error" if status < 500 else "api_error")
        self.verdict = Verdict(Outcome.REJECTED, reason, status, message, None, code or reason, kind)
