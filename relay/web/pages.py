"""The status page, the pages that it leads to, and their tables as CSV."""

import contextlib
import time
from collections.abc import Callable, Iterator
from itertools import chain, islice

import anyio
from anyio.to_thread import run_sync
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from relay.accounting import exports
from relay.accounting.record import public
from relay.gateway import Gateway
from relay.ledger import queries
from relay.ledger.database import LedgerUnavailable
from relay.web import views
from relay.web.api import PRIVATE, READERS
from relay.web.choices import Choices
from relay.web.rendering import render
from relay.wire.jsonx import Json

_LEDGER_PATIENCE = 8.0
_MOST_FOUND = 50
_LINES_AT_ONCE = 500


class Notice(Exception):
    """A page that says only why there is nothing to show."""

    def __init__(self, status: int, title: str, advice: str) -> None:
        self.status, self.context = status, {"title": title, "advice": advice}


class LedgerDown(Notice):
    def __init__(self) -> None:
        super().__init__(503, "The ledger cannot be read now", "The relay's log says why.")


class Pages:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._readers = anyio.CapacityLimiter(READERS)
        self._by_name = {"": self._overview, "request": self._request, "cuts": self._cuts, "export": self._export}

    async def answer(self, name: str, request: Request) -> Response:
        try:
            return await self._by_name[name](request)
        except Notice as notice:
            return await run_sync(render, "notice.html", notice.status, notice.context)

    async def _overview(self, request: Request) -> Response:
        gateway, choices, ledger = self._gateway, _choices(request), None
        with contextlib.suppress(LedgerDown):  # health matters most when things are broken
            ledger = await self._read(lambda: views.overview(gateway, choices))
        context = {
            "choices": choices,
            "options": views.filter_options(gateway, choices),
            "ledger": ledger,
            "targets": await gateway.describe_targets(),
            "open_requests": len(gateway.admission.open) + gateway.admission.open_elsewhere,
            "writes_work": gateway.writer.is_up,
            "queued_rows": gateway.writer.queued,
            "base_url": f"{request.base_url}v1",
            "has_clients": bool(gateway.config.clients),
            "now": time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(choices.now)),
        }
        return await run_sync(render, "overview.html", 200, context)

    async def _request(self, request: Request) -> Response:
        rows = await self._look_up(request.query_params.get("id", "").strip())
        if request.query_params.get("format") == "csv":
            lines = exports.of_attempts(rows[0]) if len(rows) == 1 else exports.of_requests(rows)
            return await self._csv("lookup", lambda: lines)
        if len(rows) == 1:
            return await run_sync(lambda: render("request.html", 200, views.request(rows[0])))
        context = {"rows": rows, "text": request.query_params["id"], "is_all": len(rows) < _MOST_FOUND}
        return await run_sync(render, "found.html", 200, context)

    async def _cuts(self, request: Request) -> Response:
        choices = _choices(request)
        tickets = await self._read(lambda: views.tickets(self._gateway, choices))
        return await run_sync(render, "cuts.html", 200, {"choices": choices, "tickets": tickets})

    async def _export(self, request: Request) -> Response:
        choices, table = _choices(request), request.query_params.get("table", "")
        if table not in views.TABLES:
            raise Notice(400, "No such table", f"The tables are {', '.join(views.TABLES)}.")
        return await self._csv(table, lambda: views.table_as_csv(self._gateway, choices, table))

    async def _look_up(self, text: str) -> list[Json]:
        for request_id in queries.our_ids_in(text)[:1]:
            if waiting := await self._gateway.unwritten_row(request_id):
                return [public(waiting._asdict())]
        if rows := await self._read(lambda: queries.look_up(self._gateway.database, text, _MOST_FOUND)):
            return rows
        advice = "Paste the id from x-relay-request-id, a provider's request id, a trace id, or a whole error message."
        raise Notice(404, "No request has this id", advice)

    async def _csv(self, name: str, make_lines: Callable[[], Iterator[str]]) -> Response:
        """The first part is read before the status is sent. A later failure breaks the download off."""
        lines = await self._read(make_lines)
        parts = iter(lambda: "".join(islice(lines, _LINES_AT_ONCE)), "")
        first = await self._read(lambda: next(parts))
        headers = PRIVATE | {"content-disposition": f'attachment; filename="relay-{name}.csv"'}
        return StreamingResponse(chain([first], parts), headers=headers, media_type="text/csv")

    async def _read[T](self, work: Callable[[], T]) -> T:
        try:
            with anyio.fail_after(_LEDGER_PATIENCE):
                return await run_sync(work, abandon_on_cancel=True, limiter=self._readers)
        except LedgerUnavailable, TimeoutError:
            raise LedgerDown from None


def _choices(request: Request) -> Choices:
    try:
        return Choices.of(request.query_params, time.time())
    except ValueError as error:
        raise Notice(400, "No such view", f"The {error}.") from None
