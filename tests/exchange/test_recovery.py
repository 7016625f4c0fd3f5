"""Retries, failover, health and affinity."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from functools import partial

import pytest

from relay.core.recovery import Allowance, NextAttempt, PastAttempt, TargetState, next_attempt
from tests.kit.processes import QUICK, Relay, eventually, free_port, route
from tests.kit.provider import Reply, http_error, json_reply
from tests.kit.streams import ARGUMENTS, TEXT, Read, ask, frames, path, request, stream_error, track, until, whole

GOOD = frames("chat")


def status(number, code=None, message="No."):
    return track("chat", stream_error("chat", status=number, code=code, message=message)).verdict


def walk(verdict, retries, attempts):
    past, targets = [PastAttempt(0, verdict, 0)], [TargetState(each) for each in retries]
    while step := next_attempt(past, targets, Allowance(attempts, attempts, patience=20, backoff=1), now=0):
        past.append(PastAttempt(step.target, verdict, 0))
    return "".join("abc"[each.target] for each in past)


@pytest.mark.parametrize(
    ("verdict", "retries", "order"),
    [
        (status(500), [0, 0], "abab"),
        (status(500), [1, 0], "aaba"),
        (status(500), [9, 0, 0], "aabc"),
        (status(401), [1, 0], "ab"),
        (status(400, "context_length_exceeded"), [0, 0], "ab"),
        (track("chat", end="stall").verdict, [0], "a"),
        (status(422), [1, 0], "a"),
    ],
)
def test_the_order_of_attempts(verdict, retries, order):
    assert walk(verdict, retries, 4) == order


def test_the_wait_doubles_and_yields_to_one_that_is_named_within_patience():
    def wait(*messages):
        past = [PastAttempt(0, status(429, message=each), 0, was_refused=True) for each in messages]
        return next_attempt(past, [TargetState()], Allowance(4, None, patience=20, backoff=1), now=0)

    waits = [wait("No."), wait("No.", "No."), wait("Try again in 7s."), wait("Try again in 21s.")]
    assert waits == [NextAttempt(0, 1), NextAttempt(0, 2), NextAttempt(0, 7), None]


@pytest.fixture(scope="module")
def relay(start_shared, provider):
    """Each route that leaves something behind in an upstream's health has that upstream to itself."""

    def weighted(model, a, b):
        targets = [{"upstream": "a", "weight": a}, {"upstream": "b", "weight": b}]
        return {"model": model, "strategy": "weighted", "targets": targets}

    upstreams = {name: provider.upstream(name) for name in "ab"}
    upstreams |= {name: provider.upstream() for name in ("failing", "probed", "dated")}
    upstreams["forwarding"] = provider.upstream(forward_auth=True)
    routes = [
        route("failing", ["failing"], retry_budget=0.2, backoff=0),
        weighted("weighted", 3, 1),
        weighted("spare", 0, 1),
        route("forwarding", ["forwarding", "b"], cooldown=60),
        route("probed", ["probed", "b"], cooldown=1, idle_timeout=20),
        route("dated", ["dated", "b"], cooldown=60),
        route("prompt", "ab", first_output_timeout=0.4, idle_timeout=20),
        route("whole", "ab", delivery="whole", hold_timeout=0.3),
        route("chatty", "ab", keepalive=0.1),
        route("*", "ab"),
    ]
    return start_shared({"upstreams": upstreams, "routes": routes, "policy": QUICK})


@pytest.fixture
def start(tmp_path, provider):
    def start(routes=()):
        upstreams = {name: provider.upstream(name) for name in "ab"}
        return Relay(tmp_path, {"upstreams": upstreams, "routes": list(routes), "policy": QUICK})

    return start


def health(relay, name):
    return next(each for each in relay.http.get("/relay/upstreams").json()["data"] if each["upstream"] == name)


def test_a_failing_upstream_gets_about_a_fifth_more_than_the_offered_load(relay, provider):
    asking = partial(ask, relay, model="failing")
    for _ in range(20):
        asking("chat", provider.script(http_error(500)))
    script, began = provider.script(http_error(500)), time.monotonic()
    for _ in range(300):
        asking("chat", script)
    floor = time.monotonic() - began  # it refills by one a second
    assert 1.15 * 300 <= len(script.asked) <= 1.2 * 300 + floor + 2


def test_weights_share_the_load_and_zero_is_a_backup(relay, provider):
    shared, failing = provider.script(GOOD), provider.script([], GOOD)
    for _ in range(400):
        ask(relay, "chat", shared, model="weighted")
    ask(relay, "chat", failing, model="spare")
    assert 245 < Counter(shared.upstreams)["a"] < 355  # six standard deviations
    assert failing.upstreams == "ba"


def test_a_response_stays_with_the_upstream_that_made_it_even_after_a_restart(start, provider):
    document = whole("responses")

    def follow_up(relay):
        script = provider.script(http_error(500), json_reply(document))
        ask(relay, "responses", script, stream=False, previous_response_id=document["id"])
        relay.http.get(f"/v1/responses/{document['id']}", headers=script.headers)
        relay.http.post(f"/v1/responses/{document['id']}/cancel", headers=script.headers)
        return script.upstreams

    with start() as relay:
        ask(relay, "responses", provider.script(http_error(500), json_reply(document)), stream=False)
        assert follow_up(relay) == "bbbb"
    with start() as relay:
        assert follow_up(relay) == "bbbb"
        unknown = provider.script(http_error(404), json_reply({}))
        assert relay.http.get("/v1/responses/resp_other", headers=unknown.headers).status_code == 200
        assert unknown.upstreams == "ab"


