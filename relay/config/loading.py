"""Reads a YAML file into a Config, or says which key is wrong and what to write."""

import difflib
import os
import re
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from relay.config.checks import mistakes
from relay.config.clients import Budget
from relay.config.model import Config
from relay.core.limits import MIB
from relay.core.masking import Masker

_MOST_BYTES = 16 * MIB
_MOST_VALUES = 1_000_000  # aliases can make a small file stand for a huge one
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-([^}]*))?\})?")
# A whole word that a shell, Windows, Kubernetes or LiteLLM would fill in. In k3y$with-a-dollar there is none.
_FOREIGN_VARIABLE = re.compile(
    r"(?:^|(?<=[\s:/@=]))"
    r"(?:\$env:\w+|\$(?P<bare>[A-Za-z_]\w*)|\$\(\w+\)|%[A-Z_][A-Z0-9_]{2,}%|\{\{[ \w.]+\}\}|os\.environ/\w+)"
    r"(?=$|[\s:/@&])"
)
_NULLABLE_WITH_A_DEFAULT = ("retry_budget", "first_output_timeout", "hedge_after", "max_attempts", "prefill")
_USER_NAMED = ("upstreams", "clients", "headers", "prices")
_EMPTY = sentinel("_EMPTY")

Location = Sequence[str | int]


class ConfigError(Exception):
    pass


