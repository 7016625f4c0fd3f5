"""`relay requests`, `relay report` and /relay/requests, on both databases."""

import contextlib
import csv
import io
import itertools
import json
import signal
import subprocess
import time
import unicodedata
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from relay.accounting.record import Record, first_id_at
from relay.cli import app
from relay.cli.following import Follower
from relay.core.verdict import PASSED, Cut, Failure, Outcome, Rejection, Verdict, failed, truncated
from relay.ledger import queries, schema
from relay.ledger.database import Database, LedgerUnavailable
from relay.ledger.queries import Filters
from relay.ledger.store import Store
from relay.model.usage import Usage
from tests.kit import streams
from tests.kit.processes import QUICK, RELAY, Relay, clean_environment, cli, eventually, free_port

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC).timestamp()
DAY = 86400
STOP, CUT = Verdict(Outcome.COMPLETED, "stop"), truncated(Cut.EOF)
ERROR = failed(Failure.UPSTREAM_ERROR, 500, "It broke.")
HOSTILE = "=cmd|[bold red]x[/]\x1b]0;title\x07\x9b2J\u202e\nline"


def row(at, *attempts, model="m", client="app", verdict=None, is_open=False, **fields):
    """Each attempt is (upstream, verdict, cost). Those that got an answer used 100 and 10 tokens."""
    record = Record("chat", "sse", "/v1/chat/completions")
    record.started_at, record.id = at, first_id_at(at) + "0" * 10
    record.model, record.client, record.route = model, client, "*"
    for upstream, ending, cost in attempts:
        attempt = record.begin_attempt(upstream, model, "failover" if record.attempts else "first")
        attempt.verdict, attempt.cost, attempt.ended = ending, cost, attempt.started + 0.25
        if ending is not PASSED and ending.outcome is not Outcome.FAILED:
            record.usage = attempt.usage = Usage(100, 0, 10, estimated=not ending.answered)
    if not is_open:
        record.verdict, record.ended = verdict or attempts[-1][1], record.started + 0.5
    for name, value in fields.items():
        setattr(record, name, value)
    return record.to_row()


ROWS = {
    "plain": row(NOON, ("main", STOP, 1.0), trace_id="ab" * 16),
    "saved": row(NOON + 60, ("main", CUT, 0.25), ("backup", STOP, 2.0)),
    "cut": row(NOON + 120, ("main", CUT, 0.5), client="batch", transport="websocket"),
    "failed": row(NOON + 180, ("main", ERROR, None), dialect="messages"),
    "unpriced": row(NOON + DAY, ("local", STOP, None), model="llama", route="ll*"),
    "passed": row(NOON + DAY + 60, ("files", PASSED, None), model=None, transport="passthrough"),
    "rejected": row(NOON + DAY + 120, model="nope", verdict=Rejection(404, "model_not_found", "No.").verdict),
    "open": row(NOON + 2 * DAY, model="slow", is_open=True, upstream="main"),
}
NAMES = {each.id: name for name, each in ROWS.items()}
FILTERED = [
    ({}, "open rejected passed unpriced failed cut saved plain"),
    ({"troubled": "true"}, "rejected failed cut saved"),
    ({"outcome": "completed"}, "passed unpriced saved plain"),
    ({"outcome": "truncated"}, "cut"),
    ({"outcome": "open"}, "open"),
    ({"outcome": "open", "troubled": "true"}, ""),
    ({"reason": "adapter_eof"}, "cut"),
    ({"upstream": "main"}, "open failed cut saved plain"),
    ({"upstream": "MAIN"}, ""),
    ({"upstream": "%"}, ""),
    ({"upstream": "backup", "model": "m", "client": "app"}, "saved"),
    ({"model": "m"}, "failed cut saved plain"),
    ({"model": "llama"}, "unpriced"),
    ({"model": "nope"}, "rejected"),
    ({"model": "slow"}, "open"),
    ({"model": "' OR 1=1 --\0"}, ""),
    ({"client": "batch"}, "cut"),
    ({"route": "ll*"}, "unpriced"),
    ({"dialect": "messages"}, "failed"),
    ({"transport": "websocket"}, "cut"),
    ({"trace_id": "ab" * 16}, "plain"),
    ({"since": "2025-03-01T12:01:00Z", "until": "2025-03-01T13:03:00+01:00"}, "cut saved"),
    ({"since": "1h"}, ""),
]


class Ledger:
    def __init__(self, url):
        self.url, self.database = url, Database(url)
        self.database.migrate()
        self._store, self._batches = Store(self.database), itertools.count(1)

    def write(self, *rows):
        self._store.write(next(self._batches), rows)

    def run(self, *arguments, columns=""):
        result = CliRunner().invoke(app, [*arguments, "--ledger", self.url], env={"COLUMNS": str(columns)})
        assert result.exit_code == 0, result.output or result.exception
        return result.stdout

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--format", "json"))

    def csv(self, *arguments):
        return list(csv.DictReader(io.StringIO(self.run(*arguments, "--format", "csv"))))


