"""The JSON under /relay."""

from collections.abc import Awaitable, Callable
from typing import Any

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from relay.accounting.record import public
from relay.core.rejection import Rejection
from relay.gateway import Gateway
from relay.ledger import queries
from relay.ledger.filters import TEXT_FILTERS, Filters, parse_time
from relay.upstream.headers import ClientHeaders
from relay.wire import jsonx
from relay.wire.jsonx import Json

Endpoint = Callable[[Request], Awaitable[Response]]

READERS = 3  # at once, so that slow queries never take many threads or connections
PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}

_MOST_PER_PAGE = 1000
_PARAMETERS = (*TEXT_FILTERS, "troubled", "since", "until", "before", "limit")


def json_response(value: Any, status: int = 200) -> Response:
    return Response(jsonx.dumps(value), status, PRIVATE, "application/json")


def admin_route(gateway: Gateway, path: str, endpoint: Endpoint) -> Route:
    async def guarded(request: Request) -> Response:
        gateway.access.admit_admin(ClientHeaders(request.scope["headers"]))
        return await endpoint(request)

    return Route(path, guarded)


async def find_row(gateway: Gateway, request_id: str) -> Json:
    if waiting := await gateway.unwritten_row(request_id):
        return public(waiting._asdict())
    if row := await run_sync(queries.one, gateway.database, request_id):
        return row
    raise Rejection(404, "not_found", "No request has this id.")


def page_of(gateway: Gateway, filters: Filters, limit: int, before: str | None) -> tuple[list[Json], str | None]:
    """The rows, and the `before` of the next page if there is one. It blocks."""
    rows = queries.newest(gateway.database, filters, limit + 1, before)
    return rows[:limit], rows[limit - 1]["id"] if len(rows) > limit else None


class Api:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._searches = CapacityLimiter(READERS)

    def routes(self) -> list[Route]:
        return [
            admin_route(self._gateway, "/relay/requests", self._requests),
            admin_route(self._gateway, "/relay/requests/{id}", self._request),
            admin_route(self._gateway, "/relay/upstreams", self._upstreams),
        ]

    async def _requests(self, request: Request) -> Response:
        given = {name: value for name, value in request.query_params.items() if value}
        try:
            if not set(given) <= set(_PARAMETERS):
                raise ValueError(f"the parameters are {', '.join(_PARAMETERS)}")
            limit = given.get("limit", "100")
            if not (limit.isdecimal() and len(limit) < 9 and 1 <= int(limit) <= _MOST_PER_PAGE):
                raise ValueError(f"limit must be from 1 to {_MOST_PER_PAGE}")
            if given.get("troubled", "true") not in ("true", "false"):
                raise ValueError("troubled must be true or false")
            chosen: Json = {name: given[name] for name in TEXT_FILTERS if name in given}
            chosen |= {name: parse_time(given[name]) for name in ("since", "until") if name in given}
            filters = Filters(**chosen, troubled=given.get("troubled") == "true")
        except ValueError as error:
            raise Rejection(400, "invalid_filter", f"Bad query: {error}.") from None
        return await run_sync(self._page, filters, int(limit), given.get("before"), limiter=self._searches)

    def _page(self, filters: Filters, limit: int, before: str | None) -> Response:
        rows, next_before = page_of(self._gateway, filters, limit, before)
        return json_response({"data": rows, "next_before": next_before})

    async def _request(self, request: Request) -> Response:
        return json_response(await find_row(self._gateway, request.path_params["id"]))

    async def _upstreams(self, _: Request) -> Response:
        return json_response({"data": await self._gateway.describe_targets()})
