"""A report equals the plain sum of its rows, for any period, however the totals were rolled up."""

import random
import time
from collections import Counter

import pytest

from relay.ledger import reports
from relay.ledger.filters import Filters
from tests.kit.ledgers import CUT, DAY, ERROR, NOON, OVERTAKEN, STOP, Ledger, row

HEDGE = {"kind": "hedge"}


def test_any_period_is_exact_before_and_after_rollups_late_rows_and_purges(ledger_url):
    chance = random.Random(1)

    def some_rows(count):
        times = (NOON + chance.uniform(0, chance.choice((600, 2 * DAY))) for _ in range(count))
        return [row(at, ("main", STOP, float(chance.randrange(99))), client=chance.choice("ab")) for at in times]

    def check(rows):
        for _ in range(25):
            since, until = sorted(NOON - 99 + chance.uniform(0, chance.choice((800, 2.1 * DAY))) for _ in "ab")
            expected = Counter()
            for each in rows:
                if since <= int(each.id[:14], 16) / 1e6 < until:
                    expected[each.client] += each.cost_usd
            period = Filters(since=since, until=until)
            found = reports.report(ledger.database, ["client"], period)
            assert {each["client"]: each["cost_usd"] for each in found} == expected
            groupings = [[reports.STEP, "upstream"], ["model"], ["client", "model"]]
            for lines in reports.several(ledger.database, groupings, period, chance.choice((1, 15, 720))):
                assert sum(each["cost_usd"] for each in lines) == expected.total()
        assert reports.report(ledger.database, ["model"], Filters())[0]["requests"] == len(rows)

    with Ledger(ledger_url) as ledger:
        rows = []
        for count in (600, 5):
            ledger.write(*(more := some_rows(count)))
            check(rows := rows + more)
            ledger.store.roll_up()
            check(rows)
            ledger.roll_up()
            check(rows)
        with ledger.database.reading() as connection:
            assert connection.value("SELECT SUM(requests) FROM rollups WHERE span = 240 AND kept = ?", "client") == 605
        ledger.store.purge(NOON + 7 * 60)
        check([each for each in rows if each.started_ms >= (NOON + 7 * 60) * 1000])


@pytest.mark.parametrize(
    ("attempts", "saved", "wasted"),
    [
        ([("a", STOP, 1.0), ("b", OVERTAKEN, 0.5, HEDGE)], {}, {"b": 0.5}),
        ([("a", OVERTAKEN, 0.5), ("b", STOP, 1.0, HEDGE)], {}, {"a": 0.5}),
        ([("a", STOP, 1.0), ("b", ERROR, None, HEDGE)], {}, {}),
        ([("a", CUT, 0.25), ("b", STOP, 1.0, HEDGE)], {"a": 1}, {"a": 0.25}),
        ([("a", OVERTAKEN, 0.5), ("b", CUT, 0.25, HEDGE), ("c", STOP, 1.0)], {"b": 1}, {"a": 0.5, "b": 0.25}),
    ],
)
def test_a_race_saves_a_request_only_from_a_cut_or_error_and_its_loser_is_waste(tmp_path, attempts, saved, wasted):
    with Ledger(f"sqlite:///{tmp_path}/ledger.db") as ledger:
        ledger.write(row(time.time(), *attempts, verdict=STOP))
        report = ledger.json("report")

    def nonzero(name):
        return {each["upstream"]: each[name] for each in report if each[name]}

    assert (nonzero("saved"), nonzero("wasted_usd"), nonzero("hedges")) == (saved, wasted, {"b": 1})
    assert nonzero("overtaken") == {each[0]: 1 for each in attempts if each[1] is OVERTAKEN}
