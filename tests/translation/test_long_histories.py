"""A long history is written out as it is translated, and comes out as a short one does."""

import json
from itertools import permutations

import pytest

from relay import translation
from relay.translation.envelope import Maker
from relay.wire.raw_body import RawBody

DIALECTS = ("chat", "responses", "messages")


@pytest.mark.parametrize(("client", "spoken"), list(permutations(DIALECTS, 2)))
def test_every_message_arrives_in_order(client, spoken):
    said = [{"role": ("user", "assistant")[number % 2], "content": f"step {number}"} for number in range(5001)]
    body = RawBody(json.dumps({"input" if client == "responses" else "messages": said}).encode())
    sent = json.loads(translation.write(translation.read(client, body), Maker("a", spoken, "m"), {}, streams=True).body)
    history = sent["input" if spoken == "responses" else "messages"]
    texts = [content if isinstance(content := each["content"], str) else content[0]["text"] for each in history]
    assert [{"role": each["role"], "content": text} for each, text in zip(history, texts, strict=True)] == said
