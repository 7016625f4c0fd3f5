"""Asking every worker of this relay for what only its own memory holds."""

from collections.abc import Callable
from typing import Any


class Workers:
    """This process alone. With `--workers`, the server puts one in its place that also reaches the others."""

    def __init__(self) -> None:
        self.answers: dict[str, Callable[..., Any]] = {}  # by question; what they take and return must pickle

    async def ask(self, question: str, *arguments: Any) -> list[Any]:
        """Each worker's answer, this one's included."""
        return [self.answers[question](*arguments)]

    async def first(self, question: str, *arguments: Any) -> Any:
        """The answer of a worker that has one, or None."""
        own = self.answers[question](*arguments)
        return own or next(filter(None, await self.ask(question, *arguments)), None)
