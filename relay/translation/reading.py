"""What the readers of requests share."""

from collections.abc import Callable, Iterable
from typing import Any

from relay.model.history import is_envelope
from relay.model.request import Content, Document, Format, Item, Reasoning, Request, Tool, Untranslatable
from relay.wire import jsonx
from relay.wire.jsonx import Json, obj, string
from relay.wire.raw_body import RawBody

FREE_FORM_FIELD = "input"


def unknown(what: str, kind: Any) -> Untranslatable:
    return Untranslatable(f"{what} of the type {jsonx.as_text(kind)[:64]}")


def refuse_any(body: RawBody, keys: Iterable[str]) -> None:
    for key in keys:
        if key in body.members and (body.get(key) or (key.endswith("_options") and body.get(key) == {})):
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
    if given is None:
        return []
    parts = given if type(given) is list else [given]
    return [each for part in parts for each in (read_part(part) if type(part) is dict else [jsonx.as_text(part)])]


def reasoning(signature: Any) -> list[Item]:
    """Reasoning outside an envelope is of the client's own dialect, and means nothing to another."""
    return [Reasoning(signature)] if is_envelope(signature) else []


def document(fields: Json) -> Content:
    """As OpenAI's APIs give a file."""
    data, name = string(fields.get("file_data")), string(fields.get("filename"))
    if not (data or fields.get("file_url")):
        raise Untranslatable("file_id")
    is_url = not data or data.startswith(("data:", "https://", "http://"))
    return Document(data or string(fields["file_url"]) if is_url else f"data:application/pdf;base64,{data}", name)


def number(value: Any) -> float | None:
    return value if type(value) in (int, float) else None


def strings(value: Any) -> list[str]:
    return [each for each in (value if type(value) is list else [value]) if each and type(each) is str]


def read_sampling(request: Request, body: RawBody) -> None:
    request.temperature, request.top_p = number(body.get("temperature")), number(body.get("top_p"))
    request.one_call_at_a_time = body.get("parallel_tool_calls") is False


def function_tool(fields: Json, schema_key: str = "parameters") -> Tool:
    name, description = string(fields.get("name")), string(fields.get("description"))
    return Tool(name, description, fields.get(schema_key), fields.get("strict") is True)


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
        request.tools = [tool for tool in request.tools if names & {tool.name, tool.namespace or tool.name}]
        request.tool_choice = string(inner.get("mode"))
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
    return Format(inner.get("schema"), string(inner.get("name")), inner.get("strict") is True)