@pytest.fixture
def empty(ledger_url):
    ledger = Ledger(ledger_url)
    with contextlib.closing(ledger.database):
        yield ledger


@pytest.fixture
def ledger(empty):
    empty.write(*ROWS.values())
    return empty


def names(rows):
    return " ".join(NAMES[each["id"]] for each in rows)


def cells(table):
    heading, *lines = (line.split() for line in table.partition("\n\n")[0].splitlines())
    return {line[0]: dict(zip(heading, line, strict=False)) for line in lines}


def test_the_command_filters(ledger):
    for filters, expected in FILTERED:
        options = [
            f"--{name.replace('_', '-')}" + f"={value}" * (name != "troubled") for name, value in filters.items()
        ]
        assert names(ledger.json("requests", *options)) == expected, filters
    assert names(ledger.json("requests", "--limit", "2")) == "open rejected"


def test_the_api_filters_and_pages(ledger, tmp_path, provider):
    with Relay(tmp_path, {"upstreams": {"a": provider.upstream()}, "ledger": ledger.url}) as relay:
        for filters, expected in FILTERED:
            ledger.write()  # a sign of life, or the open row would be taken for crashed
            pages = [relay.http.get("/relay/requests", params={**filters, "limit": 2}).json()]
            while before := pages[-1]["next_before"]:
                pages.append(relay.http.get("/relay/requests", params={**filters, "limit": 2, "before": before}).json())
            assert names(each for page in pages for each in page["data"]) == expected, filters
            assert len(pages) == max(1, (len(expected.split()) + 1) // 2)
        for query in ("limit=0", "limit=1001", "limit=x", "outcome=fine", "since=soon", "troubled=1", "modle=m"):
            response = relay.http.get(f"/relay/requests?{query}")
            assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_filter"), query
        assert relay.row(ROWS["saved"].id) == ledger.json("requests", ROWS["saved"].id)


def test_requests_as_a_table_and_as_csv(ledger):
    saved, unpriced = ROWS["saved"].id, ROWS["unpriced"].id
    piped = ledger.run("requests")
    assert len(piped.splitlines()) == 1 + len(ROWS)
    assert "main: adapter_eof > backup: stop" in next(line for line in piped.splitlines() if saved in line)
    assert (cells(piped)[saved]["COST"], cells(piped)[unpriced]["COST"]) == ("$2.25", "-")
    narrow = ledger.run("requests", columns=80)
    assert cells(narrow)[saved].items() >= {"DATE": "2025-03-01", "UPSTREAM": "backup", "OUTCOME": "completed"}.items()
    assert "\n    main: adapter_eof > backup: stop\n" in narrow
    listed = {each["id"]: each for each in ledger.csv("requests")}
    assert listed[saved].items() >= {"attempts": "2", "cost_usd": "2.25", "input_tokens": "100"}.items()
    assert listed[unpriced]["cost_usd"] == ""
    assert listed[ROWS["failed"].id]["error_message"] == "It broke."


def test_one_request_shows_its_attempts(ledger):
    saved = ROWS["saved"].id
    request, first, second = ledger.run("requests", saved).split("\n\n")
    assert request.startswith(f"Request {saved}: completed (stop)") and "$2.25" in request
    assert "to main" in first and "truncated (adapter_eof)" in first and "estimated" in first and "$0.25" in first
    assert "failover, to backup" in second
    attempts = [(each["id"], each["upstream"], each["cost_usd"]) for each in ledger.csv("requests", saved)]
    assert attempts == [(saved, "main", "0.25"), (saved, "backup", "2.0")]
    assert ledger.run("requests", ROWS["open"].id).startswith(f"Request {ROWS['open'].id}: open")


def test_the_report_blames_the_upstream_that_cut(ledger):
    groups = {each["upstream"]: each for each in ledger.json("report")}
    assert groups["main"] == {
        "upstream": "main",
        "requests": 3,
        "truncated": 1,
        "failed": 1,
        "attempts": 4,
        "cuts": 2,
        "errors": 1,
        "saved": 1,
        "input_tokens": 300,
        "cached_tokens": 0,
        "output_tokens": 30,
        "reasoning_tokens": 0,
        "unpriced": 0,
        "truncation_rate": 0.5,
        "client_truncation_rate": 0.333333,
        "cost_usd": 1.75,
        "wasted_usd": 0.75,
    }
    assert (groups["backup"]["saved"], groups["backup"]["wasted_usd"]) == (0, 0)
    assert (groups[None]["requests"], groups[None]["truncation_rate"]) == (1, None)
    table = cells(ledger.run("report"))
    assert table["main"].items() >= {"CUT%": "50.0%", "SAVED": "1", "TOKENS": "330", "WASTED": "$0.7500"}.items()
    assert table["TOTAL"].items() >= {"REQUESTS": "7", "CUT%": "28.6%", "COST": "$3.75+"}.items()
    exported = {each["upstream"]: each for each in ledger.csv("report")}
    assert exported["main"] == {name: str(value) for name, value in groups["main"].items()}


@pytest.mark.parametrize("upstream", ["local", "files"])
def test_an_unknown_cost_is_never_zero(ledger, upstream):
    for groups, unknown in ((ledger.json("report"), None), (ledger.csv("report"), "")):
        (group,) = (each for each in groups if each["upstream"] == upstream)
        assert group["cost_usd"] == group["wasted_usd"] == unknown
    assert cells(ledger.run("report"))[upstream]["COST"] == "-"


def test_the_report_groups_and_bounds(ledger):
    def requests(by, *period):
        return {each[by]: each["requests"] for each in ledger.json("report", "--by", by, *period)}

    assert requests("model") == {None: 2, "llama": 1, "m": 4}
    assert requests("client") == {"app": 6, "batch": 1}
    assert requests("day") == {"2025-03-01": 4, "2025-03-02": 3}
    assert requests("day", "--since", "2025-03-02") == {"2025-03-02": 3}
    assert requests("day", "--since", "2025-03-01T12:01", "--until", "2025-03-01T12:03") == {"2025-03-01": 2}


def test_a_crashed_request_is_reported_as_failed(ledger):
    with ledger.database.writing() as connection:
        connection.execute(sa.delete(schema.instances))
    Store(ledger.database).mark_crashed()
    (main,) = (each for each in ledger.json("report") if each["upstream"] == "main")
    assert (main["requests"], main["failed"], main["cost_usd"]) == (4, 2, 1.75)
    assert [each["reason"] for each in ledger.json("requests", "--model", "slow")] == ["relay_crashed"]


def test_an_empty_ledger_gives_empty_output(empty):
    for command in ("requests", "report"):
        assert empty.json(command) == empty.csv(command) == []
    assert cells(empty.run("requests")) == {}
    assert cells(empty.run("report"))["TOTAL"].items() >= {"REQUESTS": "0", "COST": "-"}.items()


def test_tables_fit_80_columns(ledger):
    for at, model in enumerate(("long-" * 50, "模型" * 60)):
        ledger.write(
            row(time.time() + at, ("u" * 64, CUT, 1234.5), ("v" * 64, STOP, 0.01), model=model, client="c" * 64)
        )
    commands = [("requests",), ("requests", "--since", "1h"), ("requests", ROWS["saved"].id)]
    for command in (*commands, *(("report", "--by", by) for by in ("upstream", "model", "client", "day"))):
        for line in ledger.run(*command, columns=80).splitlines():
            assert sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) <= 80, line
    assert "long-" * 50 in ledger.run("requests")


