"""Who may use the relay."""

import base64
import binascii
import hashlib
import hmac
import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from relay.config import Config, ConfigError
from relay.core.verdict import Rejection
from relay.upstream.headers import ClientHeaders


class Access:
    def __init__(self, config: Config, host: str) -> None:
        self._on_loopback = is_loopback(host)
        self._clients = [(name, _digest(key.encode())) for name, key in config.clients.items()]
        self._admin = _digest(config.admin_key.encode()) if config.admin_key else None
        keyed = [name for name, upstream in config.upstreams.items() if upstream.credentials]
        if keyed and not (self._on_loopback or self._clients):
            raise ConfigError(
                f"clients: upstream {keyed[0]} has a key, and anyone who can reach {host or 'this machine'} could "
                "spend it. Add clients: with a key for each, or listen on 127.0.0.1"
            )

    def client(self, caller: ClientHeaders) -> str | None:
        """The name of the client that calls /v1, or a Rejection."""
        if not self._clients:
            self._refuse_other_sites(caller)
            return None
        presented = [*map(_digest, caller.keys)]
        names = [name for name, key in self._clients for each in presented if hmac.compare_digest(key, each)]
        if not names:
            raise Rejection(401, "invalid_api_key", "This relay needs one of its client keys, as Bearer or x-api-key.")
        return names[0]

    def admit_admin(self, caller: ClientHeaders) -> None:
        if self._admin is None:
            if not self._on_loopback:
                raise Rejection(403, "admin_key_not_set", "Set admin_key to use /relay on a non-loopback address.")
            self._refuse_other_sites(caller, links_allowed=True)
        elif not any(hmac.compare_digest(self._admin, _digest(key)) for key in (*caller.keys, _password(caller))):
            raise Rejection(401, "invalid_admin_key", "Give admin_key as Bearer, or as the password in a browser.")

    def _refuse_other_sites(self, caller: ClientHeaders, *, links_allowed: bool = False) -> None:
        """Without keys, any web page that the user opens could otherwise call a relay on their machine."""
        named = caller.named
        host, origin = named.get(b"host"), named.get(b"origin")
        if self._on_loopback and host is not None and not _names_loopback(host):
            raise Rejection(403, "foreign_host", "The Host header does not name this machine. Set clients to allow it.")
        if origin is None:
            foreign = named.get(b"sec-fetch-site") == b"cross-site" and not links_allowed
        else:
            site = origin.partition(b"://")[2]
            foreign = site != host and not (self._on_loopback and _names_loopback(site))
        if foreign:
            raise Rejection(
                403, "foreign_origin", "The request comes from another site's page. Set clients to allow it."
            )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.removesuffix(".") == "localhost" or host.endswith(".localhost")


@lru_cache(64)
def _names_loopback(authority: bytes) -> bool:
    try:
        return is_loopback(urlsplit("//" + authority.decode()).hostname or "")
    except ValueError:
        return False


def _digest(key: bytes) -> bytes:
    """Digests have one length, so comparing them does not give away a key's."""
    return hashlib.sha256(key).digest()


def _password(caller: ClientHeaders) -> bytes:
    scheme, _, encoded = caller.named.get(b"authorization", b"").partition(b" ")
    try:
        return base64.b64decode(encoded).partition(b":")[2] if scheme.lower() == b"basic" else b""
    except binascii.Error:
        return b""
