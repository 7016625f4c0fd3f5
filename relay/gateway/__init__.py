"""What all requests share: the settings in force, the pool, upstream health, admission and the request log."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from relay.accounting.prices import Prices
from relay.accounting.record import Record, Row
from relay.config import Config, ConfigError
from relay.core.masking import Masker
from relay.core.rejection import Crowded
from relay.evidence.capture import CaptureFolder
from relay.gateway.access import Access
from relay.gateway.heavy_work import HeavyWork
from relay.gateway.quotas import Quotas
from relay.gateway.request_log import RequestLog
from relay.gateway.responses import StoredResponses
from relay.gateway.timers import Timers
from relay.gateway.workers import Workers
from relay.ledger.database import Database
from relay.ledger.spending import Spending
from relay.ledger.writer import Writer
from relay.telemetry import tracing
from relay.telemetry.exposition import Merged
from relay.telemetry.metrics import Metrics, family, gauge
from relay.upstream.health import TargetHealth
from relay.upstream.pool import Pool
from relay.upstream.routing import Routing, Target
from relay.wire.jsonx import Json


class Gateway:
    def __init__(self, config: Config, host: str, workers: Workers | None = None) -> None:
        self.access = Access(config, host)
        self.config = config
        self.pool = Pool()
        self.timers = Timers()
        self.health = TargetHealth()
        self.workers = workers or Workers()
        self.admission = self.workers.admission(config.limits)
        self.heavy = HeavyWork()
        self.database = Database(config.ledger)
        self.writer = Writer(self.database)
        self.metrics = Metrics(self._live_metrics)
        self.quotas = Quotas(Spending(self.database, self.writer), self.workers.counters())
        self.stored_responses = StoredResponses(self.database, self.writer, self.workers)
        self.spans = tracing.from_environment()
        self.request_log = RequestLog(self.writer, self.metrics, Prices(config), self.quotas, self.spans)
        self.workers.answers |= {
            "metrics": self._own_metrics,
            "caught_up": lambda: None,
            "row": self.request_log.unwritten,
            "targets": lambda: self.health.describe(self.routing, time.monotonic()),
        }
        self.apply(config)

    def apply(self, config: Config) -> None:
        """Requests that are open keep the route and policy they began with."""
        access = self.access.reloaded(config)
        if config.ledger != self.config.ledger:
            raise ConfigError("ledger: it cannot change while the relay runs. Restart instead")
        routing = Routing(config, self.pool)
        self.config, self.access, self.routing = config, access, routing
        self.masker = Masker(config.credentials)
        self.captures = CaptureFolder(config.captures) if config.captures else None
        self.admission.limit_to(config.limits)
        self.request_log.prices = Prices(config)
        self.quotas.apply(config, self.request_log.prices)
        self.writer.retention_days = config.retention_days
        for route in routing.routes:
            for target in route.targets:
                self.metrics.start_at_zero(route.name, target.upstream.name)

    async def admit_client(self, record: Record, model: str | None, targets: Sequence[Target], **cost: Any) -> None:
        """`Quotas.admit`. A worker counts a request out just after its last byte, and the client's next request can
        reach another worker before that. So the workers get a turn before such a refusal stands.
        """
        try:
            self.quotas.admit(record, model, targets, **cost)
        except Crowded:
            await self.workers.first("caught_up")
            self.quotas.admit(record, model, targets, **cost)

    async def metrics_text(self) -> bytes:
        return Merged(await self.workers.ask("metrics")).text()

    async def unwritten_row(self, request_id: str) -> Row | None:
        row: Row | None = await self.workers.first("row", request_id)
        return row

    async def describe_targets(self) -> list[Json]:
        """Each target's health, as seen by the worker that finds it worst."""
        views: dict[tuple[str, str | None], list[Json]] = {}
        for targets in await self.workers.ask("targets"):
            for target in targets:
                views.setdefault((target["upstream"], target["model"]), []).append(target)
        return [max(each, key=_trouble) for each in views.values()]

    def _own_metrics(self) -> list[Metric]:
        self.request_log.flush()
        return list(self.metrics.collect())

    def _live_metrics(self) -> Iterator[Metric]:
        yield gauge("open_requests", "Requests and WebSocket turns in progress.", len(self.admission.open))
        yield gauge("open_websockets", "WebSocket connections.", self.admission.sockets)
        yield gauge("held_bytes", "Bodies, answers and socket messages that wait in memory.", self.admission.held)
        yield gauge("tasks", "Tasks on the event loop.", len(asyncio.all_tasks()))
        yield gauge("ledger_up", "Whether the last write to the ledger succeeded.", self.writer.is_up)
        yield gauge("ledger_queue_rows", "Rows waiting to be written.", self.writer.queued)
        drops = (((cause,), rows) for cause, rows in self.writer.dropped.items())
        yield family(CounterMetricFamily, "ledger_dropped_rows", "Rows that were not written.", ("cause",), drops)
        yield from self.quotas.metrics()
        cooling: Counter[tuple[str]] = Counter()
        for target in self.health.describe(self.routing, time.monotonic()):
            cooling[target["upstream"],] += target["cooling_keys"] > 0
        yield family(
            GaugeMetricFamily, "cooling_targets", "Targets that are tried last.", ("upstream",), cooling.items()
        )


def _trouble(target: Json) -> tuple[float, ...]:
    unwell = target["state"] != "healthy"
    return target["cooling_seconds"], unwell, target["faults_in_a_row"], target["retry_budget_spent"]
