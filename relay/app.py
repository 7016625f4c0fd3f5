"""The ASGI application. The API goes straight to a transport; the rest is Starlette's."""

import re
import time
from urllib.parse import unquote

from starlette.types import Message, Receive, Scope, Send

from relay import dialects
from relay.accounting.record import new_id
from relay.gateway import Gateway
from relay.transports import passthrough, tracked, websocket
from relay.web import build_site

# Azure's clients put /openai or /anthropic in front, and may name a deployment in the place of a model.
_API_PATH = re.compile(r"/(?:v1|anthropic/v1|openai(?:/v1|/deployments/(?P<model>[^/]+))?)(?P<rest>/.*)", re.S)


class App:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._site = build_site(gateway)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gateway, is_post = self._gateway, scope.get("method") == "POST"
        if is_post and (dialect := dialects.BY_PATH.get(scope["path"])):
            return await tracked.serve(gateway, dialect, "", scope, receive, send)
        found = _API_PATH.fullmatch(scope["raw_path"].decode("latin-1"))
        path, model = (found["rest"], unquote(found["model"] or "")) if found else ("", "")
        if scope["type"] == "websocket":
            return await websocket.serve(gateway, path, scope, receive, send)
        if not found:
            return await self._site(scope, receive, _with_an_id(send))
        if is_post and (dialect := dialects.BY_PATH.get(f"/v1{_tidy(unquote(path))}")):
            return await tracked.serve(gateway, dialect, model, scope, receive, send)
        return await passthrough.serve(gateway, path, model, scope, receive, send)


def _with_an_id(send: Send) -> Send:
    """Every response has an id, though only those of the API have a row."""

    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], (b"x-relay-request-id", new_id(time.time()).encode())]
        await send(message)

    return sending


def _tidy(path: str) -> str:
    """A doubled or trailing slash must not turn tracking off."""
    return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))
