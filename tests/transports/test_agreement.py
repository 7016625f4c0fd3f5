"""One list of scenarios gives the same verdict over SSE, JSON and WebSocket."""

import itertools
import uuid

import pytest

from tests.kit.processes import QUICK, Relay
from tests.kit.provider import Reply, http_error
from tests.kit.sockets import open_socket, turn
from tests.kit.streams import ARGUMENTS, DONE, Read, ask, frame, frames, until

STREAM = frames("responses")
BEGUN = until(STREAM, "output_text.delta")
PARTS = {
    "typed": frame({"type": "error", "code": "insufficient_quota", "message": "typed"}),
    "untyped": frame({"error": {"code": "overloaded_error", "message": "untyped"}}),
    "typed-refusal": frame({"type": "error", "code": "cyber_policy", "message": "no"}),
    "untyped-refusal": frame({"error": {"code": "bio_policy", "message": "no"}}),
    "completed": STREAM[-1],
    "failed": frame({"type": "response.failed", "response": {"error": {"code": "model_not_found", "message": "gone"}}}),
}
ALONE = {
    "typed": ("failed", "upstream_error", 429),
    "untyped": ("failed", "upstream_error", 503),
    "typed-refusal": ("failed", "policy_refusal", 400),
    "untyped-refusal": ("failed", "policy_refusal", 400),
    "completed": ("completed", "completed", 200),
    "failed": ("failed", "upstream_error", 404),
}


def winner(names):
    """The first frame that ends the turn; else a typed error over an untyped one."""
    for at, name in enumerate(names):
        if name in ("completed", "failed", "typed-refusal") or (
            name == "untyped-refusal" and "typed" not in names[:at]
        ):
            return name
    return "typed" if "typed" in names else "untyped"


SCENARIOS = {
    "healthy": (STREAM, ("completed", "completed", 200)),
    "eof": (BEGUN, ("truncated", "adapter_eof", 502)),
    "eof-before-output": (STREAM[:2], ("truncated", "adapter_eof", 502)),
    "done": ([*BEGUN, DONE], ("truncated", "missing_terminal_event", 502)),
    "drop": (Reply(BEGUN, "drop"), ("truncated", "upstream_reset", 502)),
    "stall": (Reply(BEGUN, "hang"), ("truncated", "upstream_stall_timeout", 504)),
    "error-then-silence": (Reply([*BEGUN, PARTS["typed"]], "hang"), ALONE["typed"]),
    "torn": ([*BEGUN, b"data: {\n\n", STREAM[-1]], ("truncated", "malformed_frame", 502)),
    "half-call": (frames("responses", "Hi", ARGUMENTS[:9]), ("truncated", "incomplete_tool_call", 502)),
    "http-429": (http_error(429), ("failed", "upstream_error", 429)),
    "no-answer": (Reply(end="mute"), ("failed", "upstream_unreachable", 502)),
    **{
        "+".join(names): ([*BEGUN, *map(PARTS.get, names)], ALONE[winner(names)])
        for count in (1, 2, 3)
        for names in itertools.product(PARTS, repeat=count)
    },
}


@pytest.fixture(scope="module")
def relay(tmp_path_factory, provider):
    config = {"upstreams": {"a": provider.upstream()}, "policy": {**QUICK, "max_attempts": 1, "idle_timeout": 1}}
    with Relay(tmp_path_factory.mktemp("relay"), config) as running:
        yield running


def test_the_client_and_the_row_agree_on_every_transport(relay, provider):
    models = {}
    for name, (reply, (outcome, _, _)) in SCENARIOS.items():
        script, model = provider.script(reply), models.setdefault(name, uuid.uuid4().hex)
        streamed, plain = (ask(relay, "responses", script, model=model, stream=stream) for stream in (True, False))
        with open_socket(relay, script.headers) as socket:
            events = turn(socket, model=model)
        ending = ["finished" if outcome == "completed" else "error"]
        assert (["error"] if streamed.is_error else Read.of(streamed.content).terminals) == ending, name
        assert Read(events).terminals == ending, name
        assert plain.is_success == (outcome == "completed"), name
    rows = relay.rows(at_least=3 * len(SCENARIOS))
    for name, (_, expected) in SCENARIOS.items():
        own = [row for row in rows if row["model"] == models[name]]
        verdicts = {row["transport"]: (row["outcome"], row["reason"], row["status"]) for row in own}
        assert verdicts == dict.fromkeys(("sse", "json", "websocket"), expected), name
