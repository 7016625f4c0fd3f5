"""What every request goes through, on any transport: the guards before it, and one row after it."""

import asyncio
from collections.abc import Awaitable, Callable

from relay.accounting.record import Record
from relay.core.dialect import Dialect
from relay.core.verdict import BUG, CANCELLED, SHUTDOWN, Rejection, Verdict
from relay.exchange.client import Client
from relay.exchange.dialling import HttpError
from relay.exchange.failures import failure
from relay.gateway import Gateway
from relay.gateway.admission import OpenRequest
from relay.telemetry import logs
from relay.upstream.headers import ClientHeaders


class ClientLeft(Exception):
    pass


def identify(gateway: Gateway, caller: ClientHeaders, record: Record) -> None:
    if traceparent := caller.traceparent:
        record.traceparent, record.trace_id = traceparent, traceparent[3:35].decode()
    if caller.has_looped:
        raise Rejection(508, "loop_detected", "This request has already been through this relay. Check base_url.")
    record.client = gateway.access.client(caller)


async def handle_request(
    gateway: Gateway,
    caller: ClientHeaders,
    record: Record,
    dialect: Dialect,
    client: Client,
    serve: Callable[[OpenRequest], Awaitable[Verdict]],
) -> None:
    """`serve` tells the client of its own verdict. Whatever it raises instead is told here."""
    ticket, verdict, untold = None, SHUTDOWN, True
    headers = []
    try:
        identify(gateway, caller, record)
        ticket = gateway.admission.admit(files=1 if record.transport == "websocket" else 2)
        client.watch(ticket.interrupt)
        verdict, untold = await serve(ticket), False
    except Rejection as rejection:
        verdict, headers = rejection.verdict, rejection.headers
    except ClientLeft:
        verdict = CANCELLED
    except asyncio.CancelledError as cancellation:
        if ticket is None:
            raise
        verdict = ticket.cause(cancellation)
    except Exception as error:
        logs.bug(record.id, error)
        verdict = BUG
    finally:
        client.watch(None)
        if ticket is not None:
            ticket.close()
        if untold and client.started:
            client.abort()
        elif untold and verdict is not CANCELLED:
            client.fail(failure(dialect, verdict, record.id, HttpError(verdict.status, headers, None)))
        record.http_status = client.status
        gateway.request_log.close(record, verdict)
