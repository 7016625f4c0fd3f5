"""What the readers of requests share."""

import base64
import re
from collections.abc import Callable, Iterable
from typing import Any

from relay.model.history import is_envelope
from relay.model.request import Content, Document, Format, Item, Reasoning, Request, Tool, Untranslatable
from relay.wire import jsonx
from relay.wire.jsonx import Json, obj, string
from relay.wire.raw_body import RawBody

FREE_FORM_FIELD = "input"
LEGACY_FORM = "function_call"  # of a tool in Chat's `functions`

_TEXT_FILE = re.compile(r"data:(text/[^,]{0,100}|application/(json|xml|x-yaml|yaml)[^,]{0,100});base64,")
_OF_ITS_PROVIDER = ("type", "id", "tool_use_id", "container_id", "status", "caller", "cache_control", "citations")


def unknown(what: str, kind: Any) -> Untranslatable:
    return Untranslatable(f"{what} of the type {jsonx.as_text(kind)[:64]}")


def refuse_any(body: RawBody, keys: Iterable[str]) -> None:
    for key in keys:
        if key in body.by_name and (body.get(key) or (key.endswith("_options") and body.get(key) == {})):
            raise Untranslatable(key)


def entries(body: RawBody, key: str) -> Iterable[Json]:
    if body.first_byte(key) not in (b"", b"[", b"n"):
        raise Untranslatable(f"{key} that is not a list")
    for entry in body.parsed_elements(key):
        if type(entry) is not dict:
            raise Untranslatable(f"an entry of {key} that is not an object")
        yield entry


def content(given: Any, read_part: Callable[[Json], Iterable[Any]]) -> list[Any]:
    if type(given) is str:
        return [given]
    items: list[Any] = []
    for part in given if type(given) is list else () if given is None else (given,):
        items += read_part(part) if type(part) is dict else [jsonx.as_text(part)]
    return items


def reasoning(signature: Any) -> list[Item]:
    """Reasoning outside an envelope is of the client's own dialect, and means nothing to another."""
    return [Reasoning(signature)] if is_envelope(signature) else []


def document(fields: Json) -> Content:
    """As OpenAI's APIs give a file."""
    data, name = string(fields.get("file_data")), string(fields.get("filename"))
    if not (data or fields.get("file_url")):
        raise Untranslatable("file_id")
    if head := _TEXT_FILE.match(data):  # as a file, most providers take only PDF
        try:
            return f"{name}\n{base64.b64decode(data[head.end() :]).decode(errors='replace')}".lstrip("\n")
        except ValueError:
            raise Untranslatable("file_data that is not base64") from None
    is_url = not data or data.startswith(("data:", "https://", "http://"))
    return Document(data or string(fields["file_url"]) if is_url else f"data:application/pdf;base64,{data}", name)


def provider_step(fields: Json) -> str:
    """What a provider's own tool did earlier. No other can take that as a call, so the model is told of it."""
    told = {key: value for key, value in fields.items() if key not in _OF_ITS_PROVIDER}
    return f"[{string(fields.get('type'))}: {jsonx.as_text(_readable(told))}]"


def _readable(value: Any) -> Any:
    if type(value) is list:
        return [*map(_readable, value)]
    if type(value) is not dict:
        return value
    hidden = ("encrypted", "data") if value.get("type") == "base64" else "encrypted"
    kept = {key: each for key, each in value.items() if each is not None and not key.startswith(hidden)}
    return dict(zip(kept, map(_readable, kept.values()), strict=True))  # compiled, a direct call has no depth limit


def limit(value: Any) -> int | None:
    """Some servers take -1 for none."""
    return max(1, int(value)) if type(value) in (int, float) and 0 <= value < 2**63 else None


def number(value: Any) -> float | None:
    return value if type(value) in (int, float) and abs(value) < 2**53 else None


def strings(value: Any) -> list[str]:
    return [each for each in (value if type(value) is list else [value]) if each and type(each) is str]


def read_sampling(request: Request, body: RawBody) -> None:
    request.temperature, request.top_p = number(body.get("temperature")), number(body.get("top_p"))
    request.one_call_at_a_time = body.get("parallel_tool_calls") is False


def function_tool(fields: Json) -> Tool:
    name, description = string(fields.get("name")), string(fields.get("description"))
    if examples := fields.get("input_examples"):
        description = f"{description}\n\nExamples of its input: {jsonx.as_text(examples)}".lstrip()
    schema = fields.get("parameters") or fields.get("input_schema")
    return Tool(name, description, schema, fields.get("strict") is True)


def free_form_tool(fields: Json) -> Tool:
    """It becomes a function of one string, with its grammar in its description."""
    grammar = obj(fields.get("format"))
    grammar = obj(grammar.get("grammar")) or grammar
    description = string(fields.get("description"))
    if definition := string(grammar.get("definition")):
        description += f"\n\n`{FREE_FORM_FIELD}` must match this {string(grammar.get('syntax'))} grammar:\n{definition}"
    text = {"type": "string", "description": "The tool's whole input, as plain text."}
    schema = {"type": "object", "properties": {FREE_FORM_FIELD: text}, "required": [FREE_FORM_FIELD]}
    return Tool(string(fields.get("name")), description.strip(), schema, form="custom")


def read_tool_choice(request: Request, given: Any) -> None:
    """As OpenAI's APIs give it."""
    choice = obj(given)
    kind = choice.get("type", "function")
    inner = obj(choice.get(string(kind))) or choice
    if not choice:
        request.tool_choice = "required" if given == "any" else string(given)
    elif kind in ("function", "custom"):
        request.forced_tool = Tool(string(inner.get("name")), namespace=string(inner.get("namespace")))
    elif kind == "allowed_tools":
        allowed = jsonx.objects(inner.get("tools"))
        names = {string((obj(each.get(string(each.get("type")))) or each).get("name")) for each in allowed}
        tools = [tool for tool in request.tools if names & {tool.name, tool.namespace or tool.name}]
        request.tool_choice = string(inner.get("mode"))
        if request.tool_choice == "required" and len(tools) == 1:  # the list stays, and with it the prompt cache
            request.forced_tool = tools[0]
        else:
            request.tools = tools
    elif kind in ("auto", "none", "required"):
        request.tool_choice = kind
    else:
        raise unknown("a tool_choice", kind)


def read_format(given: Any) -> Format | None:
    fields = obj(given)
    kind, inner = fields.get("type"), obj(fields.get("json_schema")) or fields
    if kind in (None, "text"):
        return None
    if kind not in ("json_object", "json_schema"):
        raise unknown("a format", kind)
    name, description = string(inner.get("name")), string(inner.get("description"))
    return Format(inner.get("schema"), name, inner.get("strict") is True, description)
