"""The forms that a passed-through body can have, the models that it names, and how it is sent under other names."""

from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec

from relay.core.rejection import Rejection
from relay.dialects.responses import conversation_id
from relay.upstream.upload import Upload, in_slices
from relay.wire import jsonx
from relay.wire.codings import CompressibleBody
from relay.wire.raw_body import RawBody

Names = Mapping[str, str]  # the client's name for a model, and the target's where that differs

_HOLDING_A_MODEL = ("session", "data_source")  # of a realtime secret, and of an eval's run


class Payload:
    """A body that names no model, and is held whole."""

    model = ""
    other_models: tuple[str, ...] = ()
    previous_id = conversation_id = ""
    coding = b""  # the content-encoding that it still has
    can_repeat = True

    def __init__(self, data: bytes = b"") -> None:
        self.text = CompressibleBody(data)  # what an error might quote
        self.fields: jsonx.Json = {}  # those that its price may depend on

    def naming(self, names: Names) -> CompressibleBody | Upload:
        return self.text

    def close(self) -> None:
        pass


class _Params(msgspec.Struct, gc=False):
    model: Any = None


class _Batched(msgspec.Struct, gc=False):
    params: _Params | None = None


class JsonPayload(Payload):
    def __init__(self, body: RawBody) -> None:
        super().__init__(body.data)
        self.model, self.previous_id = (jsonx.string(body.get(key)) for key in ("model", "previous_response_id"))
        self.conversation_id = conversation_id(body)
        if "voice" in body.members:
            self.fields = {"input_characters": len(jsonx.string(body.get("input")))}
        self._is_nested = False
        if not self.model:
            named = [jsonx.obj(body.get(key)).get("model") for key in _HOLDING_A_MODEL]
            named += [each.params.model for each in body.shaped("requests", _Batched) if each.params]
            if models := tuple(dict.fromkeys(filter(None, map(jsonx.string, named)))):
                self.model, self.other_models, self._is_nested = models[0], models[1:], True

    def naming(self, names: Names) -> CompressibleBody | Upload:
        if names.keys().isdisjoint((self.model, *self.other_models)):
            return self.text
        body = RawBody(bytes(self.text))
        if not self._is_nested:
            return CompressibleBody(body.edited({"model": names[self.model]}))
        changes = {key: _renamed(body.exact(key), names) for key in _HOLDING_A_MODEL if key in body.members}
        if body.first_byte("requests") == b"[":
            changes["requests"] = [_renamed_in_batch(each, names) for each in body.parsed_elements("requests")]
        return CompressibleBody(body.edited(changes))


class UrlEncodedPayload(Payload):
    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        models = {value for name, value in self._pairs() if name.lower() == "model"}
        if len(models) > 1:
            raise bad_form("it names two models")
        self.model = "".join(models)

    def naming(self, names: Names) -> CompressibleBody | Upload:
        if not (self.model and self.model in names):
            return self.text
        renamed = [(name, names[value] if name.lower() == "model" else value) for name, value in self._pairs()]
        return CompressibleBody(urlencode(renamed, errors="surrogateescape").encode())

    def _pairs(self) -> list[tuple[str, str]]:
        try:
            text = bytes(self.text).decode(errors="surrogateescape")
            return parse_qsl(text, keep_blank_values=True, errors="surrogateescape", max_num_fields=10_000)
        except ValueError:
            raise bad_form("it has too many fields") from None


class UnreadPayload(Payload):
    """It goes upstream as it arrives, so only once."""

    can_repeat = False

    def __init__(self, start: bytes, rest: AsyncIterator[bytes], length: int | None, coding: bytes = b"") -> None:
        super().__init__(start)
        self._rest, self.length, self.coding = rest, length, coding

    def naming(self, names: Names) -> CompressibleBody | Upload:
        return self

    async def pieces(self) -> AsyncIterator[bytes]:
        for source in (in_slices(bytes(self.text)), self._rest):
            async for data in source:
                if data:
                    yield data


def bad_form(cause: str) -> Rejection:
    return Rejection(400, "invalid_form", f"The request's form cannot be read: {cause}.")


def _renamed(holder: Any, names: Names) -> Any:
    name = names.get(jsonx.string(jsonx.obj(holder).get("model")))
    return holder | {"model": name} if name else holder


def _renamed_in_batch(request: Any, names: Names) -> jsonx.Verbatim:
    if "params" in jsonx.obj(request):
        request["params"] = _renamed(request["params"], names)
    return jsonx.Verbatim(jsonx.dumps(request))
