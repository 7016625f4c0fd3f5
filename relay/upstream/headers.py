"""Which headers cross the relay, in each direction."""

import base64
import binascii
import contextlib
import re
import secrets
import time
from collections.abc import Callable
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from relay.core.masking import Masker
from relay.upstream.connection import Headers

VIA = b"1.1 relay-" + secrets.token_hex(6).encode()  # names this relay, so that a loop is noticed
KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")

_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
_OF_THE_ACCOUNT = (b"openai-organization", b"openai-project")  # with another key than the client's, they cause a 401
_NOT_FORWARDED = frozenset(
    {
        *_HOP_BY_HOP,
        *KEY_HEADERS,
        *_OF_THE_ACCOUNT,
        *(b"host", b"content-length", b"content-encoding", b"accept-encoding", b"expect", b"proxy-authorization"),
        *(b"sec-websocket-key", b"sec-websocket-version", b"sec-websocket-extensions", b"sec-websocket-protocol"),
        *(b"http2-settings", b"cf-connecting-ip", b"cdn-loop", b"true-client-ip", b"x-real-ip", b"forwarded"),
    }
)
_OF_OUR_EDGE = b"x-forwarded-"
_OF_A_DIALECT = (
    *(b"anthropic-", b"openai-", b"x-openai-", b"x-codex-", b"x-claude-", b"x-stainless-", b"x-app", b"originator"),
    *(b"session-id", b"session_id", b"thread-id", b"x-session-", b"content-type"),
)
_NOT_RETURNED = frozenset(
    {*_HOP_BY_HOP, b"proxy-authenticate", b"alt-svc", b"strict-transport-security", b"x-relay-request-id"}
)
_NOT_RETURNED_WITH_A_NEW_BODY = _NOT_RETURNED | {b"content-length", b"content-encoding", b"x-accel-buffering"}
_REQUEST_IDS = (b"x-request-id", b"request-id", b"apim-request-id", b"x-amzn-requestid", b"x-generation-id")
_OF_THE_SERVER = frozenset(
    {
        *_REQUEST_IDS,
        *(b"server", b"via", b"date", b"cf-ray", b"x-served-by", b"x-ms-region", b"x-groq-region", b"x-amz-cf-pop"),
        *(b"x-amz-cf-id", b"fly-request-id", b"openai-processing-ms", b"x-envoy-upstream-service-time"),
    }
)
_TRACEPARENT = re.compile(rb"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_SECRET_NAME = re.compile(rb"auth|(?:api|access|admin|subscription)[-_]?key|token(?!s)|secret|passw|credential")
_SHORTEST_SECRET = 8


class ClientHeaders:
    """A client's request headers."""

    __slots__ = ("_all", "_is_relay_key", "_relay_keys", "_secrets", "keys", "named")

    def __init__(self, headers: Headers) -> None:
        self._all = headers
        self.named = named = dict(headers)
        self.keys = [named[name].rpartition(b" ")[2] for name in KEY_HEADERS if named.get(name)]  # without any scheme
        self._secrets = [value.rpartition(b" ")[2] for name, value in named.items() if _names_a_secret(name)]
        self._relay_keys: list[bytes] = []
        self._is_relay_key: Callable[[bytes], bool] | None = None

    @property
    def traceparent(self) -> bytes | None:
        found = (value := self.named.get(b"traceparent")) and _TRACEPARENT.match(value)
        return found[0] if found else None

    @property
    def has_looped(self) -> bool:
        return b"via" in self.named and any(name == b"via" and VIA in value for name, value in self._all)

    def masker(self, configured: Masker) -> Masker:
        return Masker([key.decode("latin-1") for key in self._secrets], configured)

    def plus(self, name: bytes, value: bytes) -> ClientHeaders:
        changed = ClientHeaders(replaced(self._all, name, value))
        changed._relay_keys, changed._is_relay_key = self._relay_keys, self._is_relay_key
        return changed

    def withhold(self, is_relay_key: Callable[[bytes], bool]) -> None:
        """A key of the relay's never leaves it, wherever in the request the client has put it."""
        self._relay_keys, self._is_relay_key = [*filter(is_relay_key, self._secrets)], is_relay_key

    def own_keys(self) -> Headers:
        """The headers with the client's key for a provider, and its account there."""
        named = self.named
        given = [(name, named[name]) for name in KEY_HEADERS if name in named]
        own = [pair for pair in given if not (self._relay_keys and self._gives_relay_key(pair[1]))]
        return own and own + [(name, named[name]) for name in _OF_THE_ACCOUNT if name in named]

    def end_to_end(self, *, translated: bool) -> Headers:
        dropped = _also_named_in(self.named.get(b"connection"), _NOT_FORWARDED)
        prefixes = (_OF_OUR_EDGE, *_OF_A_DIALECT) if translated else _OF_OUR_EDGE
        headers = [pair for pair in self._all if pair[0] not in dropped and not pair[0].startswith(prefixes)]
        return [pair for pair in headers if not self._quotes_relay_key(pair[1])] if self._relay_keys else headers

    def query(self, query: bytes) -> str:
        if query and (is_relay_key := self._is_relay_key):
            fields = [(each, unquote_to_bytes(each.partition(b"=")[2])) for each in query.split(b"&")]
            query = b"&".join(
                each for each, value in fields if not (self._quotes_relay_key(each) or is_relay_key(value))
            )
        return query.decode("latin-1")

    def _gives_relay_key(self, value: bytes) -> bool:
        scheme, _, key = value.rpartition(b" ")
        if scheme.lower() == b"basic":
            with contextlib.suppress(binascii.Error):
                value = base64.b64decode(key)
        return key in self._relay_keys or self._quotes_relay_key(value)

    def _quotes_relay_key(self, value: bytes) -> bool:
        if b"%" in value:
            value += b" " + unquote_to_bytes(value)
        return any(key in value for key in self._relay_keys if len(key) >= _SHORTEST_SECRET)


@lru_cache(256)
def _names_a_secret(name: bytes) -> bool:
    return bool(_SECRET_NAME.search(name))


def header_lines(headers: Headers) -> bytes:
    pieces: list[bytes] = []
    for name, value in headers:
        pieces += (name, b": ", value, b"\r\n")
    return b"".join(pieces)


def replaced(headers: Headers, name: bytes, value: bytes) -> Headers:
    return [*(pair for pair in headers if pair[0] != name), (name, value)]


def returned(status: int, headers: Headers, masker: Masker, *, same_body: bool = False) -> Headers:
    """An error's headers are masked. Others keep their cookies and signed links, unless they quote a credential."""
    dropped = _NOT_RETURNED if same_body else _NOT_RETURNED_WITH_A_NEW_BODY
    dropped = _also_named_in(dict(headers).get(b"connection"), dropped)
    kept = [pair for pair in headers if pair[0] not in dropped]
    if status >= 400:
        return [(name, masker.text(value.decode("latin-1")).encode("latin-1")) for name, value in kept]
    if status >= 300 or masker.is_quoted_in(b" ".join([value for _, value in kept]).decode("latin-1")):
        return [(name, masker.credentials(value.decode("latin-1")).encode("latin-1")) for name, value in kept]
    return kept


def provider_request_id(named: dict[bytes, bytes], masker: Masker) -> str | None:
    for name in _REQUEST_IDS:
        if name in named:
            return _shown(named[name], masker)
    return None


def of_the_server(headers: Headers, masker: Masker) -> dict[str, str]:
    """Those by which a provider can find the machine that answered."""
    return {name.decode(): _shown(value, masker) for name, value in headers if name in _OF_THE_SERVER}


def retry_after(named: dict[bytes, bytes]) -> float | None:
    """Seconds, from `retry-after-ms` or from `Retry-After` as a number or a date."""
    for name, scale in ((b"retry-after-ms", 1000), (b"retry-after", 1)):
        value = named.get(name, b"").strip()
        if re.fullmatch(rb"\d{1,12}(\.\d*)?", value):
            return float(value) / scale
    try:
        date = parsedate_to_datetime(value.decode())
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    except ValueError, OverflowError:
        return None


def _shown(value: bytes, masker: Masker) -> str:
    return masker.text(value[:1024].decode("latin-1"))[:128]


def _also_named_in(connection: bytes | None, dropped: frozenset[bytes]) -> frozenset[bytes]:
    if connection in (None, b"keep-alive", b"close"):
        return dropped
    return dropped | {name.strip() for name in (connection or b"").lower().split(b",")}
