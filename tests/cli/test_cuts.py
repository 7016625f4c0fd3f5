"""`relay report --cuts`, and the search for patterns behind it."""

import random

import pytest

from relay.accounting import patterns
from relay.core.verdict import Cut, truncated
from tests.kit.ledgers import CUT, ERROR, NOON, RESET, STOP, Ledger, evidence, row

SHAPES = {
    "exponential": lambda chance: chance.expovariate(0.2),
    "uniform": lambda chance: chance.uniform(1, 8),
    "long tail": lambda chance: chance.lognormvariate(1.5, 0.8),
    "bell": lambda chance: abs(chance.gauss(10, 1.5)),
    "short": lambda chance: chance.uniform(0, 0.3),
}


def cut(chance, seconds, **planted):
    frames = int(seconds * chance.uniform(15, 35))
    usual = {"duration_ms": round(seconds * 1000), "silence_ms": round(chance.expovariate(0.01))}
    return usual | {"frames": frames, "bytes": frames * 212} | planted


@pytest.mark.parametrize("shape", SHAPES)
def test_chance_makes_no_pattern(shape):
    for seed in range(120):
        chance = random.Random(seed)
        cuts = [cut(chance, SHAPES[shape](chance)) for _ in range((1, 3, 8, 20, 60, 400)[seed % 6])]
        assert patterns.among(cuts) == [], seed


@pytest.mark.parametrize(("measure", "value"), [("duration_ms", 3000), ("silence_ms", 60_000), ("bytes", 65_536)])
def test_a_planted_limit_is_found_among_random_cuts(measure, value):
    for seed in range(40):
        chance = random.Random(seed)
        cuts = [cut(chance, chance.expovariate(0.2)) for _ in range(70)]
        cuts += [cut(chance, chance.expovariate(0.2), **{measure: value + chance.randrange(40)}) for _ in range(30)]
        (found,) = patterns.among(cuts)
        assert (found["measure"], found["value"]) == (measure, pytest.approx(value, rel=0.02)), seed
        assert 30 <= found["cuts"] <= 37


def test_the_ticket_has_the_rate_the_reasons_the_ids_and_the_timeout(ledger_url):
    chance = random.Random(1)

    def lost(number, upstream, verdict, seconds):
        proof = evidence(chance.randrange(400), chance.randrange(90_000), server="edge\x1b[2J")
        facts = {"seconds": seconds, "provider_request_id": f"req_{number}", "evidence": proof}
        return row(NOON + number, (upstream, verdict, 0.1, facts), ("backup", STOP, 1.0), client="secret-team")

    with Ledger(ledger_url) as ledger:
        assert ledger.run("report", "--cuts") == "No answer was cut in this period.\n"
        ledger.write(
            *(lost(number, "main", RESET, 3 + chance.uniform(0, 0.03)) for number in range(20)),
            *(lost(number, "main", CUT, chance.uniform(5, 60)) for number in range(20, 50)),
            *(lost(number, "other", truncated(Cut.STALL), 300) for number in range(50, 70)),
            *(row(NOON + number, ("main", STOP, 1.0)) for number in range(70, 219)),
            row(NOON + 219, ("main", ERROR, None)),
        )
        text = ledger.run("report", "--cuts", "--upstream", "main", "--until", "2025-03-02")
        assert "From 2025-03-01T12:00:00Z to 2025-03-02T00:00:00Z,\n50 of 200 requests to main (25.0%)" in text
        assert "- 30: the response body ended with no final event (adapter_eof)\n- 20: the connection broke" in text
        assert "20 of 50 cuts came about 3.0 s after the request was sent" in text
        assert "- req_49: 2025-03-01T12:00:49.000Z, m, adapter_eof" in text and r"server=edge\x1b[2J" in text
        assert "other" not in text and "secret-team" not in text
        main, other = ledger.json("report", "--cuts")
        assert (len(main["patterns"]), other["cuts"], other["patterns"]) == (1, 20, [])
        assert "Our own timeout ended the stalls" in ledger.run("report", "--cuts", "--upstream", "other")
        (later,) = ledger.json("report", "--cuts", "--upstream", "main", "--since", "2025-03-01T12:00:20")
        assert (later["reasons"], later["patterns"]) == ({"adapter_eof": 30}, [])
        assert ledger.csv("report", "--cuts", "--lost", "upstream_reset")[0]["provider_request_id"] == "req_19"
