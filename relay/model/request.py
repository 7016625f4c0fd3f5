"""A request, whatever its dialect. Only one that crosses dialects is ever read into this.

A history has hundreds of messages, calls and results. Their `__init__` is written out, since a dataclass's stays
interpreted in a compiled module.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from relay.wire.jsonx import Json

Role = Literal["system", "user", "assistant"]


class Untranslatable(Exception):
    """The answer depends on something that the target's dialect cannot say. The text names the field."""


@dataclass(slots=True)
class Image:
    url: str  # or a data URL


@dataclass(slots=True)
class Document:
    url: str  # or a data URL
    filename: str = ""


Content = str | Image | Document


class PastCall:
    __slots__ = ("arguments", "id", "name", "namespace", "signed")

    def __init__(self, call_id: str, name: str, arguments: Any, namespace: str = "") -> None:
        self.id, self.name, self.namespace = call_id, name, namespace
        self.arguments = arguments  # JSON text, or the object
        self.signed: Json | None = None  # what its maker wants back with it


class Result:
    __slots__ = ("call_id", "content", "is_error")

    def __init__(self, call_id: str, content: list[Content], is_error: bool = False) -> None:
        self.call_id, self.content, self.is_error = call_id, content, is_error


@dataclass(slots=True)
class Reasoning:
    envelope: str
    native: Json | None = None  # once the envelope has been opened for its maker


Item = Content | PastCall | Result | Reasoning


class Message:
    __slots__ = ("items", "role")

    def __init__(self, role: Role, items: list[Item]) -> None:
        self.role, self.items = role, items


@dataclass(slots=True)
class Tool:
    name: str
    description: str = ""
    schema: Any = None
    strict: bool = False
    namespace: str = ""
    form: str = "function"  # as the client knows it. Upstream, each is a function


@dataclass(slots=True)
class Format:
    schema: Any = None  # None: any JSON object
    name: str = ""
    strict: bool = False
    description: str = ""


@dataclass(slots=True)
class Request:
    messages: list[Message] = field(default_factory=list)
    system: list[str] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    provider_tools: list[str] = field(default_factory=list)  # their types
    tool_choice: str = ""  # auto, none or required
    forced_tool: Tool | None = None
    one_call_at_a_time: bool = False
    limit: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    stops: list[str] = field(default_factory=list)
    format: Format | None = None
    effort: str = ""
