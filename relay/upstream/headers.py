"""Which headers cross the relay, in each direction."""

import re
import secrets
import time
from email.utils import parsedate_to_datetime

from relay.config import Upstream
from relay.core.masking import Masker
from relay.upstream.connection import Headers, Response

VIA = b"1.1 relay-" + secrets.token_hex(6).encode()  # names this process, so that a loop is noticed

_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
_KEYS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")
_NOT_FORWARDED = frozenset(
    {
        *_HOP_BY_HOP,
        *_KEYS,
        *(b"host", b"content-length", b"content-encoding", b"accept-encoding", b"expect", b"proxy-authorization"),
        *(b"sec-websocket-key", b"sec-websocket-version", b"sec-websocket-extensions", b"sec-websocket-protocol"),
        b"http2-settings",
    }
)
_NOT_RETURNED = frozenset(
    {*_HOP_BY_HOP, b"proxy-authenticate", b"alt-svc", b"strict-transport-security", b"x-relay-request-id"}
)
_NOT_RETURNED_WITH_A_NEW_BODY = _NOT_RETURNED | {b"content-length", b"content-encoding", b"x-accel-buffering"}
_TRACEPARENT = re.compile(rb"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


class ClientHeaders:
    """A client's request headers."""

    __slots__ = ("_all", "named")

    def __init__(self, headers: Headers) -> None:
        self._all = headers
        self.named = dict(headers)

    @property
    def keys(self) -> list[bytes]:
        """What it presented as a key, without any scheme."""
        return [value.rpartition(b" ")[2] for name in _KEYS if (value := self.named.get(name))]

    @property
    def traceparent(self) -> bytes | None:
        found = (value := self.named.get(b"traceparent")) and _TRACEPARENT.match(value)
        return found[0] if found else None

    def under_span(self, traceparent: bytes) -> "ClientHeaders":
        return ClientHeaders(replaced(self._all, b"traceparent", traceparent))

    @property
    def has_looped(self) -> bool:
        return b"via" in self.named and any(name == b"via" and VIA in value for name, value in self._all)

    def masker(self, configured: Masker) -> Masker:
        return Masker([key.decode("latin-1") for key in self.keys], configured)

    def replace(self, name: bytes, value: bytes) -> None:
        self._all = replaced(self._all, name, value)
        self.named[name] = value

    def lines_for(self, upstream: Upstream, path: bytes) -> list[bytes]:
        """The end-to-end headers, with the key that this upstream is to get."""
        dropped = _also_named_in(self.named.get(b"connection"), _NOT_FORWARDED)
        headers = [pair for pair in self._all if pair[0] not in dropped]
        headers += self._key_headers(upstream, path)
        if upstream.headers:
            extra = {name.encode(): value.encode() for name, value in upstream.headers.items()}
            headers = [pair for pair in headers if pair[0] not in extra]
            headers += (pair for pair in extra.items() if pair[0] != b"host")
        return [b"%b: %b\r\n" % pair for pair in headers]

    def _key_headers(self, upstream: Upstream, path: bytes) -> Headers:
        named = self.named
        if upstream.forward_auth and (own := [(name, named[name]) for name in _KEYS if name in named]):
            return own
        if upstream.api_key is None:
            return []
        key = upstream.api_key.encode()
        bearer = [(b"authorization", b"Bearer " + key)]
        says_anthropic = b"anthropic-version" in named
        if not (says_anthropic or path.startswith(b"/messages")):
            return bearer
        if b"authorization" in named:
            return [*bearer, (b"x-api-key", key)] if b"x-api-key" in named else bearer
        return [(b"x-api-key", key)] if says_anthropic or b"x-api-key" in named else bearer


def replaced(headers: Headers, name: bytes, value: bytes) -> Headers:
    return [*(pair for pair in headers if pair[0] != name), (name, value)]


def returned(response: Response, masker: Masker, *, same_body: bool = False) -> Headers:
    """An error's headers are masked. Others keep their cookies and signed links, unless they quote a credential."""
    dropped = _NOT_RETURNED if same_body else _NOT_RETURNED_WITH_A_NEW_BODY
    dropped = _also_named_in(response.header(b"connection"), dropped)
    headers = [pair for pair in response.headers if pair[0] not in dropped]
    if response.status >= 400 or masker.is_quoted_in(b" ".join([value for _, value in headers]).decode("latin-1")):
        return [(name, masker.text(value.decode("latin-1")).encode("latin-1")) for name, value in headers]
    return headers


def provider_request_id(response: Response, masker: Masker) -> str | None:
    value = response.header(b"x-request-id") or response.header(b"request-id")
    return masker.text(value[:1024].decode("latin-1"))[:128] if value else None


def retry_after(response: Response) -> float | None:
    """Seconds, from `retry-after-ms` or from `Retry-After` as a number or a date."""
    for name, scale in ((b"retry-after-ms", 1000), (b"retry-after", 1)):
        value = (response.header(name) or b"").strip()
        if re.fullmatch(rb"\d{1,12}(\.\d*)?", value):
            return float(value) / scale
    try:
        return max(0.0, parsedate_to_datetime(value.decode()).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def _also_named_in(connection: bytes | None, dropped: frozenset[bytes]) -> frozenset[bytes]:
    if connection in (None, b"keep-alive", b"close"):
        return dropped
    return dropped | {name.strip() for name in (connection or b"").lower().split(b",")}
