"""Which upstream has a stored response or conversation, and which client it belongs to."""

import anyio
import anyio.to_thread

from relay.core.rejection import Rejection
from relay.gateway.workers import Workers
from relay.ledger import queries
from relay.ledger.database import Database, LedgerUnavailable
from relay.ledger.writer import Writer
from relay.upstream.health import remember

_MOST_REMEMBERED = 10_000  # the ledger knows the older ones
_LOOKUP_TIMEOUT = 1.0

_Origin = tuple[str, str | None]  # the upstream, and the client


class StoredResponses:
    def __init__(self, database: Database, writer: Writer, workers: Workers) -> None:
        self._database, self._writer, self._workers = database, writer, workers
        self._recent: dict[str, _Origin] = {}
        workers.answers["response"] = self._recent.get

    def note(self, response_id: str, upstream: str, client: str | None) -> None:
        remember(self._recent, response_id, (upstream, client), _MOST_REMEMBERED)

    async def upstream_of(self, response_id: str, client: str | None) -> str | None:
        """None for an id that the relay never saw. Raises a Rejection unless the client may use the response."""
        origin: _Origin | None = await self._workers.first("response", response_id)
        try:
            origin = origin or await self._from_ledger(response_id)
        except LedgerUnavailable, TimeoutError:
            if client is not None:
                message = "The relay's ledger is down, so it cannot tell whose response or conversation this is."
                raise Rejection(503, "ledger_unavailable", message) from None
        if origin and client is not None and origin[1] not in (None, client):
            raise Rejection(404, "response_not_found", "This client has no response or conversation with that id.")
        return origin[0] if origin else None

    async def _from_ledger(self, response_id: str) -> _Origin | None:
        """It knows those from before a restart and from other replicas."""
        if not self._writer.is_up:
            raise LedgerUnavailable
        with anyio.fail_after(_LOOKUP_TIMEOUT):
            lookup = queries.origin_of_response
            return await anyio.to_thread.run_sync(lookup, self._database, response_id, abandon_on_cancel=True)
