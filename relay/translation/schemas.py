"""Reshapes a tool's schema for Anthropic, which refuses a union at its root."""

from relay.wire import jsonx
from relay.wire.jsonx import Json, obj, objects, string

_UNIONS = ("anyOf", "oneOf", "allOf")


def without_root_unions(root: Json) -> Json:
    """The branches' properties are merged. One that differs between them may take any of its forms."""
    if root.keys().isdisjoint(_UNIONS):
        return root
    forms: dict[str, dict[bytes, Json]] = {}
    required: dict[str, None] = {}
    branches, followed = [(root, True)], set[str]()  # each with whether it always applies
    for branch, applies in branches:  # the list grows
        for name, form in obj(branch.get("properties")).items():
            forms.setdefault(name, {})[jsonx.dumps(form)] = form
        if applies and type(names := branch.get("required")) is list:
            required |= dict.fromkeys(filter(None, map(string, names)))
        branches += [(each, applies and key == "allOf") for key in _UNIONS for each in objects(branch.get(key))]
        if (reference := string(branch.get("$ref"))).startswith("#/") and reference not in followed:
            followed.add(reference)
            branches.append((_referred(root, reference), applies))
    merged = {
        name: {"anyOf": [*each.values()]} if len(each) > 1 else next(iter(each.values()))
        for name, each in forms.items()
    }
    rest = {key: value for key, value in root.items() if key not in (*_UNIONS, "discriminator")}
    return rest | {"properties": merged | obj(root.get("properties")), "required": [*required]}


def _referred(schema: Json, reference: str) -> Json:
    for step in reference.split("/")[1:]:
        schema = obj(schema.get(step.replace("~1", "/").replace("~0", "~")))
    return schema
