"""A failure that is told in place of an answer."""

from math import ceil
from typing import NamedTuple

from relay.core.errors import client_error
from relay.core.verdict import Failure, Outcome, Verdict
from relay.exchange.client import ErrorResponse
from relay.model.dialect import Dialect
from relay.upstream.connection import Headers
from relay.upstream.headers import replaced
from relay.wire import jsonx


class HttpError(NamedTuple):
    """An upstream's own error, masked. `body` is None if it cannot be passed on."""

    headers: Headers
    body: bytes | None = None
    status: int | None = None


def error_response(
    dialect: Dialect, verdict: Verdict, request_id: str, theirs: HttpError | None = None, *, translated: bool = False
) -> ErrorResponse:
    """An upstream's HTTP error keeps its status and headers, and in the client's own dialect its body too."""
    error = client_error(verdict, request_id, dialect, translated=translated)
    headers, body, status = theirs or HttpError([])
    if translated or not body:
        body = jsonx.dumps(dialect.error_body(error))
        headers = replaced(headers, b"content-type", b"application/json")
    is_busy = verdict.status == 503 and (verdict.outcome is Outcome.REJECTED or verdict.reason == Failure.OVERLOADED)
    wait = 1 if is_busy else verdict.retry_after
    if wait is not None and not any(name.startswith(b"retry-after") for name, _ in headers):
        headers = [*headers, (b"retry-after", b"%d" % ceil(wait))]
    return ErrorResponse(status or verdict.status, headers, body, error)
