"""A request, whatever its dialect. Only one that crosses dialects is ever read into this."""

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


@dataclass(slots=True)
class PastCall:
    id: str
    name: str
    arguments: Any  # JSON text, or the object
    namespace: str = ""
    signed: Json | None = None  # what its maker wants back with it


@dataclass(slots=True)
class Result:
    call_id: str
    content: list[Content]
    is_error: bool = False


@dataclass(slots=True)
class Reasoning:
    envelope: str
    native: Json | None = None  # once the envelope has been opened for its maker


Item = Content | PastCall | Result | Reasoning


@dataclass(slots=True)
class Message:
    role: Role
    items: list[Item]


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
