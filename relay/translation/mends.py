"""Corrects a setting that the relay chose or carried over, when a model refuses it."""

import re
from typing import Any

from relay.wire.jsonx import Json, integer, obj, string

Mends = dict[str, Any]

FOR_ONE_REQUEST = frozenset({"signatures", "wrong_calls"})  # any other is remembered for the model

_LIMIT_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_NAMES_A_LIMIT = re.compile(r"max_?(completion_?|output_?|new_?)?tokens|(completion|output) tokens", re.I)
_HIGHEST = re.compile(r"(?:at most|less than or equal to|<=|\[1,|maximum value(?: of| is)?) ?`?(\d+)|> (\d+), which is")
_BAD_SIGNATURE = re.compile(
    r"invalid.{0,12}signature|signature.{0,40}invalid|encrypted.content.{0,80}(verif|decrypt)|invalid_encrypted", re.I
)
_UNKNOWN_FIELD = re.compile(
    r"stream_options|include_usage|extra[ _](inputs|forbidden|fields)|additional properties"
    r"|(unknown|unrecognized|unexpected) (field|key|name|param|request argument)",
    re.I,
)
_MISSING = re.compile(r"missing|must be passed|required", re.I)
_DROPPED = ("temperature", "top_p", "parallel_tool_calls")


def mend_for_any(words: str, *, asked_for_usage: bool, has_signatures: bool, has_wrong_calls: bool) -> Mends:
    """For a request in any dialect. `words` are those of a 400 or a 422."""
    if asked_for_usage and _UNKNOWN_FIELD.search(words):
        return {"stream_options": "drop"}
    if has_signatures and _BAD_SIGNATURE.search(words):
        return {"signatures": True}
    return {"wrong_calls": True} if has_wrong_calls else {}


def mend_for_translated(words: str, sent: Json) -> Mends:
    """`sent` has the settings that the relay wrote."""
    limit = next(filter(None, (integer(sent.get(key)) for key in _LIMIT_KEYS)), None)
    highest = _HIGHEST.search(words) if limit and _NAMES_A_LIMIT.search(words) else None
    if limit and highest and 0 < (cap := int((highest[1] or highest[2])[:12])) < limit:
        return {"limit": cap}
    if "max_tokens" in sent and "max_completion_tokens" in words and "max_tokens" in words:
        return {"limit_key": "max_completion_tokens"}
    if "thought_signature" in words:
        return {"thought_signature": True}
    if "reasoning_content" in words:
        return {"reasoning_content": "add" if _MISSING.search(words) else "remove"}
    if "adaptive" in words and "thinking" in sent:
        return {"thinking_budget": True}
    for key in _DROPPED:
        if key in sent and key in words:
            return {key: "drop"}
    if "summar" in words and "reasoning" in sent:
        return {"summary": False}
    if re.search(r"\binclude\b|encrypted content is not supported", words, re.I) and "include" in sent:
        return {"include": "drop"}
    effort = string(
        sent.get("reasoning_effort") or obj(sent.get("reasoning") or sent.get("output_config")).get("effort")
    )
    if (effort or "thinking" in sent) and re.search(r"effort|reasoning|thinking", words, re.I):
        return {"effort": "high" if effort in ("xhigh", "max") else ""}
    if re.search(r"(length of|must be) 9\b|nine", words) and re.search(r"\bid\b", words, re.I):
        return {"short_ids": True}
    return {"filler_after_results": True} if re.search(r"role '?user'? after role '?tool", words, re.I) else {}
