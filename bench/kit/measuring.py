"""A relay of its own for each measurement, its CPU and memory, and tables."""

import contextlib
import re
import tempfile
from pathlib import Path

import psutil

from tests.kit.processes import Relay

MB = 10**6


class WrongAnswer(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise WrongAnswer(complaint)


class MeasuredRelay(Relay):
    @property
    def watched(self):
        return psutil.Process(self.process.pid)

    def cpu(self):
        """Seconds so far, over all its threads."""
        times = self.watched.cpu_times()
        return times.user + times.system

    def megabytes(self):
        return self.watched.memory_info().rss / MB

    def peak_megabytes(self):
        """The kernel's own mark, which misses no short peak. Linux only."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / MB


@contextlib.contextmanager
def fresh_relay(config, **environment):
    with tempfile.TemporaryDirectory() as folder, MeasuredRelay(folder, config, **environment) as relay:
        yield relay


class Table:
    """Markdown, printed a row at a time. The heading waits for the first row."""

    def __init__(self, title, *columns):
        self._heading = f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}\n"

    def add(self, *cells):
        print(f"{self._heading}| {' | '.join(map(_shown, cells))} |", flush=True)
        self._heading = ""


def _shown(cell):
    if isinstance(cell, float):
        return f"{cell:,.{0 if cell >= 100 else 1 if cell >= 10 else 2}f}"
    return f"{cell:,}" if isinstance(cell, int) else cell


def picked(name, patterns):
    return not patterns or any(pattern.lower() in name.lower() for pattern in patterns)


def add_picker(parser):
    parser.add_argument("-k", action="append", metavar="TEXT", help="only names that contain this; may be repeated")
