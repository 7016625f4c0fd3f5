"""Keeps idle connections, and dials new ones: through a proxy where the environment names one."""

import asyncio
import base64
import errno
import os
import socket
import ssl
import time
import urllib.request
from functools import cached_property
from typing import Any, NamedTuple, cast
from urllib.parse import unquote, urlsplit

import aiohappyeyeballs
import certifi

from relay.upstream.connection import Connection

_IDLE_SECONDS = 30
_MOST_IDLE = 256  # for each origin; a burst's connections would keep the burst's memory
_ADDRESSES_KEPT_FOR = 10
OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Unreachable(Exception):
    """Nothing was sent. The text never quotes a header or a proxy's password."""


class OutOfResources(Exception):
    """The relay's own trouble, which says nothing of the upstream."""


class Address(NamedTuple):
    host: str
    port: int
    tls: bool

    @classmethod
    def of(cls, url: str) -> Address:
        parts = urlsplit(url)
        return cls(
            parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80), parts.scheme == "https"
        )

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Origin:
    """Where an upstream lives, and the connections to it that are idle."""

    def __init__(self, address: Address, proxies: dict[str, str]) -> None:
        self.address = address
        self.host = address.authority.removesuffix(":443" if address.tls else ":80").encode()
        self.proxy: Address | None = None
        self.proxy_url: str | None = None
        self.tunnel_header = b""
        self.prefix = self.proxy_header = b""  # of each request, where a proxy reads it
        self.idle: dict[Connection, float] = {}
        url = proxies.get("https" if address.tls else "http")
        if url and not urllib.request.proxy_bypass_environment(self.host.decode(), proxies):  # type: ignore[attr-defined]
            self.proxy_url = url = url if "://" in url else f"http://{url}"
            self.proxy, parts = Address.of(url), urlsplit(url)
            if parts.username:
                login = f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode()
                self.tunnel_header = b"proxy-authorization: Basic %b\r\n" % base64.b64encode(login)
            if not address.tls:
                self.prefix, self.proxy_header = b"http://" + self.host, self.tunnel_header

    def take(self) -> Connection | None:
        return self.idle.popitem()[0] if self.idle else None

    def keep(self, connection: Connection) -> None:
        if len(self.idle) < _MOST_IDLE:
            self.idle[connection] = time.monotonic()
        else:
            connection.transport.abort()

    def forget(self, connection: Connection) -> None:
        self.idle.pop(connection, None)


class Pool:
    def __init__(self) -> None:
        self._proxies = urllib.request.getproxies_environment()
        self._origins: dict[Address, Origin] = {}
        self._addresses: dict[Address, tuple[float, asyncio.Future[Any]]] = {}
        self._sweep = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._close_stale)

    @cached_property
    def trusted(self) -> ssl.SSLContext:
        context = ssl.create_default_context()  # reads SSL_CERT_FILE and SSL_CERT_DIR
        if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
            context.load_verify_locations(certifi.where())  # some Pythons find no system store
        context.set_alpn_protocols(["http/1.1"])
        return context

    def origin(self, base_url: str) -> Origin:
        address = Address.of(base_url)
        origin = self._origins.get(address) or self._origins.setdefault(address, Origin(address, self._proxies))
        if address.tls:
            self.trusted  # noqa: B018 - read now, so that no request waits for it
        return origin

    async def dial(self, origin: Origin, timeout: float) -> Connection:
        """Raises Unreachable or OutOfResources."""
        try:
            async with asyncio.timeout(timeout):
                return await self._dial(origin)
        except OSError as error:
            raise explained(error, at_proxy=origin.proxy is not None) from None

    async def close(self) -> None:
        self._close_stale(older_than=-1)
        self._sweep.cancel()

    async def _dial(self, origin: Origin) -> Connection:
        loop, first_hop = asyncio.get_running_loop(), origin.proxy or origin.address
        sock = await aiohappyeyeballs.start_connection(await self._resolve(first_hop), happy_eyeballs_delay=0.25)
        tls: dict[str, Any] = {"ssl": self.trusted, "server_hostname": first_hop.host} if first_hop.tls else {}
        connection = Connection(origin.keep, origin.forget)
        if origin.proxy is None or not origin.address.tls:
            await loop.create_connection(lambda: connection, sock=sock, **tls)
            return connection
        transport, tunnel = await loop.create_connection(_Tunnel, sock=sock, **tls)
        try:
            authority = origin.address.authority.encode()
            transport.write(b"CONNECT %b HTTP/1.1\r\nhost: %b\r\n%b\r\n" % (authority, authority, origin.tunnel_header))
            if (status := await tunnel.status) != "200":
                raise Unreachable(f"the proxy answered HTTP {status}" if status else "the proxy did not open a tunnel")
            secure = await loop.start_tls(transport, connection, self.trusted, server_hostname=origin.address.host)
        except BaseException:
            transport.abort()
            raise
        connection.connection_made(cast(asyncio.Transport, secure))
        return connection

    async def _resolve(self, address: Address) -> Any:
        """Requests that come together share one look-up."""
        now, loop = time.monotonic(), asyncio.get_running_loop()
        until, found = self._addresses.get(address, (0.0, None))
        if found is None or (found.done() and (now > until or found.exception())):
            found = asyncio.ensure_future(loop.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM))
            self._addresses[address] = (now + _ADDRESSES_KEPT_FOR, found)
        return found.result() if found.done() else await asyncio.shield(found)

    def _close_stale(self, older_than: float = _IDLE_SECONDS) -> None:
        now = time.monotonic()
        for origin in self._origins.values():
            for connection in [each for each, since in origin.idle.items() if now - since > older_than]:
                origin.forget(connection)
                connection.transport.abort()
        self._sweep.cancel()
        self._sweep = asyncio.get_running_loop().call_later(_IDLE_SECONDS / 6, self._close_stale)


class _Tunnel(asyncio.Protocol):
    """Reads a proxy's reply to CONNECT."""

    def __init__(self) -> None:
        self._reply = b""
        self.status: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        self._reply += data
        if b"\r\n\r\n" in self._reply or len(self._reply) > 2**16:
            self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        status = self._reply[9:12]
        if not self.status.done():
            self.status.set_result(status.decode() if status.isdigit() else "")


def explained(error: OSError, *, at_proxy: bool = False) -> Exception:
    if isinstance(error, ssl.SSLCertVerificationError):
        return Unreachable(f"its certificate was not trusted ({error.verify_message})")
    if isinstance(error, ssl.SSLError):
        return Unreachable("the TLS handshake failed")
    if isinstance(error, TimeoutError):
        return Unreachable("connect_timeout passed")
    number = error.errno
    if isinstance(error, socket.gaierror) or number is None:
        try:
            socket.socket().close()  # a look-up needs a file too, and does not say so
        except OSError as own:
            number = own.errno
    if number in OUT_OF_RESOURCES:
        return OutOfResources(os.strerror(number).lower())
    cause = os.strerror(number).lower() if number else "the connection failed"
    cause = "its name was not found" if isinstance(error, socket.gaierror) else cause
    return Unreachable(f"{cause} (at the proxy)" if at_proxy else cause)