def test_foreign_text_stays_text(empty):
    verdict = Verdict(Outcome.FAILED, HOSTILE, 500, "@SUM(1)" + HOSTILE, provider_code="+1")
    written = row(NOON, ("main", verdict, None), model=HOSTILE, path="-2" + HOSTILE)
    empty.write(written)
    for command in (("requests",), ("requests", written.id), ("report", "--by", "model")):
        for form, columns in (("table", ""), ("table", 80), ("json", ""), ("csv", "")):
            assert empty.run(*command, "--format", form, columns=columns).replace("\n", "").isprintable()
        assert r"[bold red]x[/]\x1b]0;title\x07\x9b2J\u202e\nline" in empty.run(*command)
        (exported,) = empty.csv(*command)
        assert exported["model"].startswith("'=cmd")
        assert not any(cell.startswith(("=", "+", "-", "@")) for cell in exported.values())
    assert empty.json("requests")[0]["model"] == HOSTILE


def test_following_gives_each_request_once_in_any_order(empty):
    now, ok = time.time(), ("main", STOP, 1.0)
    old, recent, long, late, quick = (row(now - age, ok) for age in (7200, 3, 3600, 2, 1))
    empty.write(old, recent, row(now - 3600, is_open=True))
    follower = Follower(empty.database, Filters(outcome="completed"), 10)
    assert [each["id"] for each in follower.backlog] == [old.id, recent.id]
    for written, expected in (([], []), ([quick, row(now, ("main", CUT, 1.0))], [quick]), ([late, long], [long, late])):
        empty.write(*written)
        assert [each["id"] for each in follower.poll()] == [each.id for each in expected]
        assert follower.poll() == []


