"""The log, on standard error. One line per event: readable on a terminal, JSON otherwise."""

import contextlib
import fcntl
import logging
import os
import threading
import time
import traceback
from collections import deque
from datetime import UTC, datetime
from typing import Any

from relay.accounting.record import Row
from relay.core.verdict import ANSWERED
from relay.wire import jsonx
from relay.wire.jsonx import Json

_STDERR = 2
_MOST_WAITING = 50_000
_PERIOD = 0.05
_COLOURS = {"info": 32, "warning": 33, "error": 31}


class Log:
    """Lines are written on a thread, so that a full pipe stalls no stream. Past a bound the oldest go."""

    def __init__(self) -> None:
        self._lines: deque[bytes] = deque(maxlen=_MOST_WAITING)
        self._writing = threading.Lock()
        self._render = _readable if os.isatty(_STDERR) else _as_json

    def start(self) -> None:
        """Once in each process. A forked one must not repeat its parent's lines, nor wait for its parent's lock."""
        self._lines.clear()
        self._writing = threading.Lock()
        logging.basicConfig(handlers=[_FromLibraries()], level=logging.ERROR, force=True)
        threading.Thread(target=self._run, name="log", daemon=True).start()

    def info(self, event: str, **fields: Any) -> None:
        self._add("info", event, fields)

    def warning(self, event: str, **fields: Any) -> None:
        self._add("warning", event, fields)

    def error(self, event: str, **fields: Any) -> None:
        self._add("error", event, fields)

    def requests(self, rows: list[Row]) -> None:
        """A line for each finished request."""
        now, render = _now(), self._render
        self._lines.extend([render(_request_line(row, now)) for row in rows])

    def flush(self) -> None:
        if not self._lines or not self._writing.acquire(timeout=1):
            return
        try:
            lines = [self._lines.popleft() for _ in range(len(self._lines))]
            data = memoryview(b"".join(lines))
            _lock_output(fcntl.LOCK_EX)
            while data:
                data = data[os.write(_STDERR, data) :]
        except OSError:
            pass  # nobody reads the log, and traffic matters more
        finally:
            _lock_output(fcntl.LOCK_UN)
            self._writing.release()

    def _add(self, level: str, event: str, fields: Json) -> None:
        self._lines.append(self._render({**fields, "event": event, "level": level, "timestamp": _now()}))

    def _run(self) -> None:
        while True:
            time.sleep(_PERIOD)
            self.flush()


class _FromLibraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        fields = _describe(error) if error else {}
        # Only the first line of the template: arguments and reprs could quote a header.
        log.warning(str(record.msg).partition("\n")[0][:200], source=record.name, **fields)


def bug(request_id: str, error: Exception) -> None:
    log.error("relay_error", id=request_id, **_describe(error))


def _describe(error: BaseException) -> Json:
    """Its type and where it was raised. An exception's text and locals could hold a key or a prompt."""
    places = traceback.extract_tb(error.__traceback__)[-8:]
    return {"exception": type(error).__name__, "at": [f"{each.filename}:{each.lineno}" for each in places]}


def _request_line(row: Row, timestamp: str) -> Json:
    line = {
        "id": row.id,
        "client": row.client,
        "dialect": row.dialect,
        "transport": row.transport,
        "model": row.model,
        "upstream": row.upstream,
        "outcome": row.outcome,
        "reason": row.reason,
        "status": row.status,
        "attempts": len(row.attempts),
        "duration_ms": row.duration_ms,
        "input_tokens": row.input_tokens,
        "output_tokens": row.output_tokens,
        "cost_usd": row.cost_usd,
        "trace_id": row.trace_id,
        "event": "request",
        "level": "info",
        "timestamp": timestamp,
    }
    if row.outcome not in ANSWERED:
        line["error"] = row.error_message
    return line


def _as_json(line: Json) -> bytes:
    return jsonx.dumps(line) + b"\n"  # the copy also frees the 4 KB that orjson sets aside for each result


def _readable(line: Json) -> bytes:
    level, event = line.pop("level"), line.pop("event")
    del line["timestamp"]
    start = f"{time.strftime('%H:%M:%S')} {_styled(_COLOURS[level], f'{level:7}')} {_styled(1, f'{event:12}')}"
    fields = (f"{_styled(36, name)}={_printable(value)}" for name, value in line.items() if value is not None)
    return " ".join((start, *fields)).encode() + b"\n"


def _styled(code: int, text: str) -> str:
    return text if os.environ.get("NO_COLOR") else f"\x1b[{code}m{text}\x1b[0m"


def _printable(value: Any) -> str:
    return value if isinstance(value, str) and value.isprintable() else repr(value)


def _now() -> str:
    return datetime.now(UTC).isoformat()


def _lock_output(operation: int) -> None:
    """Workers share one pipe, which would mix their long writes."""
    with contextlib.suppress(OSError):  # not every kind of output can be locked
        fcntl.lockf(_STDERR, operation)


log = Log()
