"""The status page, and the page of one request."""

import time

import anyio
from anyio.to_thread import run_sync
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from relay.core.verdict import Rejection
from relay.gateway import Gateway
from relay.ledger.database import LedgerUnavailable
from relay.web import views
from relay.web.api import READERS, admin_route, find_row
from relay.web.chart import SPANS
from relay.web.rendering import render
from relay.wire.jsonx import Json

_LEDGER_PATIENCE = 8.0


class Pages:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._readers = anyio.CapacityLimiter(READERS)

    def routes(self) -> list[Route]:
        return [
            Route("/relay", _to_overview),
            admin_route(self._gateway, "/relay/", self._overview),
            admin_route(self._gateway, "/relay/request", self._request),
        ]

    async def _overview(self, request: Request) -> Response:
        gateway, query = self._gateway, request.query_params
        choices = views.Choices(**{name: query[name] for name in views.Choices._fields if query.get(name)})
        if choices.span not in SPANS:
            return await _notice(400, "No such span", f"The spans are {', '.join(SPANS)}.")
        context = {
            "choices": choices,
            "spans": SPANS,
            "ledger": await self._read_ledger(choices),
            "targets": await gateway.describe_targets(),
            "open_requests": len(gateway.admission.open) + gateway.admission.open_elsewhere,
            "writes_work": gateway.writer.is_up,
            "queued_rows": gateway.writer.queued,
            "now": time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime()),
        }
        return await run_sync(render, "overview.html", 200, context)

    async def _read_ledger(self, choices: views.Choices) -> Json | None:
        """Health matters most when things are broken, so it does not wait for a ledger that is down or hangs."""
        try:
            with anyio.fail_after(_LEDGER_PATIENCE):
                return await run_sync(
                    views.overview, self._gateway, choices, abandon_on_cancel=True, limiter=self._readers
                )
        except (LedgerUnavailable, TimeoutError):
            return None

    async def _request(self, request: Request) -> Response:
        try:
            row = await find_row(self._gateway, request.query_params.get("id", "").strip())
        except Rejection:
            return await _notice(404, "No request has this id", "Each response has its id in x-relay-request-id.")
        except LedgerUnavailable:
            return await _notice(503, "The ledger cannot be read now", "The relay's log says why.")
        return await run_sync(lambda: render("request.html", 200, views.request(row)))


async def _to_overview(request: Request) -> Response:
    return RedirectResponse(f"/relay/?{request.query_params}".removesuffix("?"))


async def _notice(status: int, title: str, advice: str) -> Response:
    return await run_sync(render, "notice.html", status, {"title": title, "advice": advice})
