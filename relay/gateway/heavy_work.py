"""Work on a large body, done where it does not keep other streams waiting."""

import asyncio
from bisect import bisect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from relay.core.limits import MIB

_SIZES = (4 * MIB, 16 * MIB)


class HeavyWork:
    """Such work takes several times the body's size, and Python runs one thread at a time anyway. So bodies take turns,
    but only with those of about their size.
    """

    def __init__(self) -> None:
        self._lanes = [ThreadPoolExecutor(1, "heavy") for _ in range(len(_SIZES) + 1)]

    async def run[T](self, size: int, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._lanes[bisect(_SIZES, size)], work, *arguments)
