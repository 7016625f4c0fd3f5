"""The text about an upstream's cuts that an operator pastes into a support ticket. It names no client."""

from relay.accounting import display
from relay.core.verdict import Cut
from relay.wire.jsonx import Json

_MEANINGS: dict[str, str] = {
    Cut.EOF: "the response body ended with no final event",
    Cut.NO_TERMINAL: "the stream was closed as done, with no finish reason",
    Cut.RESET: "the connection broke in mid-body",
    Cut.STALL: "the stream went silent until we gave up",
    Cut.MALFORMED: "an event or the body was unreadable",
    Cut.BROKEN_CALL: "a tool call was left unfinished",
}


def text(found: Json) -> str:
    upstream, cuts = display.text(found["upstream"]), found["cuts"]
    rate = f"{cuts:,} of {found['attempts']:,} requests to {upstream} ({display.percent(found['truncation_rate'])})"
    lines = [f"Cut answers from {upstream}", "", f"From {found['since']} to {found['until']},"]
    counted = sum(found["reasons"].values())
    which = f"the latest {counted:,}" if counted < cuts else "they"
    lines += [f"{rate} ended before the answer was finished.", "", f"How {which} ended:"]
    for reason, count in found["reasons"].items():
        lines.append(f"- {count:,}: {_MEANINGS.get(reason, 'cut')} ({display.text(reason)})")
    lines += ["", "Pattern:", *(f"- {sentence}" for sentence in pattern_sentences(found))]
    lines += ["", "The latest, by the provider's request id:", *map(_example, found["examples"])]
    return "\n".join(lines)


def pattern_sentences(found: Json) -> list[str]:
    latest = "the latest " if found["examined"] < found["cuts"] else ""
    sentences = [f"{each['cuts']:,} of {latest}{each['of']:,} cuts came {_when(each)}." for each in found["patterns"]]
    sentences = sentences or ["No duration, silence or size stands out."]
    if (silence := found["stall_silence_ms"]) is not None:
        sentences.append(f"Our own timeout ended the stalls, most often after about {silence / 1000:.1f} s of silence.")
    return sentences


def _when(pattern: Json) -> str:
    value = pattern["value"]
    return {
        "duration_ms": f"about {value / 1000:.1f} s after the request was sent, as a limit on its duration would cause",
        "silence_ms": f"after about {value / 1000:.1f} s of silence, as an idle timeout would cause",
        "frames": f"after {'about ' * (value > 25)}{value:,} event{'s' * (value != 1)}"
        if value
        else "before any event",
        "bytes": f"after about {value:,} bytes",
    }[pattern["measure"]]


def _example(cut: Json) -> str:
    name = cut["provider_request_id"] or "(none given)"
    facts = [cut["started_at"], cut["model"], f"{cut['reason']} after {display.duration(cut['duration_ms'])}"]
    details = [f"{label.lower()}: {value}" for label, value in display.evidence_facts(cut["evidence"])]
    lines = (f"- {name}: {', '.join(filter(None, facts))}", f"  {'; '.join([*details, 'our id: ' + cut['id']])}")
    return "\n".join(map(display.text, lines))
