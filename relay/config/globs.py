"""Model names in a configuration may hold * and ?."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Sequence


def matcher(pattern: str) -> Callable[[str], object]:
    return any_of([pattern]).match


def any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(_literal_brackets(pattern)) for pattern in patterns))


def hidden(patterns: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Where the first match wins: the positions of a pattern, and of a later one that it leaves nothing to match."""
    plain: dict[str, int] = {}
    wide: list[tuple[int, str]] = []
    for later, pattern in enumerate(patterns):
        earlier = next((at for at, glob in wide if _covers(glob, pattern)), plain.get(pattern))
        if earlier is not None:
            yield earlier, later
        elif is_glob(pattern):
            wide.append((later, pattern))
        else:
            plain[pattern] = later


def _covers(earlier: str, later: str) -> bool:
    """Whether `earlier` matches every name that `later` does."""
    earlier, later = (re.sub(r"[*?]+", _tidy_run, pattern) for pattern in (earlier, later))
    # A NUL stands for whatever a * of the later one may match. Only a * of the earlier one can take all that.
    return fnmatch.fnmatchcase(later.replace("*", "\0"), _literal_brackets(earlier).replace("?", "[!\0]"))


def _tidy_run(wildcards: re.Match[str]) -> str:
    return "?" * wildcards[0].count("?") + "*" * ("*" in wildcards[0])


def _literal_brackets(pattern: str) -> str:
    return pattern.replace("[", "[[]")  # they are common in real names


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern
