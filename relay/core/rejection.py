"""A request that goes no further than the relay."""

from collections.abc import Sequence

from relay.core.verdict import Outcome, Verdict, error_type


class Rejection(Exception):
    def __init__(
        self,
        status: int,
        reason: str,
        message: str,
        *,
        code: str | None = None,
        headers: Sequence[tuple[bytes, bytes]] = (),
    ) -> None:
        self.verdict = Verdict(Outcome.REJECTED, reason, status, message, None, code or reason, error_type(status))
        self.headers = list(headers)


class Crowded(Rejection):
    """A refusal that the end of another request would lift."""
