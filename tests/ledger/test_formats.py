"""Every format opens whole. format_0001 has dumps of ledgers that its release wrote, and what it read from them."""

import contextlib
import json
import sqlite3
import time
from pathlib import Path

import psycopg
import pytest
from typer.testing import CliRunner

from relay.cli import app
from relay.ledger.database import Database, LedgerError
from tests.kit.ledgers import CUT, STOP, Ledger, row
from tests.kit.processes import Relay, cli, eventually
from tests.kit.streams import ask, frames

FIRST_FORMAT = Path(__file__).with_name("format_0001")


def connect(url):
    if url.startswith("sqlite"):
        return contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None))
    return psycopg.connect(url, autocommit=True)


def restore(url):
    """Returns what the release that wrote it printed for `relay requests` and `relay report`."""
    name = url.partition(":")[0]
    with connect(url) as connection:
        getattr(connection, "executescript", connection.execute)((FIRST_FORMAT / f"{name}.sql").read_text("utf-8"))
    return json.loads((FIRST_FORMAT / f"{name}.json").read_text("utf-8"))


def test_a_ledger_of_the_first_format_opens_whole(ledger_url):
    then = restore(ledger_url)
    upgrading = CliRunner().invoke(app, ["requests", "--ledger", ledger_url, "--format", "json"])
    assert "from format 0001 to 0002" in upgrading.stderr
    assert len(then["requests"]) == 7
    for old, new in zip(then["requests"], json.loads(upgrading.stdout), strict=True):
        attempts = [attempt | {"dialect": None, "evidence": None} for attempt in old["attempts"]]
        assert new.items() >= (old | {"attempts": attempts}).items()
    with Ledger(ledger_url) as ledger:
        for _ in ("from the totals", "from the rollups"):
            report = ledger.json("report")
            for old, new in zip(then["report"], report, strict=True):
                assert new.items() >= old.items()
            assert {each["upstream"]: each["estimated"] for each in report} == {None: 0, "backup": 0, "main": 2}
            ledger.roll_up()
        for provider_id in ("req_whole", "req_lost", "req_saved", "req_cut", "req_refused", "req_open"):
            (expected,) = (each["id"] for each in then["requests"] if provider_id in json.dumps(each))
            assert ledger.json("requests", provider_id)["id"] == expected
        (cuts,) = ledger.json("report", "--cuts")
        assert [each["provider_request_id"] for each in cuts["examples"]] == ["req_cut", "req_lost"]
        assert "req_cut" in ledger.run("report", "--cuts")
        ledger.write(row(time.time(), ("main", CUT, 1.0), ("backup", STOP, 1.0)))
        assert sum(each["requests"] for each in ledger.json("report")) == 8


def test_an_upgraded_ledger_has_the_tables_of_a_new_one(ledger_url, tmp_path, request):
    def shape(url):
        with Ledger(url), connect(url) as connection:
            return [sorted(connection.execute(query).fetchall(), key=str) for query in queries]

    if ledger_url.startswith("sqlite"):
        other = f"sqlite:///{tmp_path}/new.db"
        queries = [
            """SELECT m.name, c.name, replace(c.type, ' PRECISION', ''), c."notnull", c.pk
            FROM sqlite_master m, pragma_table_info(m.name) c""",
            "SELECT m.name, c.seqno, c.name FROM sqlite_master m, pragma_index_info(m.name) c",
        ]
    else:
        other = request.getfixturevalue("postgres").new_database()
        queries = [
            """SELECT table_name, column_name, data_type, is_nullable FROM information_schema.columns
            WHERE table_schema = 'public'""",
            "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'",
        ]
    restore(ledger_url)
    assert shape(ledger_url) == shape(other)


def test_replicas_that_start_together_upgrade_once(tmp_path, provider, ledger_url):
    restore(ledger_url)
    config = {"upstreams": {"a": provider.upstream()}, "ledger": ledger_url}
    replicas = [Relay(tmp_path, config) for _ in range(3)]
    with contextlib.ExitStack() as stack:
        for replica in replicas:
            stack.push(replica)
        for replica in replicas:
            ask(replica.__enter__(), "chat", provider.script(frames("chat")))
        eventually(lambda: replicas[0].metric("relay_ledger_up"))
        assert len(replicas[0].rows(at_least=10)) == 10


@pytest.mark.parametrize(("table", "message"), [("requests", "not a ledger"), ("losses", "called losses")])
def test_another_programs_tables_are_left_alone(ledger_url, table, message):
    with connect(ledger_url) as connection:
        connection.execute(f"CREATE TABLE {table} (theirs TEXT)")
    with contextlib.closing(Database(ledger_url)) as database:
        with pytest.raises(LedgerError, match=message):
            database.migrate()
        assert database.format() is None


def test_a_ledger_from_a_newer_release_is_left_alone(ledger_url):
    with Ledger(ledger_url) as ledger:
        with connect(ledger_url) as connection:
            connection.execute("UPDATE relay_version SET version_num = '9999'")
        with pytest.raises(LedgerError, match="newer relay"):
            ledger.database.migrate()


def test_a_file_that_is_no_ledger_stops_the_start(tmp_path):
    (tmp_path / "notes.txt").write_text("my notes " * 99)
    (tmp_path / "relay.yaml").write_text(
        f"upstreams: {{a: {{base_url: 'http://127.0.0.1:1'}}}}\nledger: sqlite:///{tmp_path}/notes.txt"
    )
    result = cli("serve", "--config", tmp_path / "relay.yaml", "--port", 0)
    assert result.returncode == 1 and "not a database" in result.stderr and "Traceback" not in result.stderr
    assert (tmp_path / "notes.txt").read_text() == "my notes " * 99


@pytest.mark.parametrize("password", ["plain", "a@b", "a/b?c#d", "100%", "a%40b"])
def test_a_password_is_never_taken_for_the_host(password):
    assert Database(f"postgres://relay:{password}@db:5432/books?sslmode=require").name == "postgresql://db/books"
