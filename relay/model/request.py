"""A request, whatever its dialect. Only one that crosses dialects is ever read into this.

These are structs because a history has hundreds of them, and a struct is made in a third of a dataclass's time.
"""

from typing import Any, Literal

from msgspec import Struct, field

from relay.wire.jsonx import Json

Role = Literal["system", "user", "assistant"]


class Untranslatable(Exception):
    """The answer depends on something that the target's dialect cannot say. The text names the field."""


class Image(Struct, gc=False):
    url: str  # or a data URL


class Document(Struct, gc=False):
    url: str  # or a data URL
    filename: str = ""


Content = str | Image | Document


class PastCall(Struct, gc=False):
    id: str
    name: str
    arguments: Any  # JSON text, or the object
    namespace: str = ""
    signed: Json | None = None  # what its maker wants back with it


class Result(Struct, gc=False):
    call_id: str
    content: list[Content]
    is_error: bool = False


class Reasoning(Struct, gc=False):
    envelope: str
    native: Json | None = None  # once the envelope has been opened for its maker


Item = Content | PastCall | Result | Reasoning


class Message(Struct, gc=False):
    role: Role
    items: list[Item]


class Tool(Struct, gc=False):
    name: str
    description: str = ""
    schema: Any = None
    strict: bool = False
    namespace: str = ""
    form: str = "function"  # as the client knows it. Upstream, each is a function


class Format(Struct, gc=False):
    schema: Any = None  # None: any JSON object
    name: str = ""
    strict: bool = False
    description: str = ""


class Request(Struct, gc=False):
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
