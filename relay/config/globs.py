"""Model names in a configuration may hold * and ?."""

import fnmatch
import re
from collections.abc import Callable


def matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]"))).match  # brackets are common in real names


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern
