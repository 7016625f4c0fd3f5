"""GET /v1/models, when it is the routes or a client's limits that decide what can be served."""

import asyncio
import socket

import httpx

from relay.config import globs
from relay.core import errors
from relay.core.limits import FRAME_BYTES
from relay.core.verdict import PASSED, Failure, Verdict, failed
from relay.dialects import CHAT
from relay.exchange.driver import Exchange
from relay.exchange.failures import error_response
from relay.upstream.provider import ANTHROPIC_VERSION, Upstream
from relay.wire import jsonx
from relay.wire.jsonx import Json


async def serve(exchange: Exchange) -> Verdict:
    """Lists the routes' own names, and each upstream's models that a route would send to it."""
    gateway, record = exchange.gateway, exchange.record
    routing = gateway.routing
    upstreams = list(routing.upstreams.values())
    listings = await asyncio.gather(*(_listing(exchange, each) for each in upstreams), return_exceptions=True)
    for error in (each for each in listings if isinstance(each, BaseException)):
        raise error  # only now that none of them can still hold bytes
    models: dict[str, Json] = {}
    for upstream, listing in zip(upstreams, listings, strict=True):
        for model in listing if isinstance(listing, list) else ():
            name = jsonx.string(model.get("id"))
            route = routing.route_for(name) if name else None
            if route and any(each.upstream is upstream and each.model in (None, name) for each in route.targets):
                models.setdefault(name, model)
    for route in routing.routes:
        if not globs.is_glob(route.name):
            models.setdefault(route.name, {"id": route.name, "object": "model", "created": 0, "owned_by": "relay"})
    failures = [listing for listing in listings if isinstance(listing, Verdict)]
    if failures and not models:
        exchange.client.fail(error_response(CHAT, failures[0], record.id))
        return failures[0]
    allowed = [model for name, model in models.items() if gateway.quotas.allows(record.client, name)]
    body = jsonx.dumps({"object": "list", "data": allowed, "has_more": False})
    exchange.client.answer(200, [(b"content-type", b"application/json")], body)
    return PASSED


async def _listing(exchange: Exchange, upstream: Upstream) -> list[Json] | Verdict:
    gateway, origin, body = exchange.gateway, upstream.origin, bytearray()
    headers = upstream.headers_for(exchange.headers, "/models")
    if upstream.host.speaks[0] == "messages" and not any(name == b"anthropic-version" for name, _ in headers):
        headers.append(ANTHROPIC_VERSION)
    scheme = "https" if origin.address.tls else "http"
    url = f"{scheme}://{origin.address.authority}{upstream.host.request_target('/models', '', '')}"
    try:
        async with (
            asyncio.timeout(gateway.config.policy.connect_timeout),
            httpx.AsyncClient(
                verify=gateway.pool.trusted, proxy=origin.proxy_url, trust_env=False, timeout=None
            ) as http,
            http.stream("GET", url, headers=[(b"host", upstream.host_header), *headers]) as response,
        ):
            async for data in response.aiter_bytes():
                body += data
                exchange.open_request.hold(exchange.open_request.held + len(data))
                if len(body) > FRAME_BYTES or exchange.open_request.must_go:
                    raise httpx.DecodingError("too long")
    except httpx.HTTPError, TimeoutError:
        socket.socket().close()  # raises if the relay itself is out of files, which httpx does not say
        return failed(Failure.UNREACHABLE, 502, f"The list of models of the upstream {upstream.name} did not arrive.")
    if response.status_code >= 300:
        return errors.http_error(response.status_code, bytes(body), exchange.masker)
    return jsonx.objects(jsonx.loads_object(bytes(body)).get("data"))
