"""Everything outside /v1: probes, metrics, the status page and its JSON."""

from functools import cache, partial

from anyio.to_thread import run_sync
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from relay.core.rejection import Rejection
from relay.gateway import Gateway
from relay.ledger.database import LedgerUnavailable
from relay.web.api import Api, admin_route, json_response
lazy from relay.web.pages import Pages  # most relays never show a page, and need not hold it in memory

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def build_site(gateway: Gateway) -> Starlette:
    async def healthz(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readyz(_: Request) -> Response:
        return PlainTextResponse("draining\n", 503) if gateway.admission.draining else PlainTextResponse("ok\n")

    async def metrics(_: Request) -> Response:
        return Response(await gateway.metrics_text(), media_type=_METRICS_TYPE)

    routes = [Route("/healthz", healthz), Route("/readyz", readyz), Route("/metrics", metrics)]
    routes += (*Api(gateway).routes(), *_page_routes(gateway))
    handlers = {Rejection: _refused, LedgerUnavailable: _ledger_down, 404: _not_found}
    return Starlette(routes=routes, exception_handlers=handlers)  # type: ignore[arg-type]


def _page_routes(gateway: Gateway) -> list[Route]:
    @cache
    def pages() -> Pages:
        return Pages(gateway)

    async def page(name: str, request: Request) -> Response:
        return await (await run_sync(pages)).answer(name, request)

    async def to_the_page(request: Request) -> Response:
        return RedirectResponse(f"relay/?{request.query_params}".removesuffix("?"))

    shown = (admin_route(gateway, f"/relay/{name}", partial(page, name)) for name in ("", "request", "cuts", "export"))
    return [Route("/", to_the_page), Route("/relay", to_the_page), *shown]


async def _refused(_: Request, rejection: Rejection) -> Response:
    verdict = rejection.verdict
    error = {"message": verdict.message, "type": verdict.provider_type, "param": None, "code": verdict.code}
    response = json_response({"error": error}, verdict.status)
    if verdict.status == 401:
        response.headers["www-authenticate"] = 'Basic realm="relay", charset="UTF-8"'
    return response


async def _ledger_down(request: Request, _: Exception) -> Response:
    return await _refused(
        request, Rejection(503, "ledger_unavailable", "The ledger cannot be read now. The log says why.")
    )


async def _not_found(request: Request, _: Exception) -> Response:
    message = "No such path. A client's base URL must end in /v1 (Anthropic's SDKs add that themselves)."
    return await _refused(request, Rejection(404, "not_found", message))
