"""How an attempt ended. The client's ending, the row, the metrics and upstream health are all made from this."""

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto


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
    OVERLOADED = "relay_overloaded"
    BUG = "relay_error"


class Cause(Enum):
    """What a provider's error is about, where its status does not tell."""

    KEY = auto()
    CREDIT = auto()
    CONTEXT = auto()  # the request does not fit the model's
    TARGET = auto()  # its region, rate or model, or its own bad call
    INPUT = auto()  # no target would take it
    PASSING = auto()


UNVERIFIED = "unverified"
OUR_OWN = frozenset({Failure.SHUTDOWN, Failure.CRASHED, Failure.OVERLOADED, Failure.BUG})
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
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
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
    cause: Cause | None = None
    retry_after: float | None = None  # the wait that the provider named
    repeatable: bool = True  # False: the provider has said that asking it again will not help
    quotes_provider: bool = False  # whose words may in turn quote the request
    answered: bool = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "answered", self.outcome in ANSWERED)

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
OVERTAKEN = Verdict(Outcome.CANCELLED, "overtaken", 499, "Another target answered first.")
INTERRUPTED = Verdict(Outcome.CANCELLED, "interrupted", 499, "The client interrupted the answer.")
SHUTDOWN = failed(Failure.SHUTDOWN, 503, "The relay shut down before the answer was finished.")
CRASHED = failed(Failure.CRASHED, 503, "The relay stopped without warning while this request was open.")
BUG = failed(Failure.BUG, 500, "The relay hit an internal error. Its log has the details.")
SEAM_MISMATCH = failed(Failure.SEAM_MISMATCH, 502, "The continuation did not join the text already sent.")


def error_type(status: int) -> str | None:
    """The type that the SDKs know a status by. Each dialect has its own for a server's error."""
    return _ERROR_TYPES.get(status) or ("invalid_request_error" if status < 500 else None)
