"""Where things go in the pages' drawings. Positions are percentages, from the left and from the top."""

import time
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from relay.wire.jsonx import Json

_CEILINGS = (0.004, 0.01, 0.02, 0.04, 0.06, 0.08, 0.12, 0.16, 0.2, 0.4, 0.6, 0.8, 1.0)  # each has round quarters


class Span(NamedTuple):
    steps: int
    minutes_per_step: int
    steps_per_tick: int
    tick_format: str
    name: str

    @property
    def seconds(self) -> int:
        return self.steps * self.minutes_per_step * 60

    def step_starts(self, now: float) -> range:
        """The last step is the one in progress, and the span holds only the end of the first."""
        seconds = self.minutes_per_step * 60
        last = int(now // seconds) * seconds
        return range(last - self.steps * seconds, last + 1, seconds)


SPANS = {
    "1h": Span(60, 1, 10, "%H:%M", "hour"),
    "24h": Span(96, 15, 16, "%H:%M", "24 hours"),
    "7d": Span(42, 240, 6, "%b %d", "7 days"),
    "30d": Span(60, 720, 10, "%b %d", "30 days"),
}


class Curve(NamedTuple):
    line: str
    area: str


class Bar(NamedTuple):
    left: float
    width: float
    silent_width: float  # the part before the first output


def ceiling(rates: Sequence[float | None]) -> float:
    highest = max(filter(None, rates), default=0)
    return next((each for each in _CEILINGS if each >= highest), 1.0)


def curve(rates: Sequence[float | None], top: float) -> Curve:
    """SVG paths. A step without traffic has no rate, so it is a gap and not a zero."""
    width = 100 / len(rates)
    line = area = ""
    for is_known, run in groupby(enumerate(rates), key=lambda step: step[1] is not None):
        if is_known:
            points = [((at + 0.5) * width, 100 - 100 * (rate or 0) / top) for at, rate in run]
            (left, first), (right, last) = points[0], points[-1]
            points = [(left - width / 2, first), *points, (right + width / 2, last)]
            path = "M" + "L".join(f"{x:.2f} {y:.2f}" for x, y in points)
            line, area = line + path, f"{area}{path}V100H{points[0][0]:.2f}Z"
    return Curve(line, area)


def ticks(span: Span, starts: range) -> list[tuple[float, str]]:
    return [
        (round((at + 0.5) * 100 / len(starts), 2), time.strftime(span.tick_format, time.gmtime(start)))
        for at, start in enumerate(starts)
        if start % (starts.step * span.steps_per_tick) == 0
    ]


def attempt_bars(row: Json, elapsed_ms: float) -> list[Bar]:
    """An attempt that has not ended runs to the edge."""
    bars = []
    for attempt in row["attempts"]:
        start, took, silence = attempt["started_ms"], attempt["duration_ms"], attempt["first_output_ms"]
        left = min(99.5, 100 * start / elapsed_ms)
        width = 100 - left if took is None else min(100 - left, max(0.5, 100 * took / elapsed_ms))
        silent = width if silence is None else min(width, 100 * silence / elapsed_ms)
        bars.append(Bar(round(left, 2), round(width, 2), round(silent, 2)))
    return bars
