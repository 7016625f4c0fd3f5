"""Finds what many cuts have in common. A timeout or a cap on size makes a spike, and chance makes only hills."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import median

from relay.wire.jsonx import Json

_WIDTH = 0.04  # of a spike, as a share of its value
_FLANK = 3  # the stretch on each side that it is compared with, in widths
_LEAST_SHARE = 0.1
_FALSE_ALARMS = 0.01
_JITTER_MS = 100
_LEAST_MS = {"duration_ms": 500, "silence_ms": 1000}  # a connection that simply breaks has no silence before it


def among(cuts: Sequence[Json]) -> list[Json]:
    """Each pattern has a `measure`, its `value`, and how many `cuts` share it `of` those where it is known."""
    known = {name: [cut[name] for cut in cuts if cut[name] is not None] for name in (*_LEAST_MS, "frames", "bytes")}
    frame_sizes = [cut["bytes"] / cut["frames"] for cut in cuts if cut["frames"] and cut["bytes"]]
    # Sizes come in whole frames, so a narrower window would find a spike at every multiple of one.
    narrowest = {"frames": 1, "bytes": max(1, median(frame_sizes or [1]))}
    patterns = []
    for name, values in known.items():
        if spike := _spike(sorted(values), narrowest.get(name, _JITTER_MS), _LEAST_MS.get(name, name == "bytes")):
            patterns.append({"measure": name, "value": round(median(spike)), "cuts": len(spike), "of": len(values)})
    return patterns


def _spike(values: list[int], narrowest: float, least: int) -> list[int]:
    """The fullest narrow window that holds far more than either side of it, and more than chance explains."""
    best: list[int] = []
    for value in sorted(set(values)):
        width = max(narrowest, value * _WIDTH)
        edges = (value - _FLANK * width, value, value + width, value + (_FLANK + 1) * width)
        before, first, end, after = (bisect_left(values, edge) for edge in edges)
        inside, beside = end - first, max(first - before, after - end)
        if value < least or inside <= max(len(best), _LEAST_SHARE * len(values)) or inside < 2 * beside:
            continue
        if _chance(inside, inside + beside) * len(values) < _FALSE_ALARMS:
            best = values[first:end]
    return best


def _chance(inside: int, total: int) -> float:
    """An upper bound on the chance that so many fall in the window, if it and its side were equally likely places."""
    expected, seen = 1 / (1 + _FLANK), inside / total
    rest = (1 - seen) * math.log((1 - seen) / (1 - expected)) if seen < 1 else 0
    return math.exp(-total * (seen * math.log(seen / expected) + rest))
