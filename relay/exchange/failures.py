"""A failure that is told in place of an answer."""

from relay.core.dialect import Dialect
from relay.core.errors import client_error
from relay.core.verdict import Outcome, Verdict
from relay.exchange.client import Failed
from relay.exchange.dialling import HttpError
from relay.upstream.headers import replaced
from relay.wire import jsonx


def failure(
    dialect: Dialect, verdict: Verdict, request_id: str, theirs: HttpError | None = None, *, final: bool = False
) -> Failed:
    """An upstream's HTTP error keeps its status, headers and body. `final` asks the client not to retry."""
    error = client_error(verdict, request_id)
    status, sent, body = theirs or (verdict.status, [], None)
    if not body:
        body = jsonx.dumps(dialect.error_body(error))
        sent = replaced(sent, b"content-type", b"application/json")
    if final:
        sent = replaced(sent, b"x-should-retry", b"false")
    if verdict.outcome is Outcome.REJECTED and status == 503:
        sent.append((b"retry-after", b"1"))
    return Failed(status, sent, body, error)
