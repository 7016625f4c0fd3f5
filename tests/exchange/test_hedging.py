"""A silent target is raced, and exactly one attempt wins."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.kit.processes import QUICK, attempts, eventually, route
from tests.kit.provider import Reply, http_error, json_reply
from tests.kit.streams import ARGUMENTS, TEXT, WITH_TOOLS, Read, ask, frames, path, request, until, whole

GOOD = frames("chat")
SILENT = Reply(GOOD[:1], "hang")
each_dialect = pytest.mark.parametrize("dialect", WITH_TOOLS)


@pytest.fixture(scope="module")
def relay(start_shared, provider):
    upstreams = {name: provider.upstream(name) for name in "ab"} | {"m": provider.upstream("m", speaks=["messages"])}
    routes = [
        route("alone", "a"),
        route("across", "am"),
        route("cooling-*", "ab", cooldown=60),
        route("never", "ab", hedge_after=None),
        route("auto", "ab", hedge_after="auto"),
        route("frugal", "ab", retry_budget=0.1),
        route("*", "ab"),
    ]
    policy = {**QUICK, "idle_timeout": 20, "hedge_after": 0.15}
    prices = {"*": {"input": 1, "output": 1}}
    return start_shared({"upstreams": upstreams, "routes": routes, "policy": policy, "prices": prices})


def by_upstream(provider, **replies):
    return provider.script(lambda asked: replies[asked.upstream])


def slow(stream):
    return [stream[0], 0.45, *stream[1:]]


@each_dialect
def test_the_backup_overtakes_and_the_loser_is_closed_and_billed(relay, provider, dialect):
    winning = frames(dialect)
    script = by_upstream(provider, a=Reply(frames(dialect)[:1], "hang"), b=winning)
    response = ask(relay, dialect, script, stream_options={"include_usage": True})
    row = relay.row(response)
    assert response.content == b"".join(winning) and script.asked[0].closed.wait(10)
    assert attempts(row, "kind", "outcome", "status") == [("first", "cancelled", 499), ("hedge", "completed", 200)]
    lost, won = row["attempts"]
    assert (lost["reason"], row["upstream"], row["usage"]) == ("overtaken", "b", won["usage"])
    assert lost["cost_usd"] > 0 and row["cost_usd"] == pytest.approx(lost["cost_usd"] + won["cost_usd"])


@pytest.mark.parametrize("hedge", [SILENT, http_error(400), GOOD[:1]], ids=["silent", "refused", "cut"])
def test_the_first_can_still_win_and_the_row_is_the_winners(relay, provider, hedge):
    raced = threading.Event()
    script = provider.script([GOOD[0], raced, 0.1, *GOOD[1:]], lambda _: raced.set() or hedge)
    response = ask(relay, "chat", script)
    row = relay.row(response)
    assert (Read.of(response.content).text, Read.of(response.content).terminals) == (TEXT, ["finished"])
    assert (row["upstream"], row["outcome"], row["usage"]["estimated"]) == ("a", "completed", False)
    assert all(asked.closed.wait(10) for asked in script.asked)


def test_a_hedge_goes_on_when_the_first_fails(relay, provider):
    raced = threading.Event()
    script = provider.script([GOOD[0], raced], lambda _: raced.set() or [0.1, *GOOD])
    row = relay.row(ask(relay, "chat", script))
    assert (row["outcome"], row["upstream"], row["attempts"][0]["reason"]) == ("completed", "b", "adapter_eof")


def test_a_target_that_has_not_even_answered_is_raced_across_dialects(relay, provider):
    answered = threading.Event()
    script = provider.script(lambda _: answered.wait(10) and GOOD, frames("messages"))
    response = ask(relay, "chat", script, model="across")
    answered.set()
    assert Read.of(response.content).text == TEXT
    assert attempts(relay.row(response), "dialect", "reason") == [("chat", "overtaken"), ("messages", "end_turn")]


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        ("chat", {"model": "alone"}),
        ("chat", {"model": "never"}),
        ("chat", {"model": "auto"}),
        ("chat", {"web_search_options": {}}),
        ("responses", {"background": True}),
        ("responses", {"conversation": "conv_1"}),
        ("responses", {"tools": [{"type": "code_interpreter"}]}),
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
    ],
    ids=str,
)
def test_what_is_never_raced(relay, provider, dialect, fields):
    script = provider.script(slow(frames(dialect)))
    assert (Read.of(ask(relay, dialect, script, **fields).content).text, script.upstreams) == (TEXT, "a")


def test_nor_is_a_json_request_or_a_call_that_is_being_held(relay, provider):
    calling = frames("chat", "", ARGUMENTS)
    begun = until(calling, "path")
    script = provider.script([*begun, 0.45, *calling[len(begun) :]], Reply([0.45, *json_reply(whole("chat")).steps]))
    assert [ask(relay, "chat", script, stream=stream).status_code for stream in (True, False)] == [200, 200]
    assert script.upstreams == "aa"


def test_losing_three_races_cools_the_target_that_began_first(relay, provider):
    script = by_upstream(provider, a=SILENT, b=GOOD)
    for _ in range(4):
        ask(relay, "chat", script, model="cooling-1")
    assert script.upstreams == "ababab" + "b"


def test_clients_that_give_up_on_a_silent_target_cool_it_too(relay, provider):
    script = by_upstream(provider, a=SILENT, b=http_error(400))
    for _ in range(3):
        with pytest.raises(httpx.ReadTimeout):
            relay.http.post(path("chat"), json=request("chat", "cooling-2"), headers=script.headers, timeout=0.4)
    assert {row["outcome"] for row in relay.rows(3, model="cooling-2")} == {"cancelled"}
    assert all(asked.closed.wait(10) for asked in script.asked)
    healthy = provider.script(GOOD)
    ask(relay, "chat", healthy, model="cooling-2")
    assert healthy.upstreams == "b"


def test_on_a_slow_day_the_budget_keeps_the_load_from_doubling(relay, provider):
    go_on, began = threading.Event(), time.monotonic()
    script = by_upstream(provider, a=[GOOD[0], go_on, *GOOD[1:]], b=SILENT)
    with ThreadPoolExecutor(80) as pool:
        asking = [pool.submit(ask, relay, "chat", script, model="frugal") for _ in range(80)]
        eventually(lambda: script.upstreams.count("a") == 80 and "b" in script.upstreams)
        time.sleep(0.4)
        go_on.set()
    assert {Read.of(each.result().content).text for each in asking} == {TEXT}
    floor = 20 + time.monotonic() - began  # it refills by one a second
    assert script.upstreams.count("b") <= floor + 0.1 * 80
