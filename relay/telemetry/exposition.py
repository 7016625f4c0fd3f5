"""The text of /metrics, made from the metrics of every worker."""

from collections.abc import Callable, Iterable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

# Counters and histograms add up over workers. A gauge that is not named here shows the highest worker's value.
_GAUGES: dict[str, Callable[[list[float]], float]] = {
    **dict.fromkeys(("relay_open_requests", "relay_open_websockets", "relay_held_bytes"), sum),
    **dict.fromkeys(("relay_tasks", "relay_ledger_queue_rows", "process_open_fds", "process_max_fds"), sum),
    **dict.fromkeys(("process_resident_memory_bytes", "process_virtual_memory_bytes"), sum),
    **dict.fromkeys(("relay_ledger_up", "process_start_time_seconds"), min),
}


class Merged(Collector):
    def __init__(self, of_each_worker: Iterable[list[Metric]]) -> None:
        self._by_name: dict[str, list[Metric]] = {}
        for metrics in of_each_worker:
            for metric in metrics:
                self._by_name.setdefault(metric.name, []).append(metric)

    def collect(self) -> Iterator[Metric]:
        for same in self._by_name.values():
            yield same[0] if len(same) == 1 else _merge(same)

    def text(self) -> bytes:
        return generate_latest(self)


def _merge(same: list[Metric]) -> Metric:
    merged = Metric(same[0].name, same[0].documentation, same[0].type)
    combine = _GAUGES.get(merged.name, max) if merged.type == "gauge" else sum
    values: dict[tuple[str, tuple[tuple[str, str], ...]], list[float]] = {}
    for metric in same:
        for sample in metric.samples:
            values.setdefault((sample.name, tuple(sample.labels.items())), []).append(sample.value)
    for (name, labels), each in values.items():
        merged.add_sample(name, dict(labels), combine(each))
    return merged
