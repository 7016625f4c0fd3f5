"""Turns each finished record into its row, its metrics and its log line."""

import asyncio
import time
from typing import TYPE_CHECKING

from relay.accounting.prices import Prices
from relay.accounting.record import Record, Row
from relay.core.verdict import Outcome, Verdict
from relay.gateway.quotas import Quotas
from relay.ledger.writer import Writer
from relay.telemetry.logs import log
from relay.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from relay.telemetry.spans import Spans

_PERIOD = 0.05
_OPEN_ROW_AFTER = 0.25  # most requests end sooner, and are written once
_REFUSALS_AT_ONCE = 1000
_REFUSALS_PER_SECOND = 1


class RequestLog:
    """The work is done a moment later and in batches, which keeps it out of each request's latency."""

    def __init__(self, writer: Writer, metrics: Metrics, prices: Prices, quotas: Quotas, spans: Spans | None) -> None:
        self._writer = writer
        self._metrics = metrics
        self.prices = prices
        self._quotas = quotas
        self._spans = spans
        self._young: dict[str, Record] = {}  # open, and not yet in the ledger
        self._finished: list[Record] = []
        self._timer: asyncio.TimerHandle | None = None
        self._refusals_left = float(_REFUSALS_AT_ONCE)
        self._flushed_at = time.monotonic()

    def open(self, record: Record) -> None:
        self._young[record.id] = record
        self.prices.prepare()
        self._schedule()

    def close(self, record: Record, verdict: Verdict) -> None:
        """The first verdict stands."""
        if record.verdict is not None:
            return
        record.verdict, record.ended = verdict, time.monotonic()
        if self._quotas.release(record):
            self._quotas.charge(record, self._price)
        self._young.pop(record.id, None)
        self._finished.append(record)
        self._schedule()

    def flush(self) -> None:
        now = time.monotonic()
        earned = (now - self._flushed_at) * _REFUSALS_PER_SECOND
        self._refusals_left, self._flushed_at = min(_REFUSALS_AT_ONCE, self._refusals_left + earned), now
        finished, self._finished = self._finished, []
        rows = [row for record in finished if (row := self._settle(record))]
        log.requests(rows)
        aged = [record for record in self._young.values() if now - record.started > _OPEN_ROW_AFTER]
        for record in aged:
            del self._young[record.id]
            record.has_open_row = True
            rows.append(record.to_row())
        self._writer.add(rows)

    def unwritten(self, request_id: str) -> Row | None:
        self.flush()
        record = self._young.get(request_id)
        return record.to_row() if record else self._writer.unwritten(request_id)

    def _price(self, record: Record) -> None:
        for attempt in record.attempts:
            if attempt.cost is None:
                attempt.cost = self.prices.cost(attempt, record.started_at)

    def _settle(self, record: Record) -> Row | None:
        self._quotas.charge(record, self._price)
        if self._spans:
            self._spans.add(record)
        row = record.to_row()
        self._metrics.observe(record, row)
        if row.outcome == Outcome.REJECTED and not record.has_open_row:
            if self._refusals_left < 1:  # a flood of refusals must not fill the disk
                self._writer.dropped["refusal_flood"] += 1
                return None
            self._refusals_left -= 1
        return row

    def _schedule(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_PERIOD, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self.flush()
        if self._young:
            self._schedule()
