"""Starts `relay serve` and `relay faults` as child processes on loopback."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

RELAY = [sys.executable, "-m", "relay"]
# Short waits, and none of the recovery that a test did not ask for.
QUICK = {"backoff": 0.01, "cooldown": 0, "retry_budget": None, "idle_timeout": 2, "terminal_grace": 0.3}
QUICK |= {"max_attempts": 4, "max_continuations": 0, "hedge_after": None}


def route(model, upstreams, **policy):
    return {"model": model, "targets": [{"upstream": name} for name in upstreams], "policy": policy}


def attempts(row, *fields):
    return [tuple(attempt[field] for field in fields) for attempt in row["attempts"]]


def sum_of(samples, name, **labels):
    """Of the series that have these labels."""
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


def free_port():
    """Below the ports that the kernel hands out, so that no other test's connection takes it before it is used."""
    while True:
        port = 10_000 + secrets.randbelow(22_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def eventually(look, seconds=20):
    """Returns the first true value of `look()`."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.03)
    return found


def clean_environment(**extra):
    kept = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # hundreds of processes would each compile the same modules
    return {**kept, **extra}


def cli(*arguments, **environment):
    command = [*RELAY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=clean_environment(**environment))


class Child:
    def __init__(self, arguments, folder, port=None, command=RELAY, **environment):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log_file = Path(folder, f"{self.port}.log")
        self.http = httpx.Client(base_url=self.url, timeout=30, trust_env=False, verify=False)  # no TLS, no roots
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, *map(str, arguments), "--port", str(self.port)],
                stdout=log,
                stderr=log,
                env=clean_environment(**environment),
            )

    def __enter__(self):
        try:
            eventually(self._is_listening, 60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _is_listening(self):
        assert self.process.poll() is None, self.log_file.read_text()
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


class Relay(Child):
    """`with Relay(folder, config) as relay:`. The ledger is a file in the folder unless the config names one."""

    def __init__(self, folder, config, *arguments, **options):
        self.config_file = Path(folder, f"relay-{time.monotonic_ns()}.yaml")
        self.ledger = config.get("ledger", f"sqlite:///{folder}/ledger.db")
        self.write_config(config)
        self.admin = {"authorization": f"Bearer {config['admin_key']}"} if config.get("admin_key") else {}
        super().__init__(["serve", "--config", self.config_file, *arguments], folder, **options)

    def write_config(self, config):
        self.config_file.write_text(yaml.safe_dump({"ledger": self.ledger, **config}, sort_keys=False))

    def row(self, request):
        """The finished row of a response, or of an id."""
        request_id = request if isinstance(request, str) else request.headers["x-relay-request-id"]

        def finished():
            row = self.http.get(f"/relay/requests/{request_id}", headers=self.admin).json()
            return row if row.get("outcome") else None

        return eventually(finished)

    def rows(self, at_least=0, **filters):
        """Every finished row in the ledger that matches, newest first."""

        def enough():
            rows, page = [], {"next_before": ""}
            while page["next_before"] is not None:
                query = {**filters, "limit": 1000, "before": page["next_before"]}
                page = self.http.get("/relay/requests", params=query, headers=self.admin).json()
                rows += [row for row in page["data"] if row["outcome"]]
            return [rows] if len(rows) >= at_least else None

        return eventually(enough)[0]

    def samples(self, name=""):
        lines = [line for line in self.http.get("/metrics").text.splitlines(keepends=True) if line.startswith(name)]
        return [sample for family in text_string_to_metric_families("".join(lines)) for sample in family.samples]

    def metric(self, name, **labels):
        return sum_of(self.samples(name), name, **labels)

    def log(self, event):
        lines = [json.loads(line) for line in self.log_file.read_text().split("\n")[:-1]]
        return [line for line in lines if line["event"] == event]


def faults(folder, seed=1):
    return Child(["faults", "--seed", seed], folder)
