"""A tracked request over HTTP, answered as a stream or as JSON."""

from starlette.types import Receive, Scope, Send

from relay.accounting.record import Record
from relay.core.verdict import Verdict
from relay.exchange.driver import Exchange
from relay.exchange.turn import IN_A_THREAD_ABOVE, Turn
from relay.exchange.turn_driver import TurnDriver, targets_for
from relay.gateway import Gateway
from relay.model.dialect import Dialect
from relay.transports.body import read_whole
from relay.transports.handling import handle_request
from relay.transports.http_client import HttpClient
from relay.upstream.headers import ClientHeaders


async def serve(gateway: Gateway, dialect: Dialect, model: str, scope: Scope, receive: Receive, send: Send) -> None:
    """`model` is one that the path names."""
    record = Record(dialect.name, "json", f"/v1{dialect.path}")
    client = HttpClient(scope, send, record.id, gateway.admission)
    exchange = Exchange(gateway, ClientHeaders(scope["headers"]), record, client)

    async def run() -> Verdict:
        body = await read_whole(exchange, client, receive)
        if len(body) > IN_A_THREAD_ABOVE:
            turn = await exchange.rework(len(body), Turn, exchange, dialect, body, scope["query_string"], model)
        else:
            turn = Turn(exchange, dialect, body, scope["query_string"], model)
        del body  # the turn may come to keep it compressed
        client.drop_if_idle_for(turn.route.policy.idle_timeout)
        return await TurnDriver(exchange, turn, await targets_for(exchange, turn)).run()

    await handle_request(exchange, dialect, run)
    client.finish()
