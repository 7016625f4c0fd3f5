"""A tracked request over HTTP, answered as a stream or as JSON."""

from starlette.types import Receive, Scope, Send

from relay.accounting.record import Record
from relay.core.dialect import Dialect
from relay.core.verdict import Verdict
from relay.exchange.driver import Exchange
from relay.exchange.turn import Turn
from relay.gateway import Gateway
from relay.gateway.admission import OpenRequest
from relay.transports.body import read_whole
from relay.transports.handling import handle_request
from relay.transports.http_client import HttpClient
from relay.upstream.headers import ClientHeaders


async def serve(gateway: Gateway, dialect: Dialect, scope: Scope, receive: Receive, send: Send) -> None:
    caller, record = ClientHeaders(scope["headers"]), Record(dialect.name, "json", f"/v1{dialect.path}")
    client = HttpClient(scope, send, record.id)

    async def exchange(ticket: OpenRequest) -> Verdict:
        body = await read_whole(gateway, ticket, caller, client, receive)
        turn = Turn(
            dialect, body, scope["query_string"], caller, caller.masker(gateway.masker), gateway.routing, record
        )
        del body  # the turn lets go of it as soon as nothing can resend it
        gateway.quotas.admit(
            record,
            turn.model or None,
            turn.route.targets,
            input_tokens=turn.prompt_tokens,
            output_limit=turn.output_limit,
        )
        client.be_patient_for(turn.route.policy.idle_timeout)
        gateway.request_log.open(record)
        return await Exchange(gateway, ticket, record, turn, client).run()

    await client.drain()
    await handle_request(gateway, caller, record, dialect, client, exchange)
    await client.finish()
