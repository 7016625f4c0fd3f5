"""Records an attempt's reads, and saves those of a lost one."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from relay.accounting.record import AttemptRecord
from relay.core.limits import MIB
from relay.core.masking import Masker
from relay.core.tracker import Rules
from relay.core.verdict import Cut
from relay.telemetry.logs import log
from relay.wire import jsonx

SUFFIX = ".capture.json"
_MOST_BYTES = 8 * MIB
_MOST_IN_THE_FOLDER = 256 * MIB
_MOST_WAITING = 32
_BYTES_PER_READ = 100


class Read(msgspec.Struct, array_like=True):
    ms: int  # since the attempt began
    data: str  # each character stands for one byte


class Capture(msgspec.Struct):
    """The file."""

    dialect: Literal["chat", "completions", "responses", "messages"]
    upstream: str
    status: int
    outcome: str
    reason: str
    message: str
    end: Cut | None  # how the body ended, unless the relay stopped reading first
    end_ms: int
    is_whole: bool  # False if the later reads did not fit
    choices: int
    limit: int | None
    trust_done: bool
    reads: list[Read]

    @classmethod
    def load(cls, path: Path) -> Capture:
        """Raises ValueError with what is wrong."""
        try:
            return msgspec.json.decode(path.read_text("utf-8-sig"), type=cls)
        except OSError as error:
            raise ValueError(f"{path} cannot be read: {error.strerror}") from None
        except jsonx.REFUSED as error:
            raise ValueError(f"{path} is not a capture: {error}") from None

    def timed_reads(self) -> list[tuple[int, bytes]]:
        return [(read.ms, read.data.encode("latin-1", "replace")) for read in self.reads]


@dataclass(slots=True)
class Recording:
    dialect: Any  # its name
    rules: Rules
    started: float
    reads: list[tuple[float, bytes]] = field(default_factory=list)
    size: int = 0
    ended: tuple[Cut, float] | None = None
    is_whole: bool = True

    def add(self, data: bytes, now: float) -> None:
        self.is_whole &= self.size + len(data) <= _MOST_BYTES
        if data and self.is_whole:
            self.reads.append((now, data))
            self.size += len(data) + _BYTES_PER_READ

    def end(self, cut: Cut, now: float) -> None:
        self.ended = (cut, now)


class CaptureFolder:
    """Files are written on a thread, for their owner only. Past a size, the oldest go."""

    _writer = ThreadPoolExecutor(1, "captures")

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser().absolute()
        self._waiting: set[str] = set()
        self._room = 0  # until the folder is looked at again

    def save(self, name: str, recording: Recording, status: int, record: AttemptRecord, masker: Masker) -> None:
        if status and len(self._waiting) < _MOST_WAITING:
            self._waiting.add(name)
            self._writer.submit(self._write, name, recording, status, record, masker)

    def _write(self, name: str, recording: Recording, status: int, record: AttemptRecord, masker: Masker) -> None:
        try:
            data = jsonx.dumps(_capture(recording, status, record, masker))
            self._path.mkdir(0o700, parents=True, exist_ok=True)
            self._make_room(len(data))
            with open(
                self._path / f"{name}{SUFFIX}", "xb", opener=lambda path, flags: os.open(path, flags, 0o600)
            ) as file:
                file.write(data)
        except OSError as error:
            log.warning("capture_lost", cause=f"{self._path}: {error.strerror}")
        finally:
            self._waiting.discard(name)

    def _make_room(self, size: int) -> None:
        self._room -= size
        if self._room >= 0:
            return
        room = _MOST_IN_THE_FOLDER - size
        for file in sorted(self._path.glob(f"*{SUFFIX}"), reverse=True):  # ids sort by time
            room -= file.stat().st_size
            if room < _MOST_IN_THE_FOLDER // 16:
                file.unlink(missing_ok=True)
        self._room = _MOST_IN_THE_FOLDER // 16


def _capture(recording: Recording, status: int, record: AttemptRecord, masker: Masker) -> Capture:
    """A key may lie across two reads, so they are masked together, and keep their lengths."""
    whole = bytearray(b"".join(data for _, data in recording.reads))
    for start, end in masker.secrets_in(whole.decode("latin-1")):
        whole[start:end] = bytes(byte if byte in b'"\\\r\n' else ord("*") for byte in whole[start:end]).replace(
            b"\\", b"*"
        )
    reads, at = [], 0
    for time, data in recording.reads:
        reads.append(Read(round((time - recording.started) * 1000), whole[at : at + len(data)].decode("latin-1")))
        at += len(data)
    cut, ended = recording.ended or (None, record.ended or recording.started)
    verdict, rules = record.verdict, recording.rules
    assert verdict is not None
    return Capture(
        dialect=recording.dialect,
        upstream=record.upstream,
        status=status,
        outcome=verdict.outcome.value,
        reason=verdict.reason,
        message=verdict.message,
        end=cut,
        end_ms=round((ended - recording.started) * 1000),
        is_whole=recording.is_whole,
        choices=rules.choices,
        limit=rules.limit,
        trust_done=rules.trust_done,
        reads=reads,
    )
