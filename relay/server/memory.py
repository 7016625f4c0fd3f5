"""Sets the collector and glibc's allocator for a process that runs long, and whose load comes in bursts."""

import asyncio
import ctypes
import gc
from itertools import count

from relay.core.limits import MIB

_TRIM_PERIOD = 2
_TRIMS_PER_COLLECTION = 30
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")


def tune() -> None:
    gc.collect()
    gc.freeze()  # what start-up made is never garbage, so the collector need not walk it
    gc.set_threshold(20_000, 4, 400)  # a longer wait for the middle generation makes its pause long
    if _IS_GLIBC:  # it would keep freed bodies, for each thread apart
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 2 * MIB)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 8 * MIB)


async def keep_giving_back() -> None:
    """Without this, the heap stays as large as the worst moment ever made it."""
    for trim in count(1):
        await asyncio.sleep(_TRIM_PERIOD)
        if trim % _TRIMS_PER_COLLECTION == 0:
            gc.collect()  # replaced settings die old, where the thresholds seldom reach
        if _IS_GLIBC:
            _LIBC.malloc_trim(0)
