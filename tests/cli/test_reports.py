"""`relay requests`, `relay report` and /relay/requests, on both databases."""

import contextlib
import json
import signal
import subprocess
import time
import unicodedata
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from typer.testing import CliRunner

from relay.cli import app
from relay.cli.following import Follower
from relay.core.rejection import Rejection
from relay.core.verdict import PASSED, Outcome, Verdict
from relay.ledger import queries
from relay.ledger.database import LedgerUnavailable
from relay.ledger.filters import Filters
from relay.ledger.store import Store
from tests.kit import streams
from tests.kit.ledgers import CUT, DAY, ERROR, NOON, OVERTAKEN, STOP, Ledger, cells, evidence, row
from tests.kit.processes import QUICK, RELAY, Relay, clean_environment, cli, eventually, free_port

HOSTILE = "=cmd|[bold red]x[/]\x1b]0;title\x07\x9b2J\u202e\nline"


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
    ({"lost": "adapter_eof"}, "cut saved"),
    ({"lost": "adapter_eof", "upstream": "backup"}, ""),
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


@pytest.fixture
def empty(ledger_url):
    with Ledger(ledger_url) as ledger:
        yield ledger


@pytest.fixture
def ledger(empty):
    empty.write(*ROWS.values())
    return empty


def names(rows):
    return " ".join(NAMES[each["id"]] for each in rows)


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
    assert (cells(piped)[saved]["COST"], cells(piped)[unpriced]["COST"]) == ("~$2.25", "-")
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
        "estimated": 2,
        "hedges": 0,
        "overtaken": 0,
        "translated": 0,
        "error_rate": 0.25,
        "client_error_rate": 0.333333,
        "truncation_rate": 0.5,
        "client_truncation_rate": 0.333333,
        "cost_usd": 1.75,
        "wasted_usd": 0.75,
    }
    assert (groups["backup"]["saved"], groups["backup"]["wasted_usd"]) == (0, 0)
    assert (groups[None]["requests"], groups[None]["truncation_rate"]) == (1, None)
    table = cells(ledger.run("report"))
    assert table["main"].items() >= {"CUT%": "50.0%", "SAVED": "1", "TOKENS": "~330", "WASTED": "~$0.7500"}.items()
    assert table["TOTAL"].items() >= {"REQUESTS": "7", "CUT%": "28.6%", "COST": "~$3.75+"}.items()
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


def test_the_report_takes_several_names_and_every_filter(ledger):
    def costs(by, *options):
        groups = ledger.json("report", "--by", by, *options)
        return {" ".join(str(each[name]) for name in by.split(",")): each["cost_usd"] for each in groups}

    assert costs("client,model") == {"app None": None, "app llama": None, "app m": 3.25, "batch m": 0.5}
    assert costs("day,client", "--model", "m") == {"2025-03-01 app": 3.25, "2025-03-01 batch": 0.5}
    assert costs("month,upstream", "--upstream", "backup") == {"2025-03 backup": 2.0}
    assert costs("upstream", "--troubled") == {"None": None, "backup": 2.0, "main": 0.75}
    assert costs("outcome", "--upstream", "main", "--dialect", "chat") == {"completed": 1.25, "truncated": 0.5}
    assert costs("client", "--since", "2025-03-01T12:00:00.5", "--until", "2025-03-01T12:02:00.5") == {
        "app": 2.25,
        "batch": 0.5,
    }
    assert ledger.csv("report", "--by", "client", "--by", "model") == ledger.csv("report", "--by", "client, model")
    for filters, expected in FILTERED:
        if not filters.keys() & {"upstream", "troubled"} and not {"open", "nope"} & {*filters.values()}:
            options = [f"--{name.replace('_', '-')}={value}" for name, value in filters.items()]
            counted = sum(each["requests"] for each in ledger.json("report", *options))
            assert counted == len(set(expected.split()) - {"open"}), filters


def test_days_are_those_of_the_time_zone_even_when_its_clocks_change(empty):
    times = ("03-09T04:59:59", "03-09T05:00:00", "03-10T03:59:59", "03-10T04:00:00", "04-01T03:00:00")
    empty.write(*(row(datetime.fromisoformat(f"2025-{at}Z").timestamp(), ("main", STOP, 1.0)) for at in times))
    empty.roll_up()

    def requests(by, *options):
        groups = empty.json("report", "--by", by, "--tz", "America/New_York", *options)
        return {each[by]: each["requests"] for each in groups}

    assert requests("day") == {"2025-03-08": 1, "2025-03-09": 2, "2025-03-10": 1, "2025-03-31": 1}
    assert requests("month") == {"2025-03": 5}
    assert requests("client", "--since", "2025-03-09", "--until", "2025-03-10") == {"app": 2}