def test_a_stale_connection_is_redialled_for_free_unless_the_request_has_effects(relay, provider):
    script = provider.script(GOOD, Reply(end="mute"), GOOD)
    ask(relay, "chat", script)
    time.sleep(0.1)
    row = relay.row(ask(relay, "chat", script))
    first, stale, fresh = (asked.port for asked in script.asked)
    assert first == stale != fresh and (row["outcome"], len(row["attempts"])) == ("completed", 1)
    script = provider.script(frames("responses"), Reply(end="mute"), frames("responses"))
    ask(relay, "responses", script)
    response = ask(relay, "responses", script, background=True)
    assert (response.status_code, len(script.asked)) == (502, 2)


def test_one_callers_bad_key_cools_nothing_for_others(relay, provider):
    asking = partial(ask, relay, model="forwarding")
    script = provider.script(http_error(401), GOOD)
    for key in ("bad", "good", "bad"):
        asking("chat", script, {"authorization": f"Bearer {key}"})
    assert script.upstreams == "ab" + "a" + "b"


def test_three_faults_cool_a_target_and_one_request_probes_it(relay, provider):
    asking = partial(ask, relay, model="probed")
    release, mended = threading.Event(), False

    def reply(asked):
        return GOOD if asked.upstream == "b" else [release, *GOOD] if mended else []

    def state():
        return health(relay, "probed")["state"]

    with ThreadPoolExecutor() as pool:
        script = provider.script(reply)
        for _ in range(4):
            asking("chat", script)
        assert (script.upstreams, state()) == ("abababb", "cooling") and relay.metric("relay_cooling_targets") >= 1
        mended = True
        eventually(lambda: state() == "probing")
        script = provider.script(reply)
        probe = pool.submit(asking, "chat", script)
        eventually(lambda: script.asked)
        asking("chat", script)
        release.set()
        probe.result()
        asking("chat", script)
        assert (script.upstreams, state()) == ("aba", "healthy")


def test_broken_calls_cool_nothing_and_retry_after_may_be_a_date(relay, provider):
    asking = partial(ask, relay, model="dated")
    script = provider.script(lambda asked: GOOD if asked.upstream == "b" else frames("chat", "", ARGUMENTS[:9]))
    for _ in range(4):
        asking("chat", script)
    assert script.upstreams == "ab" * 4
    asking(
        "chat",
        provider.script(http_error(503, retry_after=formatdate(time.time() + 600, usegmt=True)), GOOD),
    )
    assert 500 < health(relay, "dated")["cooling_seconds"] <= 600


def test_first_output_timeout_ignores_a_preamble_and_json_requests(relay, provider):
    asking = partial(ask, relay, model="prompt")
    row = relay.row(asking("chat", provider.script(Reply(GOOD[:1], "hang"), GOOD)))
    assert "first_output_timeout" in row["attempts"][0]["error"]["message"] and row["upstream"] == "b"
    slow = json_reply(whole("chat"))
    slow.steps.insert(0, 0.7)
    assert relay.row(asking("chat", provider.script(slow), stream=False))["upstream"] == "a"


def test_hold_timeout_ends_whole_delivery(relay, provider):
    asking = partial(ask, relay, model="whole")
    begun = until(GOOD, "inlet")
    script = provider.script([*begun[:-1], 0.5, begun[-1]], GOOD)
    seen = Read.of(asking("chat", script).content)
    assert (seen.text, seen.terminals, script.upstreams) == (TEXT[: TEXT.index(" pressure")], ["error"], "a")


def test_an_http_error_after_a_keepalive_becomes_the_ending(relay, provider):
    asking = partial(ask, relay, model="chatty")

    def late(_):
        time.sleep(0.5)
        return http_error(400, "context_too_odd", "Too odd.")

    response = asking("responses", provider.script(late))
    (ending,) = Read.of(response.content).events
    assert response.content.startswith(b":") and ending["response"]["error"]["code"] == "context_too_odd"


def test_models_lists_what_the_routes_can_serve(start, provider):
    alias = {"model": "fast", "targets": [{"upstream": "b", "model": "b-1"}]}
    script = provider.script(
        lambda asked: json_reply({"data": [{"id": f"{asked.upstream}-1"}, {"id": "a-2"}, {"id": "x"}]})
    )
    with start(routes=[route("a-*", "a"), alias]) as relay:
        listed = relay.http.get("/v1/models", headers=script.headers).json()["data"]
        assert [model["id"] for model in listed] == ["a-1", "a-2", "fast"]
        relay.http.post("/v1/embeddings", json={"model": "fast", "input": "hi"}, headers=script.headers)
    assert (script.asked[-1].upstream, script.asked[-1].json) == ("b", {"model": "b-1", "input": "hi"})


def test_a_request_that_waited_compressed_is_resent_unchanged(tmp_path, provider):
    upstreams = {"down": {"base_url": f"http://127.0.0.1:{free_port()}"}, "a": provider.upstream()}
    release = threading.Event()
    body = request("chat", prompt="many words " * 100_000)
    scripts = [provider.script([release], GOOD) for _ in range(12)]
    with (
        Relay(tmp_path, {"upstreams": upstreams, "policy": {**QUICK, "idle_timeout": 20}}) as relay,
        ThreadPoolExecutor(12) as pool,
    ):
        asking = [pool.submit(relay.http.post, path("chat"), json=body, headers=script.headers) for script in scripts]
        eventually(lambda: all(script.asked for script in scripts) and relay.metric("relay_held_bytes") < 10 * 2**20)
        release.set()
        assert {Read.of(each.result().content).text for each in asking} == {TEXT}
    assert all(script.asked[0].body == script.asked[1].body for script in scripts)
