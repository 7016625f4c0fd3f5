"""What a configuration may say. No message here quotes a value, since any value may be a secret."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from relay.config.clients import Client, owners_by_digest
from relay.config.values import Key, ModelName, Name, RelayKey, Seconds, SecondsOrZero, Section, digest_of, if_kept
from relay.core.limits import MIB
from relay.core.masking import REDACTED

_SECRET_HEADER = re.compile(r"auth|key|token|secret|passw|credential|cookie|signature|session|jwt", re.I)
_FRAMING_HEADERS = ("content-length", "content-encoding", "transfer-encoding", "connection", "accept-encoding")


def _base_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not re.fullmatch(r"[!-~]+", url.strip()):
        raise ValueError("write a URL such as https://api.openai.com/v1")
    if parts.username is not None:
        raise ValueError("take the user and password out of the URL, and set an Authorization header under headers")
    address, mark, query = url.strip().partition("?")
    if "#" in url or (mark and not re.fullmatch(r"api-version=[\w.-]+", query)):
        raise ValueError("take the ? or # part out of the URL, unless it is Azure's ?api-version=VERSION")
    return address.rstrip("/") + mark + query


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError("write header names with letters, digits and hyphens only")
        if not value.strip().isprintable():
            raise ValueError(f"write {name} on one line")
        if name.lower() in _FRAMING_HEADERS:
            raise ValueError(f"remove {name}: the relay sets it")
    lowered = {name.lower(): value.strip() for name, value in headers.items()}
    if len(lowered) < len(headers):
        raise ValueError("a header is given twice, in different case; keep one")
    return lowered


def _auto_or_seconds(written: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(written)
    except ValidationError:
        raise ValueError("write auto, a number of seconds above 0, or null for never") from None


def _folder(written: Any) -> Any:
    if isinstance(written, str) and written.lower() in ("", "true", "false", "yes", "no", "on", "off", "none"):
        raise ValueError("write a folder's path, or null for no captures")
    return os.path.expanduser(written) if isinstance(written, str) else written


def _ledger_url(url: str) -> str:
    if re.fullmatch(r"sqlite:///(?!:memory:)[^?]+|postgres(ql)?(\+psycopg)?://.*", url):
        return url
    raise ValueError("write sqlite:///path/to/ledger.db or postgresql://user:password@host/database")


def default_ledger() -> str:
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    return f"sqlite:///{data / 'relay' / 'ledger.db'}"


Dollars = Annotated[float, Field(ge=0, le=10**7)]
Prefill = Literal["trailing", "continue_final_message", "prefix", "partial"]
DialectName = Literal["chat", "responses", "messages"]


class Price(Section):
    """Dollars per million tokens."""

    input: Dollars
    output: Dollars
    cached: Dollars | None = None
    cache_write: Dollars | None = None


class Upstream(Section):
    base_url: Annotated[str, AfterValidator(_base_url)]
    api_key: Key | None = Field(None, repr=False)
    headers: Annotated[dict[str, str], AfterValidator(_headers)] = Field({}, repr=False)
    forward_auth: bool = False
    trust_done: bool = False
    stream_only: bool = False
    include_usage: bool = True
    prefill: Prefill | None = None
    speaks: Annotated[list[DialectName], Field(min_length=1)] | None = None
    websocket: bool = False
    prices: dict[ModelName, Price] = Field({})

    @property
    def credentials(self) -> list[str]:
        values = [value for name, value in self.headers.items() if _SECRET_HEADER.search(name)]
        bare = [re.sub(r"(?i)^(bearer|basic|token) +", "", value) for value in values]
        return [key for key in (self.api_key, *bare) if key]


class Policy(Section):
    connect_timeout: Seconds = 10
    idle_timeout: Seconds = 300
    progress_timeout: Seconds = 1800
    first_output_timeout: Seconds | None = None
    terminal_grace: SecondsOrZero = 5
    keepalive: Seconds = 15
    hold_timeout: SecondsOrZero = 90
    max_attempts: Annotated[int, Field(ge=1, le=100)] | None = None
    patience: SecondsOrZero = 20
    hedge_after: Annotated[Literal["auto"] | Seconds | None, WrapValidator(_auto_or_seconds)] = "auto"
    backoff: SecondsOrZero = 0.25
    cooldown: SecondsOrZero = 30
    retry_budget: Annotated[float, Field(ge=0, le=100)] | None = 0.2
    delivery: Literal["live", "whole"] = "live"
    tool_calls: Literal["hold", "stream"] = "hold"
    repair_history: bool = True
    max_continuations: int = Field(2, ge=0, le=100)
    cut_terminal: Literal["failed", "incomplete"] = "failed"

    def under(self, overrides: Policy) -> Policy:
        return self.model_copy(update=overrides.model_dump(exclude_unset=True))


class Target(Section):
    upstream: str
    model: ModelName | None = None
    retries: int = Field(0, ge=0, le=100)
    weight: float = Field(1, ge=0, le=10**9)


class Route(Section):
    model: ModelName
    strategy: Literal["ordered", "weighted"] = "ordered"
    targets: list[Target] = Field(min_length=1)
    policy: Policy = Policy()

    @model_validator(mode="after")
    def _weights_have_an_effect(self) -> Self:
        if self.strategy == "ordered" and any(target.weight != 1 for target in self.targets):
            raise ValueError("add strategy: weighted, or remove the weights")
        return self


class Limits(Section):
    max_open_requests: int = Field(16384, ge=1)
    max_held_bytes: int = Field(1024 * MIB, ge=1)
    request_timeout: Seconds = 30


class Config(Section):
    upstreams: dict[Name, Upstream] = Field(min_length=1)
    routes: list[Route] = Field([])
    policy: Policy = Policy()
    limits: Limits = Limits()
    prices: dict[ModelName, Price] = Field({})
    clients: dict[Name, Client] = Field({}, repr=False)
    captures: Annotated[Path | None, BeforeValidator(_folder)] = None
    admin_key: RelayKey | None = Field(None, repr=False)
    ledger: Annotated[str, AfterValidator(_ledger_url)] = Field(default_factory=default_ledger, repr=False)
    retention_days: Annotated[float, Field(gt=0, le=36500)] | None = None
    drain_timeout: SecondsOrZero = 25

    @model_validator(mode="after")
    def _keys_differ(self) -> Self:
        owners_by_digest(self.clients)
        return self

    @property
    def credentials(self) -> list[str]:
        """What to mask in every request. Of the clients' keys, which may be thousands, a request masks its own."""
        passwords = re.findall(r"://[^:/]*:(.+)@|[?&]password=([^&]+)", self.ledger)
        ledger = [form for pair in passwords for found in pair for form in (found, unquote(found))]
        upstreams = [key for upstream in self.upstreams.values() for key in upstream.credentials]
        return [key for key in (*upstreams, self.admin_key, *ledger) if key]

    def without_keys_missing_from(self, newer: Config) -> Self:
        """What stays in force when `newer` is refused. A key that it lacks becomes one that nobody has."""
        kept = owners_by_digest(newer.clients)
        clients = {name: client.keeping_only(kept) for name, client in self.clients.items()}
        kept_admin = [digest_of(newer.admin_key)] if newer.admin_key else []
        admin_key = self.admin_key and if_kept(self.admin_key, kept_admin)
        return self.model_copy(update={"clients": clients, "admin_key": admin_key})

    def shown(self) -> str:
        """Every setting as JSON, with secrets hidden."""
        settings = self.model_dump(mode="json")
        for upstream in settings["upstreams"].values():
            upstream["api_key"] = upstream["api_key"] and REDACTED
            upstream["headers"] |= dict.fromkeys(filter(_SECRET_HEADER.search, upstream["headers"]), REDACTED)
        for client in settings["clients"].values():
            client["keys"] = [REDACTED] * len(client["keys"])
        settings["admin_key"] = self.admin_key and REDACTED
        settings["ledger"] = re.sub(r"(://[^:/]*:).+(?=@)|(password=)[^&]+", rf"\1\2{REDACTED}", self.ledger)
        for shown, route in zip(settings["routes"], self.routes, strict=True):
            shown["policy"] = route.policy.model_dump(exclude_unset=True)
        return json.dumps(settings, indent=2)
