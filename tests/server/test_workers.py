"""`--workers`: several processes that behave as one relay."""

import contextlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import psutil
import pytest

from tests.kit.processes import QUICK, Relay, cli, eventually, free_port
from tests.kit.provider import Reply, http_error
from tests.kit.streams import Read, ask, frames

GOOD = frames("chat", "one two three four")
TWO = ("--workers", 2)
CLIENTS = {
    "free": {},
    "hasty": {"requests_per_minute": 3},
    "narrow": {"max_open": 1},
    "thrifty": {"budget": {"usd": 1, "per": "month"}},
}


def settings(provider, **more):
    return {
        "upstreams": {name: provider.upstream(name) for name in "abc"},
        "routes": [
            {"model": "ailing", "targets": [{"upstream": "c", "model": "ailing"}], "policy": {"cooldown": 60}},
            {"model": "*", "targets": [{"upstream": "a"}, {"upstream": "b"}]},
        ],
        "policy": {**QUICK, "idle_timeout": 20},
        "prices": {"m": {"input": 0, "output": 100_000}},  # ten cents a token
        "clients": {name: {"keys": [name], **limits} for name, limits in CLIENTS.items()},
        "limits": {"max_open_requests": 2, "max_held_bytes": 2**20},
        **more,
    }


@pytest.fixture(scope="module")
def relay(tmp_path_factory, provider):
    with Relay(tmp_path_factory.mktemp("workers"), settings(provider), *TWO) as running:
        eventually(lambda: running.log("listening"))
        yield running


def workers_of(relay):
    return psutil.Process(relay.process.pid).children()


@pytest.fixture
def on():
    """`on(relay, 0)` has one connection, which that worker accepted while the other was paused."""
    with contextlib.ExitStack() as stack:

        def connect(relay, which, client="free"):
            headers = {"authorization": f"Bearer {client}"}
            http = stack.enter_context(httpx.Client(base_url=relay.url, headers=headers, timeout=30, trust_env=False))
            other = sorted(workers_of(relay), key=lambda each: each.pid)[1 - which]
            other.suspend()
            try:
                eventually(lambda: other.status() == psutil.STATUS_STOPPED)
                http.get("/healthz")
            finally:
                other.resume()
            return SimpleNamespace(http=http)

        yield connect


@contextlib.contextmanager
def open_stream(provider, connection, **fields):
    release = threading.Event()
    script = provider.script([release, *GOOD])
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(ask, connection, "chat", script, **fields)
        eventually(lambda: script.asked)
        try:
            yield answer
        finally:
            release.set()


def finished(relay, provider, connection, **fields):
    """A worker counts a request out just after its last byte. Its row shows that it has."""
    return relay.row(ask(connection, "chat", provider.script(GOOD), **fields))["reason"]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_either_worker_has_the_rows_metrics_and_health_of_both(relay, provider, on):
    first, second = on(relay, 0), on(relay, 1)
    names = "relay_requests_total", "relay_request_duration_seconds_count"
    before = [relay.metric(name) for name in names]
    for serving, asked in ((first, second), (second, first)):
        request_id = ask(serving, "chat", provider.script(GOOD)).headers["x-relay-request-id"]
        assert asked.http.get(f"/relay/requests/{request_id}").json()["id"] == request_id
    assert [relay.metric(name) for name in names] == [count + 2 for count in before]
    assert relay.metric("relay_ledger_up") == 1
    ask(first, "chat", provider.script(http_error(401)), model="ailing")
    states = {each["model"]: each["state"] for each in second.http.get("/relay/upstreams").json()["data"]}
    assert states == {"ailing": "cooling", None: "healthy"}


def test_a_response_is_continued_where_another_worker_got_it(relay, provider, on):
    first, second = on(relay, 0), on(relay, 1)
    script = provider.script(http_error(500), frames("responses"))
    made = Read.of(ask(first, "responses", script, store=True).content).events[-1]["response"]["id"]
    ask(second, "responses", script, store=True, previous_response_id=made)
    assert script.upstreams == "abb"


def test_a_loop_through_another_worker_is_noticed(relay, provider, on):
    script = provider.script(GOOD)
    ask(on(relay, 0), "chat", script)
    assert ask(on(relay, 1), "chat", script, {"via": script.asked[0].headers["via"]}).status_code == 508


def test_one_worker_may_use_all_of_max_open_requests_and_leaves_none(relay, provider, on):
    first, second, other = on(relay, 0), on(relay, 0), on(relay, 1)
    with open_stream(provider, first), open_stream(provider, second):
        assert ask(other, "chat", provider.script(GOOD)).json()["error"]["code"] == "too_many_open_requests"
        assert relay.metric("relay_open_requests") == 2
    eventually(lambda: relay.metric("relay_open_requests") == 0)
    assert finished(relay, provider, other) == "stop"


