"""The ASGI application. /v1 goes straight to a transport; the rest is Starlette's."""

import time

from starlette.types import Message, Receive, Scope, Send

from relay import dialects
from relay.accounting.record import new_id
from relay.gateway import Gateway
from relay.transports import passthrough, tracked, websocket
from relay.web import build_site


class App:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._site = build_site(gateway)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path: str = scope["path"]
        if scope["type"] == "websocket":
            await websocket.serve(self._gateway, scope, receive, send)
        elif not path.startswith("/v1/"):
            await self._site(scope, receive, _with_an_id(send))
        elif scope["method"] == "POST" and (dialect := dialects.BY_PATH.get(path) or dialects.BY_PATH.get(_tidy(path))):
            await tracked.serve(self._gateway, dialect, scope, receive, send)
        else:
            await passthrough.serve(self._gateway, scope, receive, send)


def _with_an_id(send: Send) -> Send:
    """Every response has an id, though only those under /v1 have a row."""

    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], (b"x-relay-request-id", new_id(time.time()).encode())]
        await send(message)

    return sending


def _tidy(path: str) -> str:
    """A doubled or trailing slash must not turn tracking off."""
    return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))
