"""What the workers of one relay do together: keeping to limits, and asking for what only one's memory holds."""

from collections.abc import Callable
from typing import Any

from relay.config import Limits
from relay.gateway.admission import Admission
from relay.gateway.counters import Counters


class Workers:
    """This process alone. With `--workers`, the server puts one in its place that also reaches the others."""

    def __init__(self) -> None:
        self.answers: dict[str, Callable[..., Any]] = {}  # by question; what they take and return must pickle

    def admission(self, limits: Limits) -> Admission:
        return Admission(limits)

    def counters(self) -> Counters:
        return Counters()

    def answer(self, question: str, *arguments: Any) -> Any:
        return self.answers[question](*arguments)

    async def ask(self, question: str, *arguments: Any) -> list[Any]:
        """Each worker's answer, this one's included."""
        return [self.answer(question, *arguments)]

    async def first(self, question: str, *arguments: Any) -> Any:
        """The answer of a worker that has one, or None."""
        own = self.answer(question, *arguments)
        return own or next(filter(None, await self.ask(question, *arguments)), None)
