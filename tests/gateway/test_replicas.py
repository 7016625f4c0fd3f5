"""A budget that two relays share through PostgreSQL."""

import asyncio
import contextlib
import time

import httpx
import psycopg
import pytest

from tests.gateway.test_access import bearer
from tests.gateway.test_quotas import FOUR_TOKENS
from tests.kit.processes import Relay, eventually
from tests.kit.streams import ask, frames, path, request

BUDGET, SPENT_FIRST = 200, 150  # dollars; an answer costs one


def settings(provider, ledger):
    return {
        "upstreams": {"a": provider.upstream()},
        "prices": {"m": {"input": 0, "output": 250_000}},
        "clients": {"team": {"keys": ["team"], "budget": {"usd": BUDGET, "per": "month"}}, "free": "free"},
        "ledger": ledger,
    }


@contextlib.contextmanager
def replicas(folder, config):
    first, second = Relay(folder, config), Relay(folder, config)  # they start side by side
    with first, second:
        yield first, second


async def crowd(relays, script, most_each):
    """100 callers, who stop when told that the budget is spent. Returns the answers that each relay gave."""
    answers = dict.fromkeys(relays, 0)

    async def caller(relay):
        async with httpx.AsyncClient(timeout=30, trust_env=False, verify=False) as http:
            for _ in range(most_each):
                headers = {**script.headers, **bearer("team")}
                response = await http.post(
                    relay.url + path("chat"), json=request("chat", max_tokens=4), headers=headers
                )
                if response.is_success:
                    answers[relay] += 1
                elif response.json()["error"]["code"] == "insufficient_quota":
                    return
                else:
                    assert response.status_code == 429, response.text
                    await asyncio.sleep(0.1)

    await asyncio.gather(*(caller(relays[number % len(relays)]) for number in range(100)))
    return [*answers.values()]


@pytest.mark.slow
def test_replicas_stop_at_the_budget_and_still_refuse_after_a_crash(tmp_path, provider, postgres):
    config = settings(provider, postgres.new_database())
    script = provider.script([0.05, *frames("chat", FOUR_TOKENS)])
    with replicas(tmp_path, config) as both:
        dear = provider.script(frames("chat", "word" + " word" * (4 * SPENT_FIRST - 1)))
        assert ask(both[0], "chat", dear, bearer("team")).is_success
        eventually(lambda: both[1].metric("relay_budget_spent_usd") == SPENT_FIRST)
        answers = asyncio.run(crowd(both, script, most_each=100))
        left = BUDGET - SPENT_FIRST
        assert max(answers) <= left <= sum(answers) == len(script.asked)  # none outspends what it knew to be left
        for relay in both:
            eventually(lambda relay=relay: relay.metric("relay_budget_spent_usd") == SPENT_FIRST + sum(answers))
        for relay in both:
            relay.process.kill()
    with replicas(tmp_path, config) as both:
        assert [ask(relay, "chat", script, bearer("team")).json()["error"]["code"] for relay in both] == [
            "insufficient_quota"
        ] * 2


@pytest.mark.parametrize("down_at_start", [True, False])
def test_while_the_ledger_is_down_only_budgets_are_closed(tmp_path, provider, postgres, down_at_start):
    ledger, script = postgres.new_database(), provider.script(frames("chat", FOUR_TOKENS))
    server, name = ledger.rsplit("/", 1)

    def set_up(up):
        with psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS {up}")
            admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])

    def refused():
        time.sleep(0.1)
        return ask(relay, "chat", script, bearer("team")).status_code == 503

    set_up(not down_at_start)
    with Relay(tmp_path, settings(provider, ledger)) as relay:
        assert refused() == down_at_start
        set_up(False)
        eventually(refused)
        assert ask(relay, "chat", script, bearer("team")).json()["error"]["code"] == "budget_unknown"
        assert ask(relay, "chat", script, bearer("free")).is_success
        set_up(True)
        eventually(lambda: not refused())
        assert relay.metric("relay_budget_spent_usd") == len(script.asked) - 1
