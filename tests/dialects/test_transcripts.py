"""Frozen answers in the providers' shapes pass whole, in either form, and never look whole when cut."""

import json

import pytest

from tests.kit.answers import TAG, TRANSCRIPTS, transcript, transcript_document
from tests.kit.reading import assert_one_answer
from tests.kit.streams import ARGUMENTS, DIALECTS, TEXT, Read, frames, track, whole

# name: outcome, reason, and the tokens: input, of which cached, output, of which reasoning
EXPECTED = {
    "chat/plain": ("completed", "tool_calls", (12, 0, 19, 0)),
    "chat/parallel-calls": ("completed", "tool_calls", (1310, 1024, 46, 0)),
    "chat/two-choices": ("completed", "stop", (21, 0, 7, 0)),
    "chat/cited-to-the-limit": ("incomplete", "length", (30, 0, 5, 0)),
    "chat/reasoning-content": ("completed", "stop", (80, 64, 11, 7)),
    "chat/signed-reasoning": ("completed", "stop", (44, 0, 19, 0)),
    "completions/plain": ("completed", "stop", (12, 0, 19, 0)),
    "responses/plain": ("completed", "completed", (12, 0, 19, 0)),
    "responses/reasoning-and-call": ("completed", "completed", (2200, 2048, 90, 64)),
    "responses/web-search": ("completed", "completed", (8100, 0, 40, 0)),
    "responses/custom-tool": ("completed", "completed", (300, 0, 22, 0)),
    "responses/refusal": ("completed", "completed", (25, 0, 5, 0)),
    "responses/at-the-limit": ("incomplete", "max_output_tokens", (25, 0, 16, 0)),
    "messages/plain": ("completed", "tool_use", (12, 0, 19, 0)),
    "messages/thinking-and-calls": ("completed", "tool_use", (2216, 1900, 88, 0)),
    "messages/web-search": ("completed", "end_turn", (9400, 0, 61, 0)),
    "messages/stop-sequence": ("completed", "stop_sequence", (18, 0, 4, 0)),
}
each_transcript = pytest.mark.parametrize("name", EXPECTED)


def play(name, *reads, **options):
    return track(name.partition("/")[0], *reads, choices=2 if name == "chat/two-choices" else 1, **options)


def summary(tracked):
    usage = tracked.usage
    return *tracked.result, (usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.reasoning_tokens)


def without_nulls(value):
    """No client tells a null field from a missing one."""
    if isinstance(value, dict):
        return {key: without_nulls(member) for key, member in value.items() if member is not None}
    return [*map(without_nulls, value)] if isinstance(value, list) else value


def test_every_transcript_is_in_the_table():
    assert {f"{file.parent.name}/{file.stem}" for file in TRANSCRIPTS.glob("*/*")} == EXPECTED.keys()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_kit_writes_what_is_frozen(dialect):
    assert whole(dialect, TEXT, ARGUMENTS, tag=TAG) == transcript_document(f"{dialect}/plain")
    assert frames(dialect, TEXT, ARGUMENTS, tag=TAG) == transcript(f"{dialect}/plain")


@each_transcript
def test_each_form_passes_byte_for_byte(name):
    for suffix, streams in (("sse", True), ("json", False)):
        body = (TRANSCRIPTS / f"{name}.{suffix}").read_bytes()
        tracked = play(name, body, streams=streams)
        assert (tracked.received, summary(tracked)) == (body, EXPECTED[name])


@each_transcript
def test_the_stream_folds_into_the_json_answer(name):
    tracked = play(name, *transcript(name), streams=False)
    assert without_nulls(json.loads(tracked.released)) == without_nulls(transcript_document(name))
    assert summary(tracked) == EXPECTED[name]


@each_transcript
def test_the_json_answer_unfolds_into_a_stream_that_loses_nothing(name):
    document, original = transcript_document(name), Read.of(b"".join(transcript(name)))
    unfolded = play(name, json.dumps(document).encode()).received
    seen = Read.of(unfolded)
    assert (seen.content, seen.stop, seen.tokens) == (original.content, original.stop, original.tokens)
    assert without_nulls(json.loads(play(name, unfolded, streams=False).released)) == without_nulls(document)
    assert_one_answer(name.partition("/")[0].replace("completions", "chat"), unfolded)


@each_transcript
def test_cut_before_its_last_reason_it_ends_in_an_error_and_releases_no_call(name):
    stream = transcript(name)
    last_reason = max(at for at, each in enumerate(stream) if Read.of(each).stop)
    for length in range(last_reason + 1):
        tracked = play(name, *stream[:length])
        assert (tracked.result, Read.of(tracked.ending).terminals) == (("truncated", "adapter_eof"), ["error"]), length
        assert b"".join(stream).startswith(tracked.released), length
        assert not any(tool in tracked.received for tool in (b"write_file", b"tide_table", b"apply_patch")), length
