"""What every request goes through, on any transport: the guards before it, and one row after it."""

import asyncio
from collections.abc import Awaitable, Callable

from relay.core.rejection import Rejection
from relay.core.verdict import SHUTDOWN, Outcome, Verdict
from relay.exchange.driver import Exchange, verdict_of
from relay.exchange.failures import HttpError, error_response
from relay.model.dialect import Dialect


def identify(exchange: Exchange) -> None:
    access, headers, record = exchange.gateway.access, exchange.headers, exchange.record
    if traceparent := headers.traceparent:
        record.traceparent, record.trace_id = traceparent, traceparent[3:35].decode()
    if headers.has_looped:
        raise Rejection(508, "loop_detected", "This request has already been through this relay. Check base_url.")
    record.client = access.client(headers)
    if access.has_keys:
        headers.withhold(access.is_relay_key)


async def handle_request(exchange: Exchange, dialect: Dialect, serve: Callable[[], Awaitable[Verdict]]) -> None:
    """`serve` tells the client of its own verdict. Whatever it raises instead is told here."""
    gateway, record, client = exchange.gateway, exchange.record, exchange.client
    request, verdict = None, SHUTDOWN
    try:
        identify(exchange)
        request = exchange.open_request = gateway.admission.admit(files=1 if record.transport == "websocket" else 2)
        client.watch(request.interrupt)
        verdict = await serve()
    except (asyncio.CancelledError, Exception) as error:
        verdict = verdict_of(error, request, record)
        if client.started:
            client.abort()
        elif verdict.outcome is not Outcome.CANCELLED:
            headers = HttpError(error.headers) if isinstance(error, Rejection) else None
            client.fail(error_response(dialect, verdict, record.id, headers))
    finally:
        client.watch(None)
        if request is not None:
            request.close()
        record.http_status = client.status
        gateway.request_log.close(record, verdict)
