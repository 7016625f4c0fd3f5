"""What all requests share: the settings in force, the pool, upstream health, the load and the books."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator

import anyio.to_thread
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from relay.accounting.prices import Prices
from relay.config import Config, ConfigError
from relay.core.masking import Masker
from relay.gateway.access import Access
from relay.gateway.admission import Admission
from relay.gateway.request_log import RequestLog
from relay.ledger import queries
from relay.ledger.database import Database, LedgerUnavailable
from relay.ledger.writer import Writer
from relay.telemetry.metrics import Metrics, family, gauge
from relay.upstream.health import TargetHealth
from relay.upstream.pool import Pool
from relay.upstream.routing import Routing, Upstream

_LOOKUP_PATIENCE = 1.0


class Gateway:
    def __init__(self, config: Config, host: str) -> None:
        self.access = Access(config, host)
        self.config = config
        self.pool = Pool()
        self.health = TargetHealth()
        self.admission = Admission(config.limits)
        self.database = Database(config.ledger)
        self.writer = Writer(self.database)
        self.metrics = Metrics(self._live_metrics)
        self.request_log = RequestLog(self.writer, self.metrics, Prices(config))
        self.apply(config)

    def apply(self, config: Config) -> None:
        """Requests that are open keep the route and policy they began with."""
        access = self.access.reloaded(config)
        if config.ledger != self.config.ledger:
            raise ConfigError("ledger: it cannot change while the relay runs. Restart instead")
        routing = Routing(config, self.pool)
        self.config, self.access, self.routing = config, access, routing
        self.masker = Masker(config.credentials)
        self.admission.limit_to(config.limits)
        self.request_log.prices = Prices(config)
        self.writer.retention_days = config.retention_days
        for route in routing.routes:
            for target in route.targets:
                self.metrics.start_at_zero(route.name, target.upstream.name)

    async def maker_of(self, response_id: str) -> Upstream | None:
        """The upstream that made a response. The ledger knows those from before a restart and from other replicas."""
        name = self.health.maker_of(response_id)
        if name is None and self.writer.is_up:
            with anyio.move_on_after(_LOOKUP_PATIENCE):
                try:
                    name = await anyio.to_thread.run_sync(
                        queries.maker_of, self.database, response_id, abandon_on_cancel=True
                    )
                except LedgerUnavailable:
                    return None
        return self.routing.upstreams.get(name or "")

    def _live_metrics(self) -> Iterator[Metric]:
        yield gauge("open_requests", "Requests and WebSocket turns in progress.", len(self.admission.open))
        yield gauge("open_websockets", "WebSocket connections.", self.admission.sockets)
        yield gauge(
            "held_bytes", "Request bodies, withheld frames and WebSocket context in memory.", self.admission.held
        )
        yield gauge("tasks", "Tasks on the event loop.", len(asyncio.all_tasks()))
        yield gauge("ledger_up", "Whether the last write to the ledger succeeded.", self.writer.is_up)
        yield gauge("ledger_queue_rows", "Rows waiting to be written.", self.writer.queued)
        drops = (((cause,), rows) for cause, rows in self.writer.dropped.items())
        yield family(CounterMetricFamily, "ledger_dropped_rows", "Rows that were not written.", ("cause",), drops)
        cooling: Counter[tuple[str]] = Counter()
        for target in self.health.describe(self.routing, time.monotonic()):
            cooling[target["upstream"],] += target["cooling_keys"] > 0
        yield family(
            GaugeMetricFamily, "cooling_targets", "Targets that are tried last.", ("upstream",), cooling.items()
        )
