"""Which results in a request's history answer a call that cannot stay."""

from typing import Any

from relay.core.facts import usable_arguments
from relay.dialects.shared import key_of


class BrokenCalls:
    """Asked in the history's order, since some providers use one id again in every turn."""

    def __init__(self) -> None:
        self.count = 0
        self._ids: set[Any] = set()

    def is_broken(self, call_id: Any, arguments: Any) -> bool:
        if type(arguments) is not str or usable_arguments(arguments):
            if self._ids:
                self._ids.discard(key_of(call_id))
            return False
        self.count += 1
        self._ids.add(key_of(call_id))
        return True

    def is_answered_by(self, call_id: Any) -> bool:
        return bool(self._ids) and key_of(call_id) in self._ids
