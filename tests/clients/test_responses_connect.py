"""The Python SDK's WebSocket client."""

import openai
import pytest

from relay.faults.answers import story

pytestmark = pytest.mark.clients


def turn(connection, model):
    connection.response.create(model=model, input="Tell me a story.")
    text = ""
    for event in connection:
        if event.type == "response.output_text.delta":
            text += event.delta
        elif event.type in ("response.completed", "response.incomplete", "response.failed", "error"):
            return text, event.type
    raise AssertionError("the socket closed in mid-turn")


def test_one_socket_carries_a_cut_turn_a_refused_one_a_retried_one_and_a_healthy_one(relay):
    before = len(relay.rows())
    with openai.OpenAI(base_url=f"{relay.url}/v1", api_key="unused") as client, client.responses.connect() as socket:
        (part, ending), *others = [turn(socket, model) for model in ("eof", "500", "empty:first=1", "healthy")]
    assert ending == "response.failed"
    assert part and part != story(24) and story(24).startswith(part)
    assert others == [("", "error"), (story(24), "response.completed"), (story(24), "response.completed")]
    rows = relay.rows(before + 4)[:4][::-1]
    assert {row["transport"] for row in rows} == {"websocket"}
    verdicts = [(row["outcome"], len(row["attempts"])) for row in rows]
    assert verdicts == [("truncated", 1), ("failed", 4), ("completed", 2), ("completed", 1)]