def load(path: Path) -> Config:
    try:
        return _validate(_Expander().expand(_parse(path), ()))
    except ConfigError as error:
        raise ConfigError("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from None


def ledger_of(path: Path) -> str:
    """Reads this one setting, so that the variables that hold keys need not be set."""
    try:
        data = _parse(path)
        if isinstance(data, dict):
            data = {"upstreams": {"unused": {"base_url": "http://unused"}}, "ledger": data.get("ledger")}
        return _validate(_Expander().expand(data, ())).ledger
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def budgets_of(path: Path) -> dict[str, Budget]:
    """Reads only the clients' budgets, for the same reason."""
    try:
        data = _parse(path)
        written = data.get("clients") if isinstance(data, dict) else None
        clients = {
            name: {"keys": [f"sha256:{number:064x}"], "budget": client.get("budget")}
            for number, (name, client) in enumerate(written.items() if isinstance(written, dict) else ())
            if isinstance(client, dict)
        }
        data = {"upstreams": {"unused": {"base_url": "http://unused"}}, "clients": clients}
        config = _validate(_Expander().expand(data, ()))
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return {name: client.budget for name, client in config.clients.items() if client.budget}


def for_upstream(url: str, speaks: Sequence[str] = ()) -> Config:
    """From the command line, where one of `speaks` may be several, with commas between them."""
    dialects = [dialect.strip() for each in speaks for dialect in each.split(",")]
    try:
        return _validate({"upstreams": {"main": {"base_url": url, "forward_auth": True, "speaks": dialects or None}}})
    except ConfigError as error:
        flags = re.sub(r"upstreams\.main\.speaks\[\d+\]", "--speaks", str(error))
        raise ConfigError(flags.replace("upstreams.main.base_url", "--upstream")) from None


class _Loader(yaml.SafeLoader):
    """Leaves every scalar but null as text, so that a key such as 0123 or a name such as `no` stays as written."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and (key.value in keys or keys.add(key.value)):  # type: ignore[func-returns-value]
                raise ConfigError(f"line {key.start_mark.line + 1}: {_shown(key.value)} is given twice; keep one")
        return node


_Loader.add_constructor("tag:yaml.org,2002:null", lambda _, node: None if node.value else _EMPTY)


def _parse(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise ConfigError(f"the file is over {_MOST_BYTES // MIB} MiB")
        return yaml.load(data, _Loader)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a key
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = re.sub(r"'[^']{12,}'", "a name", error.problem or "")
        hint = ". Indent with spaces, not tabs" if r"'\t'" in problem else ""
        hint = '. Inside { } or [ ], put "${VAR}" in quotes' if "but got '{'" in problem else hint
        hint = hint or (". Replace the no-break spaces with plain ones" if "\xa0".encode() in data else "")
        raise ConfigError(f"line {line}: not valid YAML: {problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"the character at offset {error.position} is not text. Save the file as UTF-8") from None
    except RecursionError, ValueError:
        raise ConfigError("not valid YAML: nested too deeply, or a value does not fit its !!tag") from None


class _Expander:
    """Fills in ${VAR} after parsing, so that a variable's value is never read as YAML."""

    def __init__(self) -> None:
        self._values = 0

    def expand(self, value: Any, at: Location) -> Any:
        self._values += 1
        if self._values > _MOST_VALUES or len(at) > 8:
            raise ConfigError(f"{_path(at[:2])}: too many values, or nested too deeply")
        if isinstance(value, dict):
            kept = ((key, member) for key, member in value.items() if not _means_default(key, member, at))
            return {key: self.expand(member, (*at, str(key))) for key, member in kept}
        if isinstance(value, list):
            return [self.expand(member, (*at, position)) for position, member in enumerate(value)]
        if isinstance(value, str):
            _refuse_foreign_variable(value, at)
            return _VARIABLE.sub(lambda found: _variable(found, at), value)
        return None if value is _EMPTY else value


def _means_default(key: Any, value: Any, at: Location) -> bool:
    """A setting left empty has its default. A named entry left empty, such as a client, is an error."""
    empty = value is _EMPTY or (value is None and key not in _NULLABLE_WITH_A_DEFAULT)
    return empty and not _is_user_named(at) and key in _known_keys(at)


def _is_user_named(at: Location) -> bool:
    return bool(at) and at[-1] in _USER_NAMED and not _is_user_named(at[:-1])


def _refuse_foreign_variable(text: str, at: Location) -> None:
    """Taken as written, it would be a key that fails at the provider, or one that anyone can guess."""
    for found in _FOREIGN_VARIABLE.finditer(text):
        name = found["bare"]
        if name is None or name.isupper() or "_" in name or name in os.environ:
            raise ConfigError(
                f"{_path(at)}: write a variable as ${{NAME}}; no other form is filled in. "
                "If this is the value itself, put it in a variable"
            )


def _variable(found: re.Match[str], at: Location) -> str:
    if found[0] == "$${":
        return "${"
    name, default = found.groups()
    if name is None:
        raise ConfigError(f"{_path(at)}: write ${{NAME}} or ${{NAME:-default}}, or $${{ for those two characters")
    if value := os.environ.get(name) or default:
        return value
    if default is None:
        state = "empty" if name in os.environ else "not set"
        raise ConfigError(f"{_path(at)}: the environment variable {name} is {state}. Set it, or write the value here")
    return ""


def _validate(data: Any) -> Config:
    if not isinstance(data, dict):
        raise ConfigError("write a mapping that starts with upstreams:, as in config.example.yaml")
    try:
        config = Config.model_validate(data)
    except ValidationError as error:
        raise ConfigError("\n".join(map(_explain, error.errors()))) from None
    if found := [*mistakes(config)]:
        raise ConfigError("\n".join(found))
    return config


def _explain(error: ErrorDetails) -> str:
    at, kind = [part for part in error["loc"] if part != "[key]"], error["type"]
    if kind == "extra_forbidden":
        known = _known_keys(at[:-1])
        close = difflib.get_close_matches(str(at[-1]).lower(), known, 1)
        advice = f"unknown key. Did you mean {close[0]}?" if close else f"unknown key. Known here: {', '.join(known)}"
    elif kind == "missing":
        advice = "missing. Add it, as in config.example.yaml"
    elif kind in ("model_type", "dict_type"):
        advice = "write a mapping of key: value lines here"
    elif kind == "list_type":
        advice = "write a list here, as [one, two] or as lines that begin with -"
    elif kind == "too_short":
        advice = "it is empty. Write at least one entry"
    else:
        advice = error["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
        advice = re.sub(r", unable to .*", "", advice)
    return f"{_path(at)}: {advice}" if at else advice


def _known_keys(at: Location) -> list[str]:
    kind: Any = Config
    for part in at:
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            kind = kind.model_fields[part].annotation if part in kind.model_fields else None
        else:
            kind = next(reversed(typing.get_args(kind)), None)
        if type(None) in typing.get_args(kind):
            kind = typing.get_args(kind)[0]
    return list(getattr(kind, "model_fields", ()))


def _path(at: Location) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{_shown(part)}" for part in at).removeprefix(".")


def _shown(key: str) -> str:
    """A key that lost the space after its colon holds its value."""
    name, colon, _ = key.partition(":")
    return ascii(Masker().text(name)[:40])[1:-1] + (":..." if colon else "")
