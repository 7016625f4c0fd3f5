"""What in a request's history cannot be sent on as it is."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from relay.model.arguments import are_cut, are_unreadable
from relay.wire.jsonx import Json, Verbatim, are_all_json, key_of, loads_exact, obj

ENVELOPE_PREFIX = "relay1:"  # marks reasoning that the relay wrapped for a client of another dialect


class Entry(NamedTuple):
    """A message or an item. One that needs no change goes on as its `raw`."""

    raw: Verbatim
    fields: Json

    @classmethod
    def read(cls, raw: Verbatim) -> Entry:
        return cls(raw, obj(loads_exact(raw)))


@dataclass(slots=True)
class Flaws:
    cut_calls: bool = False
    wrong_calls: bool = False
    envelopes: bool = False
    signatures: bool = False

    def note_arguments(self, arguments: Iterable[Any]) -> None:
        texts = [each for each in arguments if each and type(each) is str]
        for text in () if are_all_json(texts) else texts:
            if are_cut(text):
                self.cut_calls = True
            elif are_unreadable(text):
                self.wrong_calls = True

    def note_signatures(self, signatures: Iterable[Any]) -> None:
        for signature in filter(None, signatures):
            if is_envelope(signature):
                self.envelopes = True
            else:
                self.signatures = True


def is_envelope(signature: Any) -> bool:
    return type(signature) is str and signature.startswith(ENVELOPE_PREFIX)


class Cleaner:
    """Asked in the history's order, since some providers use one id again in every turn."""

    def __init__(self, unwanted: Flaws) -> None:
        self._unwanted = unwanted
        self._ids: set[Any] = set()
        self.removed_calls = 0

    def drops_call(self, call_id: Any, arguments: Any) -> bool:
        found = Flaws()
        found.note_arguments([arguments])
        if (found.cut_calls and self._unwanted.cut_calls) or (found.wrong_calls and self._unwanted.wrong_calls):
            self.removed_calls += 1
            self._ids.add(key_of(call_id))
            return True
        self._ids.discard(key_of(call_id))
        return False

    def drops_result(self, call_id: Any) -> bool:
        return key_of(call_id) in self._ids

    def drops_reasoning(self, signature: Any) -> bool:
        return self._unwanted.envelopes if is_envelope(signature) else self._unwanted.signatures
