"""Token counts, as each provider gives them."""

import pytest

from relay.dialects.usage import merged_usage, read_usage
from relay.model.usage import Usage, prompt_tokens
from tests.kit.streams import frame, track


@pytest.mark.parametrize(
    ("dialect", "events", "usage"),
    [
        (
            "chat",
            [
                {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 1}},
                {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "prompt_cache_hit_tokens": 4}},
            ],
            Usage(10, 4, 5),
        ),
        ("chat", [{"choices": [], "x_groq": {"usage": {"prompt_tokens": 3, "completion_tokens": 2}}}], Usage(3, 0, 2)),
        (
            "responses",
            [
                {
                    "type": "response.completed",
                    "response": {
                        "usage": {
                            "input_tokens": 9,
                            "output_tokens": 7,
                            "output_tokens_details": {"reasoning_tokens": 6},
                        }
                    },
                }
            ],
            Usage(9, 0, 7, 6),
        ),
        (
            "messages",
            [
                {
                    "type": "message_start",
                    "message": {
                        "usage": {"input_tokens": 2, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 8}
                    },
                },
                {"type": "message_delta", "usage": {"output_tokens": 3}},
                {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 5}},
            ],
            Usage(40, 30, 5, 0, 8),
        ),
        ("chat", [{"choices": [{"delta": {"content": "x" * 40}}]}], Usage(99, 0, 10, estimated=True)),
    ],
)
def test_usage_is_read_or_estimated(dialect, events, usage):
    assert track(dialect, *map(frame, events)).usage == usage


def test_an_image_is_not_estimated_by_its_size():
    assert prompt_tokens(b'{"url": "data:image/png;base64,%b"}' % (b"QUJD" * 10**6)) < 3000
    assert prompt_tokens(b"some words " * 10**5) == 275_000


def call(kind, read, written, **more):
    return {"type": kind, "input_tokens": read, "output_tokens": written, **more}


CHAT = {"prompt_tokens": 100, "completion_tokens": 10}
OWN = {"input_tokens": 100, "output_tokens": 10}
SERVED = call("fallback_message", 100, 10, model="b")


@pytest.mark.parametrize(
    ("report", "usage"),
    [
        ({**CHAT, "total_tokens": 150}, Usage(100, 0, 50, 40)),
        ({**CHAT, "num_cached_tokens": 90}, Usage(100, 90, 10)),
        ({**CHAT, "total_tokens": 110, "cache_read_input_tokens": 60}, Usage(100, 60, 10)),
        ({**CHAT, "total_tokens": 170, "cache_read_input_tokens": 60}, Usage(160, 60, 10)),
        ({"total_tokens": 7}, Usage(7)),
        ({**OWN, "iterations": [call("message", 60, 4), call("message", 40, 6)]}, Usage(100, 0, 10)),
        ({**OWN, "iterations": [call("compaction", 5, 3, cache_read_input_tokens=900)]}, Usage(1005, 900, 13)),
        ({"input_tokens": 0, "iterations": [call("compaction", 5, 3)]}, Usage(5, 0, 3)),
        ({**OWN, "iterations": [call("advisor_message", 50, 2, model="b")]}, Usage(150, 0, 12)),
        ({**OWN, "iterations": [call("message", 90, 4, model="a"), SERVED]}, Usage(190, 0, 14)),
        ({**OWN, "iterations": [call("message", 90, 0, model="a"), SERVED]}, Usage(100, 0, 10)),
        ({"prompt_tokens": "many", "completion_tokens": -1, "iterations": 3}, None),
    ],
)
def test_the_counts_are_those_billed(report, usage):
    assert read_usage(report) == usage


def test_a_later_zero_erases_no_detail():
    first = {"input_tokens": 5, "cache_creation": {"ephemeral_1h_input_tokens": 8}}
    last = {"input_tokens": 0, "output_tokens": 2, "cache_creation": {"ephemeral_1h_input_tokens": 0}}
    assert merged_usage(first, last) == {**first, "output_tokens": 2}


def test_a_compactions_cache_is_counted_once():
    first = {"input_tokens": 5, "cache_read_input_tokens": 900}
    last = {**OWN, "cache_read_input_tokens": 0, "iterations": [call("compaction", 5, 3, cache_read_input_tokens=900)]}
    assert read_usage(merged_usage(first, last)) == Usage(1005, 900, 13)