def test_max_held_bytes_counts_both_workers(relay, provider, on):
    first, second, big = on(relay, 0), on(relay, 1), "word " * 140_000
    with open_stream(provider, first, prompt=big):
        assert ask(second, "chat", provider.script(GOOD), prompt=big).json()["error"]["code"] == "too_many_held_bytes"
    eventually(lambda: relay.metric("relay_held_bytes") == 0)
    assert finished(relay, provider, second, prompt=big) == "stop"


@pytest.mark.parametrize(("client", "reason"), [("hasty", "rate_limited"), ("thrifty", "budget_spent")])
def test_a_rate_and_a_budget_count_both_workers(relay, provider, on, client, reason):
    reasons = [finished(relay, provider, each) for each in [on(relay, 0, client), on(relay, 1, client)] * 2]
    assert reasons == ["stop", "stop", "stop", reason]  # three a minute, or 40 cents each


def test_a_client_that_waits_for_each_answer_is_never_over_max_open(relay, provider, on):
    script, both = provider.script(GOOD), [on(relay, 0, "narrow"), on(relay, 1, "narrow")]
    assert {ask(each, "chat", script).status_code for each in both * 100} == {200}


def test_a_killed_worker_is_replaced_frees_its_places_and_keeps_its_counts(relay, provider, on):
    doomed, survivor = sorted(workers_of(relay), key=lambda each: each.pid)
    first, second = on(relay, 0, "narrow"), on(relay, 1, "narrow")
    ask(first, "chat", provider.script(GOOD))
    with open_stream(provider, first) as lost:
        assert ask(second, "chat", provider.script(GOOD)).status_code == 429
        counted = relay.metric("relay_requests_total")
        doomed.kill()
        assert isinstance(lost.exception(), httpx.TransportError)
    (death,) = eventually(lambda: relay.log("worker_died"))
    assert (death["pid"], death["exit_code"]) == (doomed.pid, -signal.SIGKILL)
    eventually(lambda: len(workers_of(relay)) == 2)
    assert survivor in workers_of(relay)
    assert [finished(relay, provider, on(relay, which, "narrow")) for which in (0, 1)] == ["stop", "stop"]
    assert relay.metric("relay_requests_total") == counted + 2


def test_sighup_and_sigterm_reach_every_worker(tmp_path, provider, on):
    with Relay(tmp_path, {"upstreams": {"a": provider.upstream()}}, *TWO) as relay, ThreadPoolExecutor() as pool:
        eventually(lambda: relay.log("listening"))
        good = {"upstreams": {"b": provider.upstream("b")}, "drain_timeout": 0.3}
        other_ledger = {"upstreams": {"c": provider.upstream("c")}, "ledger": f"sqlite:///{tmp_path}/other.db"}
        for config, event in ((good, "config_reloaded"), (other_ledger, "config_refused")):
            relay.write_config(config)
            relay.process.send_signal(signal.SIGHUP)
            eventually(lambda event=event: relay.log(event))
        assert [relay.metric("relay_config_reloads_total", result=each) for each in ("applied", "refused")] == [1, 1]
        workers_of(relay)[0].terminate()  # its replacement gets the settings in force, not those in the file
        eventually(lambda: relay.log("worker_died") and len(workers_of(relay)) == 2)
        workers, script = workers_of(relay), provider.script(Reply(GOOD[:3], "hang"))
        streams = [pool.submit(ask, each, "chat", script) for each in (on(relay, 0), on(relay, 1))]
        eventually(lambda: script.upstreams == "bb")
        relay.process.terminate()
        assert [Read.of(each.result().content).error["code"] for each in streams] == ["relay_shutdown"] * 2
        assert relay.process.wait(20) == 0 and all(map(has_ended, workers))
        assert [line["reason"] for line in relay.log("request")] == ["relay_shutdown"] * 2


def test_when_the_supervisor_is_killed_workers_free_the_port_finish_and_end(tmp_path, provider):
    config = {"upstreams": {"a": provider.upstream()}}
    with Relay(tmp_path, config, *TWO) as relay:
        eventually(lambda: relay.log("listening"))
        workers = workers_of(relay)
        with open_stream(provider, relay) as answer:
            relay.process.kill()
            eventually(lambda: len(relay.log("draining")) == 2)
            with Relay(tmp_path, config, port=relay.port) as restarted:
                assert ask(restarted, "chat", provider.script(GOOD)).status_code == 200
        assert Read.of(answer.result().content).text == "one two three four"
        eventually(lambda: all(map(has_ended, workers)))


def test_a_start_that_cannot_work_is_told_once(tmp_path):
    file = tmp_path / "relay.yaml"
    file.write_text(f"upstreams: {{a: {{base_url: 'http://127.0.0.1:1/v1'}}}}\nledger: sqlite:///{file}")
    result = cli("serve", "--config", file, "--port", free_port(), *TWO)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1) and "not a database" in result.stderr
