"""Reloading, stopping, crashing, and the relay's own bugs."""

import signal
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.kit.processes import QUICK, Relay, cli, eventually
from tests.kit.provider import Reply
from tests.kit.sockets import create, open_socket, read_turn, turn
from tests.kit.streams import TEXT, WITH_TOOLS, Read, ask, frames, until, without_usage

GOOD = frames("chat")


def test_sighup_reloads_around_open_streams_and_a_bad_file_changes_nothing(tmp_path, provider):
    release = threading.Event()
    slow, later = provider.script([*GOOD[:3], release, *GOOD[3:]]), provider.script(GOOD)
    with Relay(tmp_path, {"upstreams": {"a": provider.upstream()}}) as relay, ThreadPoolExecutor() as pool:
        open_stream = pool.submit(ask, relay, "chat", slow)
        eventually(lambda: slow.asked)
        for config, event in (
            ({"b": provider.upstream("b")}, "config_reloaded"),
            ({"c": {"url": 1}}, "config_refused"),
        ):
            relay.write_config({"upstreams": config})
            relay.process.send_signal(signal.SIGHUP)
            (line,) = eventually(lambda event=event: relay.log(event))
            ask(relay, "chat", later)
        release.set()
        assert (open_stream.result().content, later.upstreams) == (b"".join(without_usage(GOOD)), "bb")
        assert "upstreams.c.url: unknown key" in line["cause"]


def test_sigterm_ends_every_kind_of_request_and_writes_every_row(tmp_path, provider):
    config = {"upstreams": {"a": provider.upstream()}, "drain_timeout": 1.5}
    script = provider.script(Reply(until(frames("responses"), "below"), "hang"))
    with Relay(tmp_path, config) as relay, ThreadPoolExecutor() as pool, open_socket(relay, script.headers) as socket:
        streamed, plain = (pool.submit(ask, relay, "responses", script, stream=stream) for stream in (True, False))
        download = pool.submit(relay.http.get, "/v1/files/1", headers=script.headers)
        create(socket)
        eventually(lambda: len(script.asked) == 4)
        relay.process.terminate()
        eventually(lambda: relay.http.get("/readyz").status_code == 503)
        assert ask(relay, "chat", script).headers["retry-after"] == "1"
        endings = [
            Read.of(streamed.result().content).error,
            plain.result().json()["error"],
            read_turn(socket)[-1]["error"],
        ]
        assert [ending["code"] for ending in endings] == ["relay_shutdown"] * 3
        assert isinstance(download.exception(), httpx.TransportError) and relay.process.wait(20) == 0
    with Relay(tmp_path, config) as relay:
        assert [(row["reason"], row["status"]) for row in relay.rows()] == [("relay_shutdown", 503)] * 5


def test_after_sigkill_rows_survive_and_the_open_one_reads_crashed(tmp_path, provider, ledger_url):
    config = {"upstreams": {"a": provider.upstream()}, "ledger": ledger_url}
    with Relay(tmp_path, config) as relay, ThreadPoolExecutor() as pool:
        ask(relay, "chat", provider.script(GOOD))
        pool.submit(ask, relay, "chat", provider.script(Reply(GOOD[:3], "hang")))
        eventually(lambda: relay.http.get("/relay/requests?outcome=open").json()["data"])
        with Relay(tmp_path, config) as neighbour:
            assert [row["reason"] for row in neighbour.rows()] == ["stop"]  # a live process's request is left alone
        relay.process.kill()
        relay.process.wait()
    with Relay(tmp_path, config) as relay:
        rows = [(row["outcome"], row["reason"], row["status"]) for row in relay.rows()]
        assert rows == [("failed", "relay_crashed", 503), ("completed", "stop", 200)]


WITH_A_BUG = """
from relay.__main__ import main
from relay.core.flow import Flow

plain_text = Flow.plain_text
def buggy(flow, frame):
    if b"vapour" in frame:
        raise KeyError("upstream-key-0123456789")
    return plain_text(flow, frame)
Flow.plain_text = buggy
main()
"""


@pytest.fixture(scope="module")
def buggy(tmp_path_factory, provider):
    config = {"upstreams": {"a": provider.upstream(api_key="upstream-key-0123456789")}, "policy": QUICK}
    with Relay(
        tmp_path_factory.mktemp("relay"), config, command=[sys.executable, "-c", WITH_A_BUG], RELAY_COMPILED="0"
    ) as running:
        yield running


@pytest.mark.parametrize("dialect", WITH_TOOLS)
def test_a_bug_in_mid_stream_still_gives_an_ending_and_a_row(buggy, provider, dialect):
    stream = frames(dialect)
    begun = until(stream, "below")
    script = provider.script(Reply([*begun, 0.2, *stream[len(begun) :]], "hang"))
    response = ask(buggy, dialect, script)
    seen, row = Read.of(response.content), buggy.row(response)
    assert (
        seen.text and TEXT.startswith(seen.text) and (seen.terminals, seen.error["code"]) == (["error"], "relay_error")
    )
    assert (row["outcome"], row["attempts"][0]["reason"]) == ("failed", "relay_error") and script.asked[0].closed.wait(
        10
    )
    assert eventually(lambda: buggy.log("relay_error"))[0]["exception"] == "KeyError"
    assert "upstream-key" not in buggy.log_file.read_text()


def test_a_bug_in_one_turn_leaves_the_socket_usable(buggy, provider):
    with open_socket(buggy, provider.script(frames("responses"), frames("responses", "Fine.")).headers) as socket:
        assert turn(socket)[-1]["error"]["code"] == "relay_error"
        assert Read(turn(socket)).text == "Fine."


def test_a_sighup_during_the_start_waits_and_is_not_lost(tmp_path, provider):
    """The signal comes just after the file has been read, when it may hold a change that the start has missed."""
    hangs_up = """
import os, signal
from relay import config
from relay.__main__ import main

load = config.load
def load_and_hang_up(file):
    config.load = load
    os.kill(os.getpid(), signal.SIGHUP)
    return load(file)
config.load = load_and_hang_up
main()
"""
    with Relay(tmp_path, {"upstreams": {"a": provider.upstream()}}, command=[sys.executable, "-c", hangs_up]) as relay:
        assert len(eventually(lambda: relay.log("config_reloaded"))) == 1


def test_garbage_that_died_old_is_collected(tmp_path, provider):
    litters = """
import gc, signal, weakref
from relay.__main__ import main
from relay.server import memory

def litter(*_):
    cycle = lambda: cycle
    weakref.finalize(cycle, print, "collected", flush=True)
    gc.collect()
signal.signal(signal.SIGUSR2, litter)
memory._TRIM_PERIOD, memory._TRIMS_PER_COLLECTION = 0.2, 2
main()
"""
    with Relay(tmp_path, {"upstreams": {"a": provider.upstream()}}, command=[sys.executable, "-c", litters]) as relay:
        relay.process.send_signal(signal.SIGUSR2)
        assert eventually(lambda: "collected" in relay.log_file.read_text())


def test_the_version_is_the_project_s():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert cli("--version").stdout == f"relay {project['version']}\n"