def test_days_and_months_have_names(empty):
    today = datetime.combine(datetime.now(zone := ZoneInfo("Asia/Kathmandu")).date(), datetime.min.time(), zone)
    month = today.replace(day=1)
    starts = {"today": today, "yesterday": today - timedelta(1), "month": month}
    starts["last-month"] = (month - timedelta(1)).replace(day=1)
    times = {start.timestamp() + offset for start in starts.values() for offset in (-0.5, 0)}
    empty.write(*(row(at, ("main", STOP, 1.0)) for at in times))
    for word, start in starts.items():
        (found,) = empty.json("report", "--since", word, "--tz", "Asia/Kathmandu")
        assert found["requests"] == sum(at >= start.timestamp() for at in times), word


def test_budgets_are_shown_with_what_is_left(empty, tmp_path):
    now, config = time.time(), tmp_path / "relay.yaml"
    config.write_text(f"""
        ledger: {empty.url}
        upstreams: {{main: {{base_url: "http://127.0.0.1/v1", api_key: "${{NO_SUCH_KEY}}"}}}}
        clients:
          free: ${{NO_SUCH_KEY}}
          app: {{keys: ["${{NO_SUCH_KEY}}"], budget: {{usd: 10, per: day}}}}
          batch: {{keys: ["${{NO_SUCH_KEY}}"], budget: {{usd: 2, per: month}}}}
          idle: {{keys: ["${{NO_SUCH_KEY}}"], budget: {{usd: 5, per: day}}}}
        """)
    empty.write(
        row(now, ("main", CUT, 0.5), ("backup", STOP, 2.0)),
        row(now + 0.001, ("main", STOP, 3.0), client="batch"),
        row(now - DAY, ("main", STOP, 7.0)),
        row(now - 32 * DAY, ("main", STOP, 7.0), client="batch"),
    )
    lines = empty.json("report", "--budgets", "--config", config)
    assert [(each["client"], each["spent_usd"], each["left_usd"], each["estimated"]) for each in lines] == [
        ("batch", 3, 0, 0),
        ("app", 2.5, 7.5, 1),
        ("idle", 0, 5, 0),
    ]
    assert [each["left_usd"] for each in empty.csv("report", "--budgets", "--client", "app", "--config", config)] == [
        "7.5"
    ]
    table = cells(empty.run("report", "--config", config).split("\n\n")[2])
    assert table["app"].items() >= {"BUDGET": "$10.00", "PER": "day", "USED": "25.0%", "LEFT": "~$7.50"}.items()


def test_a_cost_says_what_it_estimates_and_what_it_leaves_out(empty):
    raced = row(NOON, ("local", OVERTAKEN, None), ("main", CUT, 0.5, {"kind": "hedge", "evidence": evidence()}))
    exact = row(NOON + 1, ("backup", STOP, 2.0, {"dialect": "messages"}), client="other")
    empty.write(raced, exact, unused := row(NOON + 2, ("main", ERROR, None)))
    for listed in (empty.json("requests"), empty.csv("requests")):
        marks = [(str(each["cost_estimated"]).lower(), int(each["unpriced"])) for each in listed]
        assert marks == [("false", 0), ("false", 0), ("true", 1)]
    assert [each["COST"] for each in cells(empty.run("requests")).values()] == ["-", "$2.00", "~$0.5000+"]
    request, first, second = empty.run("requests", raced.id).split("\n\n")
    assert "~$0.5000+, estimated, without 1 of unknown price" in request and "no price is known" in first
    assert "3 frames, 600 bytes" in second and "chat to messages" in empty.run("requests", exact.id)
    assert "no usage" in (shown := empty.run("requests", unused.id)) and "no price" not in shown
    report = empty.run("report", "--by", "client")
    assert cells(report)["app"].items() >= {"TOKENS": "~220", "COST": "~$0.5000+", "HEDGES": "1"}.items()
    assert cells(report)["other"].items() >= {"TOKENS": "110", "COST": "$2.00", "TRANSLATED": "1"}.items()
    assert "gave no count: 2." in report and "left out of the costs: 1." in report


def test_a_crashed_request_is_reported_as_failed(ledger):
    with ledger.database.writing() as connection:
        connection.run("DELETE FROM instances")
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


@pytest.mark.parametrize(
    ("ledger_url", "form"), [("sqlite", "table"), ("postgresql", "json"), ("sqlite", "csv")], indirect=["ledger_url"]
)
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
        environment = clean_environment(PYTHONUNBUFFERED="", COLUMNS="")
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
        (["report", "--by", "client,colour", *named], "one or more of"),
        (["report", "--tz", "../Mars", *named], "write a time zone"),
        (["report", "--cuts", "--by", "day", *named], "only one of"),
        (["report", "--budgets", *named], "needs --config"),
        (["report", "--config", "relay.yaml", *named], "not both"),
        (["report", "--config", f"{tmp_path}/none.yaml"], "cannot be read"),
        (["report", "--ledger", f"{tmp_path}/notes"], "not a database"),
        (["report", "--ledger", "mysql://127.0.0.1/relay"], "write a path"),
        (["report", "--ledger", f"postgresql://relay:hunter2@127.0.0.1:{free_port()}/relay"], "connection"),
    ):
        result = CliRunner().invoke(app, arguments)
        assert isinstance(result.exception, SystemExit) and message in result.output, arguments
        assert "hunter2" not in result.output
