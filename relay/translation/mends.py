"""Corrects a setting that the relay chose or carried over, when a model refuses it."""

import re
from collections.abc import Iterator
from typing import Any

from relay.wire.jsonx import Json, integer, obj, string

Mends = dict[str, Any]

FOR_ONE_REQUEST = frozenset({"signatures", "wrong_calls", "no_thinking", "room", "prefill"})  # others are remembered

_LIMIT_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_NAMES_A_LIMIT = re.compile(r"max_?(completion_?|output_?|new_?)?tokens|(completion|output) tokens", re.I)
_HIGHEST = re.compile(
    r"(?:at most|less than or equal to|<=|\[1,|between 1 and|maximum value(?: of| is)?) ?`?(\d{1,9})"
    r"|> (\d{1,9}), which is|to (\d{1,9}) \(exclusive"
)
_WINDOW = re.compile(r"(?:maximum context length is|context limit: \d+ \+ \d+ >) (\d{1,9})")
_INPUT = re.compile(r"\b(\d{1,9})(?: in the messages| input tokens| of text input| \+ \d+ >)")
_LEAST_ROOM = 4096  # tokens. With any less, an agent does better to compact
_THOUSANDS = re.compile(r"(?<=\d)(?<!\[1),(?=\d{3}\b)")
_BAD_SIGNATURE = re.compile(
    r"(invalid|corrupted).{0,12}signature|signature.{0,40}(invalid|not valid)|invalid_encrypted"
    r"|encrypted.content.{0,120}(verif|decrypt)|thinking.{0,80}cannot be modified|required following item",
    re.I,
)
_UNKNOWN_FIELD = re.compile(
    r"stream_options|include_usage|extra[ _](inputs|forbidden|fields)|additional properties"
    r"|(unknown|unrecognized|unexpected) (field|key|name|param|request argument)",
    re.I,
)
_MISSING = re.compile(r"missing|must be passed|required", re.I)
_UNSUPPORTED = re.compile(r"support|unknown|unrecognized|unexpected|not (allowed|permitted|enabled|available)", re.I)
_DROPPED = ("temperature", "top_p", "parallel_tool_calls")
_ABOVE_HIGH = ("xhigh", "max")
_EFFORTS = ("none", "minimal", "low", "medium", "high", *_ABOVE_HIGH)


def mend_for_any(words: str, *, asked_for_usage: bool, has_signatures: bool, has_wrong_calls: bool) -> Mends:
    """For a request in any dialect. `words` are those of a 400 or a 422."""
    if asked_for_usage and _UNKNOWN_FIELD.search(words):
        return {"stream_options": "drop"}
    if has_signatures and _BAD_SIGNATURE.search(words):
        return {"signatures": True}
    return {"wrong_calls": True} if has_wrong_calls else {}


def mend_for_translated(words: str, sent: Json, tried: Mends, *, has_signatures: bool) -> Mends:
    """`sent` has the settings that the relay wrote."""
    if "thought_signature" in words and _MISSING.search(words):
        return {"thought_signature": True}
    if _BAD_SIGNATURE.search(words):  # such words also name thinking, which is not at fault
        return {"signatures": True} if has_signatures else {}
    if "must start with a thinking block" in words:  # the client has lost it
        return {"no_thinking": True}
    if "reasoning_content" in words:
        return {"reasoning_content": "add" if _MISSING.search(words) else "remove"}
    return next(({key: value} for key, value in _named_in(words, sent) if key not in tried), {})


def mend_for_overflow(words: str, sent: Json) -> Mends:
    """Some servers refuse a request whose input fits, because its limit does not fit behind that."""
    window, used = _WINDOW.search(words), _INPUT.search(words)
    room = int(window[1]) - int(used[1]) if window and used else 0
    return {"room": room} if _LEAST_ROOM <= room < _limit_in(sent) else {}


def mended_limit(limit: int, mends: Mends) -> int:
    return int(min(limit, mends.get("limit", limit), mends.get("room", limit)))


def mended_effort(effort: str, mends: Mends) -> str:
    """A model that refuses one effort may take another."""
    if effort in _ABOVE_HIGH and f"effort {effort}" in mends:
        effort = "high"
    return "" if "effort" in mends or f"effort {effort}" in mends else effort


def _limit_in(sent: Json) -> int:
    return next(filter(None, (integer(sent.get(key)) for key in _LIMIT_KEYS)), 0)


def _named_in(words: str, sent: Json) -> Iterator[tuple[str, Any]]:
    """The likeliest first."""
    if _NAMES_A_LIMIT.search(words) and (found := _HIGHEST.search(_THOUSANDS.sub("", words))):
        highest = int(found[1] or found[2] or int(found[3]) - 1)
        if 0 < highest < _limit_in(sent):
            yield "limit", highest
    if "max_tokens" in sent and "max_completion_tokens" in words:
        yield "limit_key", "max_completion_tokens"
    yield from ((key, "drop") for key in _DROPPED if key in sent and key in words)
    if "stop" in sent and re.search(r"\bstop\b", words):
        yield "own_stops", True
    if obj(sent.get("thinking")).get("type") == "adaptive" and re.search(r"adaptive|thinking\.type", words, re.I):
        yield "thinking_budget", True
    if "summary" in obj(sent.get("reasoning")) and "summar" in words:
        yield "summary", False
    if "include" in sent and re.search(
        r"(?<!values )\binclude\b|encrypted.content\W{1,2}is not supported", words, re.I
    ):
        yield "include", "drop"
    yield from _of_reasoning(words, sent)
    if re.search(r"(length of|must be) 9\b|\b(nine|9) (letters|char|alpha)", words) and re.search(
        r"(\b|_)ids?\b", words, re.I
    ):
        yield "short_ids", True
    if re.search(r"\buser\W{0,2} (\w+ ){0,2}after (\w+ ){0,2}\W?tool\b", words, re.I):
        yield "filler_after_results", True


def _of_reasoning(words: str, sent: Json) -> Iterator[tuple[str, Any]]:
    effort = string(
        sent.get("reasoning_effort") or obj(sent.get("reasoning") or sent.get("output_config")).get("effort")
    )
    is_quoted = effort in _EFFORTS and re.search(rf"['\"`]{effort}['\"`]", words)
    refuses_it_all = re.search(r"reasoning|thinking", words, re.I) and _UNSUPPORTED.search(words)
    if "effort" in words.lower() or (is_quoted and _UNSUPPORTED.search(words)):
        if effort:
            yield f"effort {effort}" if is_quoted or effort in _ABOVE_HIGH else "effort", True
    elif refuses_it_all and (effort or "thinking" in sent):
        yield ("thinking", "drop") if "thinking" in sent else ("effort", True)
