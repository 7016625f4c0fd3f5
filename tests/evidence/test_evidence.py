"""A lost attempt leaves facts in its row and, where asked for, a capture that replays."""

import json

import httpx
import pytest

from tests.kit.processes import QUICK, Child, cli, eventually
from tests.kit.provider import Reply, http_error
from tests.kit.streams import ARGUMENTS, DONE, WITH_TOOLS, ask, chunk, frames, path, request, stream_error, until

KEY = "upstream-key-2f8d6a41c09e7b53"
SERVER = {"content-type": "text/event-stream", "server": "edge-7", "cf-ray": "8f2a-OSL", "x-request-id": "req_41"}
BEGUN = until(frames("chat"), "below")


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    return tmp_path_factory.mktemp("evidence") / "captures"


@pytest.fixture(scope="module")
def relay(start_shared, provider, captures):
    policy = {**QUICK, "max_attempts": 1, "idle_timeout": 0.6}
    return start_shared(
        {"upstreams": {"a": provider.upstream(api_key=KEY)}, "policy": policy, "captures": str(captures)}
    )


def capture_of(captures, row):
    return eventually(lambda: [file for file in captures.rglob(f"*{row['id']}*") if not file.name.startswith(".")])[0]


@pytest.mark.parametrize("dialect", WITH_TOOLS)
def test_a_cut_is_described_without_its_words(relay, provider, dialect):
    begun = until(frames(dialect), "below")
    row = relay.row(
        ask(relay, dialect, provider.script(Reply([*begun, 0.3], "drop", headers=SERVER | {"set-cookie": "crumb"})))
    )
    evidence = row["attempts"][0]["evidence"]
    assert (evidence["frames"], evidence["bytes"]) == (len(begun), len(b"".join(begun)))
    assert dialect == "chat" or begun[-1].startswith(f"event: {evidence['last_event']}\n".encode())
    assert evidence["silence_ms"] > 100
    stored = json.dumps(row)
    assert [word for word in ("edge-7", "8f2a-OSL", "req_41", "crumb", "pump") if word in stored] == [
        "edge-7",
        "8f2a-OSL",
        "req_41",
    ]


def test_a_healthy_answer_leaves_neither(relay, provider, captures):
    healthy = relay.row(ask(relay, "chat", provider.script(frames("chat"))))
    capture_of(captures, relay.row(ask(relay, "chat", provider.script(BEGUN))))
    assert not healthy["attempts"][0].get("evidence") and not list(captures.rglob(f"*{healthy['id']}*"))


LOSSES = {
    "adapter_eof": ("messages", until(frames("messages"), "below")),
    "upstream_reset": ("responses", Reply(until(frames("responses"), "below"), "drop")),
    "upstream_stall_timeout": ("chat", Reply(BEGUN, "hang")),
    "missing_terminal_event": ("chat", [*BEGUN, DONE]),
    "malformed_frame": ("chat", [*BEGUN, b"data: {\xff\n\n"]),
    "incomplete_tool_call": ("chat", frames("chat", "Hi", ARGUMENTS[:9])),
    "upstream_error": ("chat", http_error(503, "overloaded_error")),
}


@pytest.mark.parametrize("reason", LOSSES)
def test_a_capture_replays_to_the_verdict_in_the_row(relay, provider, captures, reason):
    dialect, reply = LOSSES[reason]
    row = relay.row(ask(relay, dialect, provider.script(reply)))
    replayed = cli("replay", capture_of(captures, row))
    assert (row["reason"], replayed.returncode) == (reason, 0) and reason in replayed.stdout


def test_a_capture_is_private_holds_no_key_and_prints_no_control_codes(relay, provider, captures):
    leak = stream_error("chat", message=f"Bad key {KEY} \x1b[2J")
    middle = leak.index(KEY.encode()) + 11  # it arrives in two reads
    script = provider.script(
        Reply([chunk({"content": "\x1b[2J"}), leak[:middle], 0.1, leak[middle:]], headers={"server": KEY})
    )
    file = capture_of(captures, relay.row(ask(relay, "chat", script)))
    shown = cli("replay", file).stdout
    assert not (file.stat().st_mode | captures.stat().st_mode) & 0o077
    assert not any(
        piece in text for piece in (KEY[:11], KEY[11:]) for text in (file.read_text(errors="replace"), shown)
    )
    assert "upstream_error" in shown and "\x1b[2J" not in shown


def test_relay_faults_serves_the_very_cut_that_was_captured(relay, provider, captures, tmp_path):
    def serving(reply):
        file = capture_of(captures, relay.row(ask(relay, "chat", provider.script(reply))))
        return Child(["faults", "--capture", file], tmp_path)

    received = b""
    with (
        serving(Reply(BEGUN, "drop")) as faults,
        faults.http.stream("POST", path("chat"), json=request("chat")) as cut,
        pytest.raises(httpx.TransportError),
    ):
        for data in cut.iter_raw():
            received += data
    assert received == b"".join(BEGUN)
    with serving(busy := http_error(529)) as faults:
        refused = faults.http.post(path("chat"), json=request("chat"))
    assert (refused.status_code, refused.content) == (529, busy.steps[0])


def test_a_file_that_is_no_capture_gets_a_plain_error(tmp_path):
    (file := tmp_path / "notes").write_text("{}\n")
    refused = cli("replay", file)
    assert refused.returncode != 0 and "Traceback" not in refused.stderr and "capture" in refused.stderr
