"""A blip is sat out, a long outage is reported at once, and the client's own recovery is left alone."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.kit.processes import attempts, eventually, free_port, route
from tests.kit.provider import Provider, Reply, http_error
from tests.kit.sockets import open_socket, turn
from tests.kit.streams import TEXT, WITH_TOOLS, Read, ask, frames, stream_error, until, without_usage

GOOD = frames("chat")
BUSY = http_error(503, "overloaded_error")
LATE_PORT = free_port()
each_dialect = pytest.mark.parametrize("dialect", WITH_TOOLS)


@pytest.fixture(scope="module")
def relay(start_shared, provider):
    """Health is kept by model, so each test asks for one of its own."""
    upstreams = {name: provider.upstream(name) for name in "abc"}
    upstreams["late"] = {"base_url": f"http://127.0.0.1:{LATE_PORT}/a/v1"}
    routes = [
        route("brief-*", "a", patience=0.5),
        route("capped-*", "a", max_attempts=2),
        route("each-once", "abc", max_attempts=1),
        route("pair-*", "ab", idle_timeout=0.5),
        route("cooling-*", "ab", cooldown=60),
        route("no-credit-*", "cb", cooldown=60),
        route("chatty-*", "a", keepalive=0.3, max_attempts=2),
        route("unresumed-*", "a", max_continuations=0),
        route("late", ["late"]),
        route("*", "a"),
    ]
    policy = {"backoff": 0.005, "cooldown": 0, "retry_budget": None}
    return start_shared({"upstreams": upstreams, "routes": routes, "policy": policy})


@pytest.mark.parametrize("status", [429, 502, 503, 529])
def test_outright_refusals_cost_no_attempts(relay, provider, status):
    script = provider.script(*[http_error(status)] * 6, GOOD)
    assert (Read.of(ask(relay, "chat", script, model=f"blip-{status}").content).text, len(script.asked)) == (TEXT, 7)


def test_a_server_that_is_restarting_is_waited_for(relay, provider):
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(ask, relay, "chat", provider.script(GOOD), model="late")
        time.sleep(0.5)
        with Provider(port=LATE_PORT) as restarted:
            restarted.scripts = provider.scripts
            row = relay.row(asking.result())
    assert (row["outcome"], row["attempts"][0]["reason"]) == ("completed", "upstream_unreachable")


def test_cuts_may_be_billed_and_get_four_attempts(relay, provider):
    script = provider.script(GOOD[:1])
    assert (ask(relay, "chat", script, model="cutting").status_code, len(script.asked)) == (502, 4)


def test_max_attempts_is_a_hard_cap_but_leaves_no_target_untried(relay, provider):
    capped, each_once = provider.script(BUSY), provider.script(BUSY)
    ask(relay, "chat", capped, model="capped-1")
    ask(relay, "chat", each_once, model="each-once")
    assert (capped.upstreams, each_once.upstreams) == ("aa", "abc")


def test_patience_belongs_to_the_outage_and_returns_with_a_success(relay, provider):
    def tries(*replies):
        script = provider.script(*replies)
        return ask(relay, "chat", script, model="brief-1").status_code, len(script.asked)

    assert tries(BUSY)[1] > 1
    time.sleep(0.5)
    assert [tries(BUSY), tries(BUSY), tries(GOOD), tries(BUSY, GOOD)] == [(503, 1), (503, 1), (200, 1), (200, 2)]


def test_a_500_while_others_are_answered_is_about_that_request(relay, provider):
    def breaks_only_here(_):
        ask(relay, "chat", provider.script(GOOD), model="picky")
        return http_error(500)

    script = provider.script(breaks_only_here)
    assert (ask(relay, "chat", script, model="picky").status_code, len(script.asked)) == (500, 4)


@pytest.mark.parametrize(
    ("dialect", "refusal"),
    [
        ("chat", http_error(429, retry_after="1")),
        ("chat", http_error(429, message="Too many tokens. Please try again in 1s.")),
        ("responses", [stream_error("responses", code="rate_limit_exceeded", message="Try again in 1000ms.")]),
    ],
    ids=["header", "message", "in-stream"],
)
def test_a_wait_that_the_provider_names_is_kept(relay, provider, dialect, refusal, request):
    script = provider.script(refusal, frames(dialect))
    assert Read.of(ask(relay, dialect, script, model=request.node.name).content).text == TEXT
    assert script.asked[1].at - script.asked[0].at >= 0.99


def test_a_wait_beyond_patience_is_handed_to_the_client(relay, provider):
    script = provider.script(http_error(429, retry_after="90"), GOOD)
    response = ask(relay, "chat", script, model="far-off")
    assert (response.status_code, response.headers["retry-after"], len(script.asked)) == (429, "90", 1)


def test_waiting_to_retry_sends_no_200(relay, provider):
    response = ask(relay, "chat", provider.script(http_error(429, retry_after="1")), model="chatty-1")
    assert (response.status_code, response.headers["retry-after"]) == (429, "1")


def test_a_keepalive_carries_the_silent_attempts_headers(relay, provider):
    script = provider.script(Reply([0.8, *GOOD], headers={"content-type": "text/event-stream", "x-turn": "7"}))
    response = ask(relay, "chat", script, model="chatty-2")
    assert response.content.startswith(b":") and response.headers["x-turn"] == "7"


@each_dialect
def test_a_failure_leaves_the_client_free_to_retry(relay, provider, dialect):
    refused = ask(relay, dialect, provider.script(BUSY), model=f"capped-{dialect}")
    assert (refused.status_code, refused.headers.get("x-should-retry")) == (503, None)
    cut = ask(relay, dialect, provider.script(until(frames(dialect), "below")), model=f"unresumed-{dialect}")
    assert Read.of(cut.content).error["type"] == ("api_error" if dialect == "messages" else "server_error")


def test_the_providers_word_against_retrying_is_obeyed_and_passed_on(relay, provider):
    script = provider.script(http_error(503, x_should_retry="false"))
    assert (ask(relay, "chat", script, model="pair-1").headers["x-should-retry"], script.upstreams) == ("false", "ab")


def test_a_4xx_from_inside_a_responses_stream_leaves_inside_one(relay, provider):
    full = stream_error("responses", code="context_length_exceeded", message="Too long.")
    script = provider.script([*frames("responses")[:2], full])
    response = ask(relay, "responses", script, model="full")
    with open_socket(relay, script.headers) as socket:
        endings = [Read.of(response.content).events[-1], turn(socket, model="full")[-1]]
    assert (response.status_code, relay.row(response)["status"]) == (200, 400)
    for ending in endings:
        assert (ending["type"], ending["response"]["error"]["code"]) == ("response.failed", "context_length_exceeded")


def test_a_rate_limit_cools_one_model_and_spent_credit_cools_all(relay, provider):
    def path_taken(model, *replies):
        script = provider.script(*replies, GOOD)
        ask(relay, "chat", script, model=model)
        return script.upstreams

    assert [path_taken("cooling-1", http_error(429)), path_taken("cooling-1"), path_taken("cooling-2")] == [
        "ab",
        "b",
        "a",
    ]
    assert [path_taken("no-credit-1", http_error(429, "insufficient_quota")), path_taken("no-credit-2")] == ["cb", "b"]


@each_dialect
def test_a_cut_is_resumed_by_default_and_not_where_it_stalled(relay, provider, dialect):
    script = provider.script(Reply(until(frames(dialect), "below"), "hang"), frames(dialect))
    assert (Read.of(ask(relay, dialect, script, model=f"pair-{dialect}").content).text, script.upstreams) == (
        TEXT,
        "ab",
    )


def test_refusals_use_up_no_continuation(relay, provider):
    response = ask(relay, "chat", provider.script(until(GOOD, "below"), *[BUSY] * 4, GOOD), model="resumed")
    assert Read.of(response.content).text == TEXT
    assert attempts(relay.row(response), "outcome") == [("truncated",), *[("failed",)] * 4, ("completed",)]


@each_dialect
def test_a_full_stop_at_the_cut_does_not_make_an_empty_continuation_an_ending(relay, provider, dialect):
    script = provider.script(until(frames(dialect), "liquid."), frames(dialect, TEXT[-40:]))
    seen = Read.of(ask(relay, dialect, script, model=f"empty-{dialect}").content)
    assert (seen.text, seen.terminals, seen.error["code"]) == (TEXT, ["error"], "adapter_eof")


def test_chat_usage_is_asked_for_until_the_provider_refuses_it(start_shared, provider):
    def strict(asked):
        refusal = http_error(400, message="Unknown parameter: 'stream_options'.")
        return refusal if "stream_options" in asked.json else without_usage(GOOD)

    relay = start_shared({"upstreams": {"a": provider.upstream()}, "policy": {"max_attempts": 1}})
    response = ask(relay, "chat", provider.script(GOOD))
    assert (response.content, relay.row(response)["usage"]["estimated"]) == (b"".join(without_usage(GOOD)), False)
    script = provider.script(strict)
    assert [Read.of(ask(relay, "chat", script).content).text for _ in range(2)] == [TEXT, TEXT]
    assert ["stream_options" in asked.json for asked in script.asked] == [True, False, False]


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/embeddings"])
def test_a_kept_connection_that_dies_long_after_the_request_is_not_redialled_for_free(relay, provider, path):
    def dies_late(_):
        time.sleep(1.2)
        return Reply(end="mute")

    script, body = provider.script(Reply([b'{"choices": [{}]}']), dies_late, BUSY), {"model": f"capped-{path}"}
    relay.http.post(path, json=body, headers=script.headers)
    row = relay.row(relay.http.post(path, json=body, headers=script.headers))
    assert script.asked[0].port == script.asked[1].port
    assert attempts(row, "reason") == [("upstream_unreachable",), ("upstream_error",)]


def test_a_client_that_leaves_ends_the_waiting(relay, provider):
    asked_once = threading.Event()
    script = provider.script(lambda _: asked_once.set() or http_error(429, retry_after="15"))
    with open_socket(relay, script.headers) as socket:
        socket.send('{"type": "response.create", "model": "left", "input": "hi"}')
        asked_once.wait(10)
    assert (eventually(lambda: relay.rows(model="left"), 10)[0]["outcome"], len(script.asked)) == ("cancelled", 1)
