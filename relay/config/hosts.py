"""What is known about a provider from its address. The facts are in hosts.toml."""

import ipaddress
import re
import tomllib
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from urllib.parse import urlsplit

from relay.config.azure import AzurePaths
from relay.config.model import DialectName, Prefill, Upstream
from relay.config.values import Section

_PRIVATE_NAME = re.compile(r"[^.]*|.*\.(localhost|local|localdomain|internal|lan|home|corp|svc|home\.arpa|ts\.net)")
_ACCESS_TOKENS = (b"eyJ", b"sk-ant-oat")  # Entra's and Anthropic's OAuth tokens work only as Bearer
_VERSION = "api-version="


class _SafePrefill(Section):
    style: Prefill
    dialect: DialectName
    models: re.Pattern[str]


class _Provider(Section):
    names: tuple[str, ...] = ()
    speaks: tuple[DialectName, ...] = ("chat", "responses", "messages")
    prices: str | None = None
    key_header: str | None = None
    sends_usage: bool = False
    states_cost: bool = False
    base_paths: tuple[str, ...] = ()
    messages_at: str | None = None
    prefill: _SafePrefill | None = None


@cache
def _providers() -> dict[str, _Provider]:
    table = tomllib.loads(files(__package__).joinpath("hosts.toml").read_text("utf-8"))
    return {name: _Provider.model_validate(facts) for name, facts in table.items()}


class Host:
    """An upstream's settings, with what they leave unsaid filled in."""

    def __init__(self, settings: Upstream) -> None:
        url, said = urlsplit(settings.base_url), settings.model_fields_set
        name = re.sub(r":\d*$", "", settings.headers.get("host") or url.netloc).strip("[].").lower()
        self.provider = _provider_at(name) or ("azure" if url.query else None)  # only Azure's URLs have a query
        known = _providers()[self.provider] if self.provider else _Provider()
        if known.messages_at and f"{url.path}/v1".endswith(known.messages_at):  # as written for Anthropic's SDK
            url = url._replace(path=f"{url.path}/v1")
        only_messages = bool(known.messages_at and url.path.endswith(known.messages_at))

        self.address = f"https://{name}{url.path}"
        self.is_private = _is_private(name)
        self.price_list = known.prices
        self.states_cost = known.states_cost
        self.speaks: tuple[DialectName, ...] = tuple(  # the preferred one first
            settings.speaks or (("messages",) if only_messages else known.speaks)
        )
        self.asks_for_usage = settings.include_usage if "include_usage" in said else not known.sends_usage

        self._prefill = settings.prefill
        self._safe_prefill = None if "prefill" in said else known.prefill
        self._base_path = url.path
        self._messages_path = url.path if only_messages else _messages_path(known, url.path)
        self._version = url.query.removeprefix(_VERSION)
        self._azure = AzurePaths(url.path) if self.provider == "azure" else None
        self._key_header = "x-api-key" if only_messages and self._azure else known.key_header

    def prefill(self, dialect: str, model: str) -> Prefill | None:
        safe = self._safe_prefill
        return safe.style if safe and safe.dialect == dialect and safe.models.fullmatch(model) else self._prefill

    def request_target(self, path: str, query: str, model: str) -> str:
        """`path` is what follows /v1, and `query` is the client's, without its `?`."""
        version = ""
        if self.provider and _VERSION in query:  # from an Azure client. Gemini, for one, refuses it
            query, version = _without_version(query)
        if self._azure:
            path, version = self._azure.locate(path, self._version or version, model)
            if version:
                query = f"{_VERSION}{version}&{query}" if query else _VERSION + version
        else:
            path = (self._messages_path if path.startswith("/messages") else self._base_path) + path
        return f"{path}?{query}" if query else path

    def key_header(self, path: str, key: bytes) -> str | None:
        """The header in which this host wants the key, if it does not take Bearer."""
        if self._key_header == "x-api-key" and path == "/chat/completions":  # Anthropic's Chat is as OpenAI's
            return None
        return None if key.startswith(_ACCESS_TOKENS) else self._key_header


def _provider_at(name: str) -> str | None:
    matching = (key for key, known in _providers().items() if any(fnmatchcase(name, each) for each in known.names))
    return next(matching, None)


def _is_private(name: str) -> bool:
    try:
        return not ipaddress.ip_address(name).is_global
    except ValueError:
        return bool(_PRIVATE_NAME.fullmatch(name))


def _messages_path(known: _Provider, base_path: str) -> str:
    for usual in known.base_paths:
        if base_path.endswith(usual):
            return f"{base_path.removesuffix(usual)}{known.messages_at}"
    return base_path


def _without_version(query: str) -> tuple[str, str]:
    fields = query.split("&")
    versions = (field.removeprefix(_VERSION) for field in fields if field.startswith(_VERSION))
    return "&".join(field for field in fields if not field.startswith(_VERSION)), next(versions, "")
