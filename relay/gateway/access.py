"""Who may use the relay."""

import base64
import binascii
import hashlib
import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from relay.config import Config, ConfigError
from relay.config.clients import owners_by_digest
from relay.config.values import digest_of
from relay.core.rejection import Rejection
from relay.upstream.headers import ClientHeaders


class Access:
    def __init__(self, config: Config, host: str) -> None:
        self._host = host
        self._on_loopback = is_loopback(host)
        self._admit_keys_of(config)
        keyed = [name for name, upstream in config.upstreams.items() if upstream.credentials]
        if keyed and not (self._on_loopback or self._clients):
            raise ConfigError(
                f"clients: upstream {keyed[0]} has a key, and anyone who can reach {host or 'this machine'} could "
                "spend it. Add clients: with a key for each, or listen on 127.0.0.1"
            )

    def _admit_keys_of(self, config: Config) -> None:
        self._config = config
        self._clients = owners_by_digest(config.clients)
        self._admin = {digest_of(config.admin_key)} if config.admin_key else set()
        self.has_keys = bool(self._clients or self._admin)

    def reloaded(self, config: Config) -> Access:
        """The access that a new configuration gives, or a ConfigError if that would drop the need for a key.

        A key that is no longer in the file stops working at once, even if the reload is then refused.
        """
        self._admit_keys_of(self._config.without_keys_missing_from(config))
        for setting, path, needed, given in (
            ("clients", "/v1", self._clients, config.clients),
            ("admin_key", "/relay", self._admin, config.admin_key),
        ):
            if needed and not given:
                raise ConfigError(
                    f"{setting}: a reload cannot remove the need for a key, so {path} now refuses everyone. "
                    "Add a key and reload, or restart to do without"
                )
        return Access(config, self._host)

    def client(self, caller: ClientHeaders) -> str | None:
        """The name of the client that calls /v1, or a Rejection."""
        if not self._clients:
            self._refuse_other_sites(caller)
            return None
        for key in caller.keys:
            if name := self._clients.get(_digest(key)):
                return name
        raise Rejection(401, "invalid_api_key", "This relay needs one of its client keys, as Bearer or x-api-key.")

    def is_relay_key(self, key: bytes) -> bool:
        """Whether this is a client's key or admin_key, neither of which may reach a provider."""
        digest = _digest(key)
        return digest in self._clients or digest in self._admin

    def admit_admin(self, caller: ClientHeaders) -> None:
        if not self._admin:
            if not self._on_loopback:
                raise Rejection(403, "admin_key_not_set", "Set admin_key to use /relay on a non-loopback address.")
            self._refuse_other_sites(caller, links_allowed=True)
        elif self._admin.isdisjoint(map(_digest, (*caller.keys, _password(caller)))):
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
    """Keys are looked up by digest, so the time that a miss takes says nothing about any key."""
    return hashlib.sha256(key).digest()


def _password(caller: ClientHeaders) -> bytes:
    scheme, _, encoded = caller.named.get(b"authorization", b"").partition(b" ")
    try:
        return base64.b64decode(encoded).partition(b":")[2] if scheme.lower() == b"basic" else b""
    except binascii.Error:
        return b""
