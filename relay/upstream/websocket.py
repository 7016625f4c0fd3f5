"""An upstream's own WebSocket for Responses, which carries the turns of one client's socket."""

import asyncio
import time
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException
from websockets.protocol import OPEN

from relay.core.limits import FRAME_BYTES
from relay.upstream.connection import Headers
from relay.upstream.pool import Pool, explained
from relay.upstream.provider import Upstream

_OLDEST = 50 * 60  # OpenAI closes a socket after an hour, and a turn needs time to finish

_closing: set[asyncio.Task[None]] = set()  # the loop keeps no task alive


class UpgradeRefused(Exception):
    pass


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # the key goes only where the configuration says


class UpstreamSocket:
    def __init__(self, upstream: Upstream) -> None:
        self.upstream = upstream
        self.connection: ClientConnection | None = None
        self.last_response_id = ""  # the one that the upstream can go on from
        self.is_busy = False
        self.was_refused = False
        self._opened_at = 0.0

    @property
    def is_usable(self) -> bool:
        """The library's pings close a socket that has died while idle."""
        connection = self.connection
        return connection is not None and connection.state is OPEN and time.monotonic() - self._opened_at < _OLDEST

    async def open(self, pool: Pool, query: str, model: str, headers: Headers, timeout: float) -> ClientConnection:
        """Raises UpgradeRefused, Unreachable or OutOfResources."""
        self.close()
        upstream, origin = self.upstream, self.upstream.origin
        address, target = origin.address, upstream.host.request_target("/responses", query, model)
        tls: dict[str, Any] = {"ssl": pool.trusted} if address.tls else {}
        try:
            self.connection = await _Connect(
                f"{'wss' if address.tls else 'ws'}://{address.authority}{target}",
                additional_headers=[(name.decode(), value.decode("latin-1")) for name, value in headers],
                user_agent_header=None,
                proxy=origin.proxy_url,
                compression=None,
                open_timeout=timeout,
                max_size=FRAME_BYTES,
                max_queue=4,
                ping_timeout=60,
                close_timeout=0.25,
                **tls,
            )
        except WebSocketException, EOFError:
            self.was_refused = True
            raise UpgradeRefused from None
        except OSError as error:
            raise explained(error) from None
        self._opened_at = time.monotonic()
        return self.connection

    def close(self) -> None:
        connection, self.connection, self.last_response_id = self.connection, None, ""
        if connection is not None:
            _closing.add(task := asyncio.create_task(connection.close()))
            task.add_done_callback(_closing.discard)