def test_following_loses_nothing_to_an_outage(empty, monkeypatch):
    def down(*_):
        raise LedgerUnavailable("down")

    empty.write(row(NOON, is_open=True))
    follower = Follower(empty.database, Filters(), 0)
    empty.write(finished := row(NOON, ("main", STOP, 1.0)))
    with monkeypatch.context() as patch, pytest.raises(LedgerUnavailable):
        patch.setattr(queries, "by_ids", down)
        follower.poll()
    assert [each["id"] for each in follower.poll()] == [finished.id]


@pytest.mark.parametrize("form", ["table", "json", "csv"])
def test_follow_prints_live_traffic_until_interrupted(ledger_url, tmp_path, faults, form):
    config = {"upstreams": {"faults": {"base_url": f"{faults.url}/v1"}}, "ledger": ledger_url}
    output = tmp_path / "output"

    def ask(model):
        return relay.http.stream("POST", streams.path("chat"), json=streams.request("chat", model))

    def finish(model):
        with ask(model) as response:
            response.read()
        return response.headers["x-relay-request-id"]

    with Relay(tmp_path, config | {"policy": {**QUICK, "idle_timeout": 120}}) as relay, output.open("w") as file:
        first = finish("healthy")
        command = [*RELAY, "requests", "--follow", "--format", form, "--config", relay.config_file]
        environment = clean_environment(PYTHONUNBUFFERED="")
        with subprocess.Popen(command, stdout=file, stderr=subprocess.PIPE, env=environment) as process:
            try:
                eventually(lambda: first in output.read_text(), 60)
                with ask("stall") as stalled:
                    slow, quick = stalled.headers["x-relay-request-id"], finish("eof")
                    eventually(lambda: quick in output.read_text())
                    assert slow not in output.read_text()
                eventually(lambda: slow in output.read_text())
                last = finish("healthy")
                eventually(lambda: last in output.read_text())
                process.send_signal(signal.SIGINT)
                assert b"Traceback" not in process.communicate(timeout=20)[1]
            finally:
                process.kill()
    lines = output.read_text().splitlines()
    printed = [json.loads(line)["id"] for line in lines] if form == "json" else [line[:24] for line in lines[1:]]
    assert printed == [first, quick, slow, last]


def test_the_ledger_is_found_without_the_providers_keys(tmp_path):
    file = tmp_path / "relay" / "ledger.db"
    with contextlib.closing((ledger := Ledger(f"sqlite:///{file}")).database):
        ledger.write(ROWS["plain"])
    upstreams = "upstreams:\n  main:\n    base_url: http://127.0.0.1/v1\n    api_key: ${NO_SUCH_KEY}\n"
    (tmp_path / "default.yaml").write_text(upstreams)
    (tmp_path / "named.yaml").write_text(upstreams + "ledger: sqlite:///${FILE}\n")
    for options, environment in (
        (["--config", tmp_path / "named.yaml"], {"FILE": str(file)}),
        (["--config", tmp_path / "default.yaml"], {"XDG_DATA_HOME": str(tmp_path)}),
        ([], {"XDG_DATA_HOME": str(tmp_path)}),
        (["--ledger", file], {}),
    ):
        assert ROWS["plain"].id in cli("requests", *options, **environment).stdout, options


@pytest.mark.parametrize("command", ["requests", "report"])
def test_a_missing_ledger_is_an_error_and_is_not_created(ledger_url, tmp_path, command):
    result = CliRunner().invoke(app, [command, "--ledger", ledger_url])
    assert (result.exit_code, result.stdout) == (1, "")
    assert "there is no ledger at" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_mistakes_get_a_message(tmp_path):
    with contextlib.closing((ledger := Ledger(f"sqlite:///{tmp_path}/ledger.db")).database):
        named = ["--ledger", ledger.url]
    (tmp_path / "notes").write_text("not a ledger " * 100)
    for arguments, message in (
        (["requests", "nope", *named], "no request"),
        (["requests", "id", "--follow", *named], "without filters"),
        (["requests", "--follow", "--outcome", "open", *named], "finished requests"),
        (["requests", "--outcome", "fine", *named], "must be one of"),
        (["report", "--since", "soon", *named], "write an age"),
        (["report", "--config", "relay.yaml", *named], "not both"),
        (["report", "--config", f"{tmp_path}/none.yaml"], "cannot be read"),
        (["report", "--ledger", f"{tmp_path}/notes"], "not a database"),
        (["report", "--ledger", "mysql://127.0.0.1/relay"], "write a path"),
        (["report", "--ledger", f"postgresql://relay:hunter2@127.0.0.1:{free_port()}/relay"], "connection"),
    ):
        result = CliRunner().invoke(app, arguments)
        assert isinstance(result.exception, SystemExit) and message in result.output, arguments
        assert "hunter2" not in result.output
