"""Never compiled: only an interpreted step lets go of the GIL."""

from collections.abc import Iterable, Iterator


def with_pauses[T](steps: Iterable[T]) -> Iterator[T]:
    """For a long loop in a thread. Other streams can then move between its steps, even if the loop is compiled."""
    for step in steps:  # noqa: UP028 - the interpreter does not pause within a `yield from`
        yield step
