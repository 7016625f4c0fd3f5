"""One line per event: readable on a terminal, JSON otherwise."""

import logging
import os
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import MutableMapping
from datetime import UTC, datetime
from typing import Any

import structlog

from relay.accounting.record import Row
from relay.core.verdict import ANSWERED
from relay.wire import jsonx

_MOST_WAITING = 50_000
_PERIOD = 0.05


class _Output:
    """Writes on a thread of its own, so that a full pipe stalls no stream. Past a bound the oldest lines go."""

    def __init__(self) -> None:
        self._lines: deque[bytes] = deque(maxlen=_MOST_WAITING)
        self._writing = threading.Lock()
        self.info = self.warning = self.error = self._lines.append

    def run(self) -> None:
        while True:
            time.sleep(_PERIOD)
            self.flush()

    def flush(self) -> None:
        if not self._writing.acquire(timeout=1):
            return
        try:
            lines = [self._lines.popleft() for _ in range(len(self._lines))]
            data = memoryview(b"\n".join([*lines, b""]))
            while data:
                data = data[os.write(2, data) :]
        except OSError:
            pass  # nobody reads the log, and traffic matters more
        finally:
            self._writing.release()


_output = _Output()
flush = _output.flush


class _FromLibraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        fields = _describe(error) if error else {}
        # Only the first line of the template: arguments and reprs could quote a header.
        structlog.get_logger().warning(str(record.msg).partition("\n")[0][:200], source=record.name, **fields)


def configure() -> None:
    console = structlog.dev.ConsoleRenderer(sort_keys=False, repr_native_str=False, pad_event_to=12)

    def readable(logger: Any, level: str, event: MutableMapping[str, Any]) -> bytes:
        shown = {key: _printable(value) for key, value in event.items() if value is not None}
        return console(logger, level, {**shown, "level": level, "timestamp": time.strftime("%H:%M:%S")}).encode()

    def as_json(_: Any, level: str, event: MutableMapping[str, Any]) -> bytes:
        event["level"], event["timestamp"] = level, datetime.now(UTC).isoformat()
        return jsonx.dumps(event)

    structlog.configure(
        processors=[readable if sys.stderr.isatty() else as_json],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda: _output,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_FromLibraries()], level=logging.ERROR, force=True)
    threading.Thread(target=_output.run, name="log", daemon=True).start()


def bug(request_id: str, error: Exception) -> None:
    structlog.get_logger().error("relay_error", id=request_id, **_describe(error))


def _describe(error: BaseException) -> dict[str, Any]:
    """Its type and where it was raised. An exception's text and locals could hold a key or a prompt."""
    places = traceback.extract_tb(error.__traceback__)[-8:]
    return {"exception": type(error).__name__, "at": [f"{each.filename}:{each.lineno}" for each in places]}


def request_fields(row: Row) -> dict[str, Any]:
    fields = {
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
    }
    if row.outcome not in ANSWERED:
        fields["error"] = row.error_message
    return fields


def _printable(value: Any) -> Any:
    return repr(value) if isinstance(value, str) and not value.isprintable() else value
