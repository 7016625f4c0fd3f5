"""Rows outlive a ledger file that is taken away, and a relay that stops while its ledger is down."""

import contextlib
import sqlite3
import time

import pytest

from relay.ledger import queries
from relay.ledger.filters import Filters
from relay.ledger.writer import Writer
from tests.kit.ledgers import NOON, STOP, Ledger, row
from tests.kit.processes import Relay, eventually
from tests.kit.streams import ask, frames

ROWS = [row(NOON + second, ("main", STOP, 1.0)) for second in range(4)]


def ids_in(file):
    with contextlib.closing(sqlite3.connect(f"file:{file}?mode=rw", uri=True)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        return [each for (each,) in connection.execute("SELECT id FROM requests ORDER BY id")]


def test_a_running_relay_makes_its_deleted_ledger_again(tmp_path, provider):
    with Relay(tmp_path, {"upstreams": {"a": provider.upstream()}}) as relay:
        script = provider.script(frames("chat"))
        ask(relay, "chat", script)
        relay.rows(at_least=1)
        for file in tmp_path.glob("ledger.db*"):
            file.unlink()
        assert relay.rows() == []
        later = ask(relay, "chat", script).headers["x-relay-request-id"]
        assert [each["id"] for each in relay.rows(at_least=1)] == ids_in(tmp_path / "ledger.db") == [later]
        assert len(eventually(lambda: relay.log("ledger_file_taken_away"))) == 1


@pytest.mark.parametrize("what", ["the file", "its folder"])
def test_a_moved_ledger_keeps_its_rows_and_later_ones_go_to_the_path(tmp_path, what):
    file = tmp_path / "books" / "ledger.db"
    with Ledger(f"sqlite:///{file}") as one, Ledger(f"sqlite:///{file}") as other:
        one.write(ROWS[0])
        other.write(ROWS[1])
        if what == "the file":
            moved = file.rename(tmp_path / "old.db")  # without its journal, which holds the rows
        else:
            moved = file.parent.rename(tmp_path / "old") / "ledger.db"
        one.write(ROWS[2])
        other.write(ROWS[3])
        assert len(queries.newest(one.database, Filters(), 9)) == 2
    assert (ids_in(moved), ids_in(file)) == ([ROWS[0].id, ROWS[1].id], [ROWS[2].id, ROWS[3].id])


def test_a_ledger_that_is_put_in_its_place_is_used_and_not_spoilt(tmp_path):
    with Ledger(f"sqlite:///{tmp_path}/backup.db") as backup:
        backup.write(ROWS[0])
    with Ledger(f"sqlite:///{tmp_path}/ledger.db") as ledger:
        ledger.write(ROWS[1])
        (tmp_path / "backup.db").replace(tmp_path / "ledger.db")
        ledger.write(ROWS[2])
    assert ids_in(tmp_path / "ledger.db") == [ROWS[0].id, ROWS[2].id]


def test_rows_are_written_again_if_the_file_goes_during_their_write(tmp_path, monkeypatch):
    file = tmp_path / "ledger.db"
    with Ledger(f"sqlite:///{file}") as ledger:
        writer, writing = Writer(ledger.database), ledger.database.writing

        @contextlib.contextmanager
        def deleted_meanwhile():
            monkeypatch.undo()
            with writing() as connection:
                yield connection
                file.unlink()

        monkeypatch.setattr(ledger.database, "writing", deleted_meanwhile)
        writer.add(ROWS)
        writer.start()
        writer.stop(20)
    assert ids_in(file) == [each.id for each in ROWS]


def test_rows_that_wait_at_a_stop_are_written_once_by_the_next_relay(ledger_url, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))

    def down(_):
        raise OSError

    with Ledger(ledger_url) as ledger:
        ledger.write(ROWS[0])  # as if a commit had gone through unheard
        stopped = Writer(ledger.database)
        monkeypatch.setattr(stopped._store, "write", down)
        stopped.add([*ROWS, row(time.time(), ("main", STOP, 1.0), model="é\n")])
        stopped.start()
        stopped.stop(0)
        (file,) = tmp_path.rglob("unwritten-*")
        assert (file.stat().st_mode & 0o777, +stopped.dropped) == (0o600, {})
        with file.open("a") as spoilt:
            spoilt.write("not a row\n")
        following = Writer(ledger.database)
        following.start()
        following.stop(20)
        (total,) = ledger.json("report")
        assert (total["requests"], total["cost_usd"], +following.dropped) == (5, 5.0, {"unwritable_row": 1})
        assert not file.exists()
