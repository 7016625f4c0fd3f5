"""GET /v1/models, when it is the routes that decide what can be served."""

import asyncio

from relay.accounting.record import Record
from relay.config import globs
from relay.core import errors
from relay.core.limits import FRAME_BYTES
from relay.core.masking import Masker
from relay.core.verdict import PASSED, Verdict
from relay.dialects import CHAT
from relay.exchange import dialling
from relay.exchange.failures import failure
from relay.gateway import Gateway
from relay.transports.http_client import HttpClient
from relay.upstream.headers import ClientHeaders
from relay.upstream.pool import Unreachable
from relay.upstream.routing import Upstream
from relay.wire import jsonx
from relay.wire.jsonx import Json


async def serve(gateway: Gateway, caller: ClientHeaders, masker: Masker, record: Record, client: HttpClient) -> Verdict:
    """Lists the routes' own names, and each upstream's models that a route would send to it."""
    routing = gateway.routing
    upstreams = list(routing.upstreams.values())
    listings = await asyncio.gather(*(_listing(gateway, each, caller, masker) for each in upstreams))
    models: dict[str, Json] = {}
    for upstream, listing in zip(upstreams, listings, strict=True):
        for model in listing if isinstance(listing, list) else ():
            name = jsonx.string(model.get("id"))
            route = routing.route_for(name)
            if (
                name
                and route
                and any(each.upstream is upstream and each.model in (None, name) for each in route.targets)
            ):
                models.setdefault(name, model)
    for route in routing.routes:
        if not globs.is_glob(route.name):
            models.setdefault(route.name, {"id": route.name, "object": "model", "created": 0, "owned_by": "relay"})
    failures = [listing for listing in listings if isinstance(listing, Verdict)]
    if failures and not models:
        client.fail(failure(CHAT, failures[0], record.id))
        return failures[0]
    body = jsonx.dumps({"object": "list", "data": list(models.values()), "has_more": False})
    client.answer(200, [(b"content-type", b"application/json")], body)
    return PASSED


async def _listing(gateway: Gateway, upstream: Upstream, caller: ClientHeaders, masker: Masker) -> list[Json] | Verdict:
    patience = gateway.config.policy.connect_timeout
    try:
        response = await gateway.pool.open(upstream.origin, patience, fresh=True)
    except Unreachable as cause:
        return dialling.unreachable(upstream.name, cause)
    try:
        response.send(upstream.request_head(b"GET", b"/models", caller, b"accept-encoding: gzip\r\n"), b"")
        body = await dialling.read_body(response, FRAME_BYTES, patience)
    finally:
        response.close()
    if body is None:
        return dialling.unreachable(upstream.name, "its list of models did not arrive")
    if response.status >= 300:
        return errors.http_error(response.status, body, masker)
    return jsonx.objects(jsonx.loads_object(body).get("data"))
