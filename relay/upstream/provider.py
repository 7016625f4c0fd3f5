"""An upstream as it is asked: where a request goes, and with which headers and key."""

import hashlib

from relay import config
from relay.config.hosts import Host
from relay.upstream.connection import Headers
from relay.upstream.headers import VIA, ClientHeaders, header_lines
from relay.upstream.pool import Origin

ANTHROPIC_VERSION = (b"anthropic-version", b"2023-06-01")


class Upstream:
    def __init__(self, name: str, settings: config.Upstream, origin: Origin) -> None:
        self.name, self.settings, self.origin = name, settings, origin
        self.host = Host(settings)
        self._extra = {name.encode(): value.encode() for name, value in settings.headers.items()}
        self.host_header = self._extra.pop(b"host", origin.host)
        self._host_lines = b"host: %b\r\n%b" % (self.host_header, origin.proxy_header)
        self.identity = hashlib.sha256("\n".join((settings.base_url, *settings.credentials)).encode()).digest()

    def account(self, client: ClientHeaders) -> bytes:
        """Whose key it is asked with. A failure under one key says nothing about another."""
        if self.settings.forward_auth and (own := client.own_keys()):
            return self.identity + hashlib.sha256(own[0][1].rpartition(b" ")[2]).digest()
        return self.identity

    def speaks(self, dialect: str) -> bool:
        return dialect in self.host.speaks or dialect == "completions"  # which has no counterpart to be put in

    def request_head(self, method: bytes, path: str, query: str, model: str, headers: Headers, framing: bytes) -> bytes:
        """`path` is what follows /v1. `framing` is the header lines that describe the body."""
        target = self.host.request_target(path, query, model).encode("latin-1")
        first_line = b"%b %b%b HTTP/1.1\r\n" % (method, self.origin.prefix, target)
        return b"".join((first_line, self._host_lines, header_lines(headers), framing, b"\r\n"))

    def headers_for(self, client: ClientHeaders, path: str, *, translated: bool = False) -> Headers:
        """The end-to-end headers, with the key that this upstream is to get."""
        headers = client.end_to_end(translated=translated) + self._key_headers(client, path, translated)
        if translated:
            headers += [(b"content-type", b"application/json"), *[ANTHROPIC_VERSION] * (path == "/messages")]
        if extra := self._extra:
            headers = [*(pair for pair in headers if pair[0] not in extra), *extra.items()]
        headers.append((b"via", VIA))
        return headers

    def _key_headers(self, client: ClientHeaders, path: str, translated: bool) -> Headers:
        named = client.named
        if self.settings.forward_auth and (own := client.own_keys()):
            if not translated:
                return own
            key = own[0][1].rpartition(b" ")[2]
        elif self.settings.api_key is not None:
            key = self.settings.api_key.encode()
        else:
            return []
        bearer, anthropic = (b"authorization", b"Bearer " + key), (b"x-api-key", key)
        if wanted := self.host.key_header(path, key):
            return [(wanted.encode(), key)]
        if translated:  # servers differ in which of the two they read
            return [bearer, anthropic] if path == "/messages" else [bearer]
        says_anthropic = b"anthropic-version" in named
        if not (says_anthropic or path.startswith("/messages")):
            return [bearer]
        if b"authorization" in named:
            return [bearer, anthropic] if b"x-api-key" in named else [bearer]
        return [anthropic] if says_anthropic or b"x-api-key" in named else [bearer]
