"""Times what an operator reads from a big ledger, and how long an open stream waits meanwhile.

python -m bench.speed.big_ledger [--ledger URL] [--rows N] [--days N] [--reuse]
"""

import argparse
import contextlib
import os
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

import httpx
import psutil

from relay.accounting.record import Record, Row, first_id_at
from relay.core.verdict import CANCELLED, Cut, Failure, Outcome, Verdict, failed, truncated
from relay.ledger import queries
from relay.ledger.database import Database
from relay.ledger.filters import Filters
from relay.ledger.store import Store
from relay.model.usage import Usage
from tests.kit.processes import Relay, cli, faults

BATCH = 2048
READER_KEY = "key-of-the-open-stream"
FRAME_SECONDS = 0.01
CUT_RATES = {"openai": 0.004, "azure": 0.02, "openrouter": 0.06, "anthropic": 0.005}
MODELS = {  # each with its dialect and its upstreams
    "gpt-5": ("responses", ("openai", "azure", "openrouter")),
    "gpt-5-mini": ("chat", ("openai", "azure", "openrouter")),
    "gpt-4.1": ("chat", ("azure", "openai", "openrouter")),
    "o4-mini": ("responses", ("openai", "azure")),
    "claude-sonnet-4-5": ("messages", ("anthropic", "openrouter")),
    "claude-haiku-4-5": ("messages", ("anthropic", "openrouter")),
}
CLIENTS = ("support-bot", "coding-agent", "search", "batch", "evals", "docs", "ci", "notebooks")
PAGES = (
    *("?span=1h", "?span=24h", "?span=7d", "?span=30d", "?span=30d&troubled=true", "?span=30d&upstream=openrouter"),
    *("?span=30d&client=ci&model=o4-mini", "?span=30d&client=none", "?span=30d&upstream=none", "?span=30d&lost=none"),
    *("?span=30d&outcome=rejected", "cuts?span=30d", "cuts?span=30d&upstream=openrouter", "request?id={provider_id}"),
    *("export?span=30d&table=client", "export?span=30d&table=reasons"),
)
FILTERS = (
    *("limit=100", "limit=1000", "troubled=true", "outcome=truncated", "outcome=open", "upstream=openrouter"),
    *("model=o4-mini&client=ci", "model=none", "client=none", "upstream=none", "trace_id=none", "outcome=rejected"),
    *("reason=relay_error", "reason=none", "route=none", "transport=none", "route=none&since=1h"),
)


