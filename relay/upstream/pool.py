"""Dials upstreams, through a proxy where the environment names one."""

import asyncio
import os
import ssl
import urllib.request
from functools import lru_cache, partial

import aiohttp
import certifi
from aiohttp.helpers import strip_auth_from_url
from yarl import URL

from relay.upstream.connection import Response, Wire

_IDLE_SECONDS = 30


class Unreachable(Exception):
    """Nothing was sent. The text never quotes a header or a proxy's password."""


class Origin:
    """Where an upstream lives, and how a request line is written for it."""

    def __init__(self, base_url: str, proxies: dict[str, str]) -> None:
        url = URL(base_url)
        self.host = (url.host_port_subcomponent or "").encode()
        self.prefix = url.raw_path.rstrip("/").encode()
        self.proxy_header = b""
        proxy, auth = None, None
        bypassed = urllib.request.proxy_bypass_environment(self.host.decode(), proxies)  # type: ignore[attr-defined]
        if (address := proxies.get(url.scheme)) and not bypassed:
            proxy, auth = strip_auth_from_url(URL(address if "://" in address else f"http://{address}"))
            if url.scheme == "http":  # no tunnel: the proxy reads the request itself
                self.prefix = b"http://" + self.host + self.prefix
                self.proxy_header = b"proxy-authorization: %b\r\n" % auth.encode().encode() if auth else b""
        self.template = aiohttp.ClientRequest(
            "POST", url, proxy=proxy, proxy_auth=auth, loop=asyncio.get_running_loop()
        )


class Pool:
    def __init__(self) -> None:
        self._proxies = urllib.request.getproxies_environment()
        trusted = _trusted()
        self._pooled = aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=trusted)
        self._single_use = aiohttp.TCPConnector(limit=0, force_close=True, ssl=trusted)
        for connector in (self._pooled, self._single_use):
            connector._factory = partial(Wire, loop=asyncio.get_running_loop())  # type: ignore[assignment]

    def origin(self, base_url: str) -> Origin:
        return Origin(base_url, self._proxies)

    async def open(self, origin: Origin, timeout: float, *, bodiless: bool = False, fresh: bool = False) -> Response:
        """`fresh` is for a request that cannot risk a pooled connection having gone stale."""
        try:
            lease = await (self._single_use if fresh else self._pooled).connect(origin.template, [], _timeout(timeout))
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(_describe(error)) from None
        return Response(lease, bodiless=bodiless)

    async def close(self) -> None:
        await self._pooled.close()
        await self._single_use.close()


def _trusted() -> ssl.SSLContext:
    context = ssl.create_default_context()  # reads SSL_CERT_FILE and SSL_CERT_DIR
    if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
        context.load_verify_locations(certifi.where())  # some Pythons find no system store
    context.set_alpn_protocols(["http/1.1"])
    return context


@lru_cache(64)
def _timeout(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=seconds, ceil_threshold=float("inf"))


def _describe(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        detail = getattr(error.certificate_error, "verify_message", "")
        return f"its certificate was not trusted ({detail})"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}"
    if isinstance(error, TimeoutError):
        return "connect_timeout passed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name was not found"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    number = getattr(error, "errno", None)
    cause = os.strerror(number).lower() if number else type(error).__name__
    return f"{cause} (at the proxy)" if isinstance(error, aiohttp.ClientProxyConnectionError) else cause