def made_up_row(chance: random.Random, at: float) -> Row:
    model = chance.choice(list(MODELS))
    dialect, upstreams = MODELS[model]
    record = Record(dialect, "sse" if chance.random() < 0.8 else "json", f"/v1/{dialect}")
    record.started_at, record.id = at, f"{first_id_at(at)}{chance.getrandbits(40):010x}"
    record.client, record.model, record.route = chance.choice(CLIENTS), model, f"{model[:3]}*"
    record.trace_id = f"{chance.getrandbits(128):032x}" if chance.random() < 0.3 else None
    record.response_id = f"resp_{chance.getrandbits(192):048x}" if dialect == "responses" else None
    clock, prompt = record.started, chance.randrange(200, 20_000)
    for upstream in upstreams if chance.random() < 0.7 else reversed(upstreams):
        attempt = record.begin_attempt(upstream, model, "failover" if record.attempts else "first")
        attempt.verdict = verdict = made_up_verdict(chance, upstream)
        attempt.started, attempt.first_output = clock, clock + chance.uniform(0.2, 1)
        attempt.ended = clock = attempt.first_output + chance.expovariate(0.3)
        attempt.provider_request_id = f"req_{chance.getrandbits(128):032x}"
        if verdict.outcome is not Outcome.FAILED:
            attempt.usage = Usage(prompt, prompt // 2, chance.randrange(20, 900), estimated=not verdict.answered)
            attempt.cost = round((prompt * 0.7 + attempt.usage.output_tokens * 10) / 1e6, 12)
        if not verdict.answered:
            frames = chance.randrange(300)
            attempt.evidence = {"frames": frames, "bytes": 210 * frames, "last_event": None, "silence_ms": 9}
            attempt.evidence["headers"] = {"server": "edge"}
        if verdict.answered or verdict is CANCELLED or chance.random() < 0.2:
            break
    record.verdict, record.usage, record.http_status = verdict, attempt.usage, 200
    record.first_output, record.ended = attempt.first_output, clock
    return record.to_row()


def made_up_verdict(chance: random.Random, upstream: str) -> Verdict:
    if chance.random() < CUT_RATES[upstream]:
        return truncated(chance.choice(list(Cut)))
    if chance.random() < 0.01:
        return chance.choice((CANCELLED, failed(Failure.UPSTREAM_ERROR, 500, "The server had an error.")))
    return Verdict(Outcome.COMPLETED, "stop")


def fill(database: Database, rows: int, days: float) -> None:
    span = days * 86400 - 1800  # so that every row is still within so many days when it is read
    store, chance, start = Store(database), random.Random(1), time.time() - span
    for first in range(0, rows, BATCH):
        numbers = range(first, min(rows, first + BATCH))
        store.write([made_up_row(chance, start + span * number / rows) for number in numbers])
    while store.roll_up():
        pass


class OpenStream:
    """Reads a slow answer through the relay, and keeps the longest wait for a frame."""

    def __init__(self, url: str) -> None:
        self.longest_gap = 0.0
        self.flowing, self.stopping = threading.Event(), threading.Event()
        self.thread = threading.Thread(target=self._read, args=(f"{url}/v1/chat/completions",))

    def _read(self, url: str) -> None:
        model = f"healthy:words=100000,delay={FRAME_SECONDS}"
        request = {"model": model, "stream": True, "messages": [{"role": "user", "content": "hi"}]}
        headers = {"authorization": f"Bearer {READER_KEY}"}
        with httpx.stream("POST", url, json=request, headers=headers, timeout=60, trust_env=False) as response:
            last = time.perf_counter()
            for _ in response.raise_for_status().iter_raw():
                now = time.perf_counter()
                self.longest_gap, last = max(self.longest_gap, now - last), now
                self.flowing.set()
                if self.stopping.is_set():
                    return


@contextlib.contextmanager
def open_stream(url: str) -> Iterator[OpenStream]:
    stream = OpenStream(url)
    stream.thread.start()
    try:
        assert stream.flowing.wait(60), "the stream did not start"
        yield stream
        assert stream.thread.is_alive(), "the stream ended early, so its gaps say nothing"
    finally:
        stream.stopping.set()
        stream.thread.join()


def measure(relay: Relay, repeats: int, bytecode: str) -> None:
    def get(path: str) -> None:
        assert "cannot be read" not in relay.http.get(path).raise_for_status().text

    def command(*arguments: str) -> None:
        done = cli(*arguments, PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=bytecode)
        assert done.returncode == 0, done.stderr

    ledger, config = ("--ledger", relay.ledger), ("--config", str(relay.config_file))
    command("requests", *config)  # compiles the bytecode that an installation has
    cases: dict[str, Callable[[], None]] = {"nothing, for a second": partial(time.sleep, 1)}
    provider_id = relay.http.get("/relay/requests?limit=999").json()["data"][-1]["attempts"][0]["provider_request_id"]
    cases |= {f"/relay/{path}": partial(get, f"/relay/{path.format(provider_id=provider_id)}") for path in PAGES}
    for by in ("upstream", "client,model", "day,client"):
        cases[f"relay report --by {by}"] = partial(command, "report", "--by", by, *ledger)
    cases["relay report --since 24h --config"] = partial(command, "report", "--since", "24h", *config)
    cases["relay requests"] = partial(command, "requests", *ledger)
    cases |= {f"/relay/requests?{query}": partial(get, f"/relay/requests?{query}") for query in FILTERS}
    print(f"Milliseconds, over {repeats} runs. The stream has a frame every {FRAME_SECONDS * 1000:.0f} ms.")
    print(f"{'':44}{'median':>8}{'slowest':>9}{'CPU':>6}{'longest gap':>13}")
    with open_stream(relay.url) as stream:
        for name, case in cases.items():
            stream.longest_gap, cpu_before = 0, cpu_seconds(relay)
            times = [timed(case) * 1000 for _ in range(repeats)]
            cpu = (cpu_seconds(relay) - cpu_before) * 1000 / repeats
            time.sleep(3 * FRAME_SECONDS)  # a gap is known only when it ends
            gap = stream.longest_gap * 1000
            print(f"{name:44}{statistics.median(times):8.0f}{max(times):9.0f}{cpu:6.0f}{gap:13.0f}")
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")


def cpu_seconds(relay: Relay) -> float:
    """Of the relay and of finished commands, but not of PostgreSQL. A busy machine changes it less than the wait."""
    ours = os.times()
    return sum(psutil.Process(relay.process.pid).cpu_times()[:2]) + ours.children_user + ours.children_system


def timed(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ledger", metavar="URL", help="an empty ledger; by default a temporary SQLite file")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--days", type=float, default=7, help="how many days the rows are spread over")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--reuse", action="store_true", help="measure the rows that an earlier run left in --ledger")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        url = options.ledger or f"sqlite:///{folder}/ledger.db"
        with contextlib.closing(Database(url)) as database:
            database.migrate()
            if bool(queries.newest(database, Filters(), 1)) != options.reuse:
                parser.error("give an empty ledger, or --reuse with one that an earlier run filled")
            if not options.reuse:
                seconds = timed(partial(fill, database, options.rows, options.days))
                print(f"Wrote {options.rows:,} rows in {seconds:.0f} s.")
        with faults(folder) as provider:
            config = {"upstreams": {"faults": {"base_url": f"{provider.url}/v1"}}, "ledger": url}
            budget = {"usd": 1000, "per": "month"}
            config["clients"] = {name: {"keys": [f"key-of-the-{name}"], "budget": budget} for name in CLIENTS}
            config["clients"]["reader"] = READER_KEY
            with Relay(folder, config) as relay:
                measure(relay, options.repeats, f"{folder}/bytecode")


if __name__ == "__main__":
    main()
