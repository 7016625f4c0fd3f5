"""Figures and rows as people read them, on the page and in a terminal. What is unknown is a dash, never zero."""

from relay.accounting.totals import is_translated
from relay.wire.jsonx import Json

UNKNOWN = "-"


def text(value: object) -> str:
    """Spells out control and direction characters, with which a name could rewrite what is around it."""
    written = UNKNOWN if value is None else str(value)
    return written if written.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in written)


def count(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def compact(value: int | None) -> str:
    for size, suffix in ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "k")):
        if value is not None and value >= max(size, 10_000):
            return f"{value / size:.1f}{suffix}"
    return count(value)


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    if 0 < share < 0.0001:
        return "<0.01%"
    return f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"


def dollars(amount: float | None, unpriced: int = 0, estimated: int = 0) -> str:
    """A tilde says that it holds an estimate, and a plus that attempts of unknown price are left out."""
    if amount is None:
        return UNKNOWN
    decimals = 4 if 0 < amount < 1 else 2 if amount < 1000 else 0
    shown = "<$0.0001" if 0 < amount < 0.0001 else f"${amount:,.{decimals}f}"
    return ("~" if estimated and amount else "") + shown + ("+" if unpriced else "")


def summed_dollars(figures: Json, name: str = "cost_usd") -> str:
    return dollars(figures[name], figures["unpriced"], figures["estimated"])


def summed_tokens(figures: Json) -> str:
    return ("~" if figures["estimated"] else "") + compact(figures["input_tokens"] + figures["output_tokens"])


def doubts(figures: Json) -> list[str]:
    """What the marks on these figures mean."""
    notes = {
        "estimated": "~ Attempts whose tokens are estimated, since the provider gave no count",
        "unpriced": "+ Attempts of unknown price, left out of the costs",
    }
    return [f"{note}: {figures[name]:,}." for name, note in notes.items() if figures[name]]


def cost(row: Json) -> str:
    """Of a request: all that is known, even if one attempt has no price."""
    known = [attempt["cost_usd"] for attempt in row["attempts"] if attempt["cost_usd"] is not None]
    return dollars(sum(known) if known else None, row["unpriced"], row["cost_estimated"])


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return UNKNOWN
    if milliseconds < 1000:
        return f"{milliseconds:.0f}ms"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes}m{seconds:02}s" if minutes else f"{milliseconds / 1000:.1f}s"


def tokens(usage: Json | None) -> str:
    return UNKNOWN if usage is None else summed_tokens(usage)


def usage(counts: Json | None) -> str:
    if counts is None:
        return "no usage"
    cached = f" ({counts['cached_tokens']:,} cached)" if counts["cached_tokens"] else ""
    reasoning = f" ({counts['reasoning_tokens']:,} reasoning)" if counts["reasoning_tokens"] else ""
    mark = ", estimated" if counts["estimated"] else ""
    return f"{counts['input_tokens']:,} in{cached}, {counts['output_tokens']:,} out{reasoning}{mark}"


def outcome(row: Json) -> str:
    return row["outcome"] or "open"


def reason(either: Json) -> str:
    """Empty where it adds nothing to the outcome."""
    return "" if either["reason"] in (None, either["outcome"]) else text(either["reason"])


def story(row: Json) -> str:
    """How each attempt ended. Empty for a request that went well at once."""
    attempts = row["attempts"]
    if len(attempts) <= 1:
        return "" if row["outcome"] in (None, "completed") else text(row["reason"])
    return text(" > ".join(f"{each['upstream']}: {each['reason'] or row['reason'] or 'open'}" for each in attempts))


def facts(row: Json) -> list[tuple[str, str]]:
    """What is known of a request, with a label for each."""
    return _known(
        ("Started", row["started_at"]),
        ("Client", row["client"]),
        ("Path", row["path"]),
        ("Protocol", f"{row['dialect']}, {row['transport']}"),
        ("Route", row["route"]),
        ("Upstream", row["upstream"]),
        ("HTTP status", row["http_status"]),
        ("Provider status", row["provider_status"]),
        *_shared_facts(row),
        ("Cost", _cost_in_words(row, row["attempts"])),
        ("Withheld calls", row["withheld_calls"] or None),
        ("Repaired calls", row["repaired_calls"] or None),
        ("Trace id", row["trace_id"]),
        ("Response id", row["response_id"]),
    )


def attempt_facts(attempt: Json, row: Json) -> list[tuple[str, str]]:
    return _known(
        *_shared_facts(attempt),
        ("Cost", _cost_in_words(attempt, [attempt])),
        ("Translated", f"{row['dialect']} to {attempt['dialect']}" if is_translated(attempt, row["dialect"]) else None),
        ("Provider's id", attempt["provider_request_id"]),
        *evidence_facts(attempt["evidence"]),
    )


def evidence_facts(evidence: Json | None) -> list[tuple[str, str]]:
    if not evidence:
        return []
    return _known(
        ("Received", f"{count(evidence.get('frames'))} frames, {count(evidence.get('bytes'))} bytes"),
        ("Last event", evidence.get("last_event")),
        ("Final silence", duration(evidence.get("silence_ms"))),
        ("Headers", ", ".join(f"{name}={value}" for name, value in evidence.get("headers", {}).items()) or None),
    )


def _shared_facts(either: Json) -> list[tuple[str, object]]:
    error = either["error"]
    return [
        ("Model", either["model"]),
        ("Status", either["status"]),
        ("Error", error and f"{error['code']}: {error['message']}"),
        ("First output", duration(either["first_output_ms"])),
        ("Took", duration(either["duration_ms"])),
        ("Tokens", usage(either["usage"])),
    ]


def _cost_in_words(either: Json, attempts: list[Json]) -> str:
    known = [each for each in attempts if each["cost_usd"] is not None]
    unpriced = sum(bool(each["usage"]) and each["cost_usd"] is None for each in attempts)
    if not known:
        return "not yet known" if either["outcome"] is None else "no price is known" if unpriced else "no usage"
    estimated = any(each["cost_usd"] and each["usage"] and each["usage"]["estimated"] for each in known)
    notes = ["estimated"] * estimated + [f"without {unpriced} of unknown price"] * bool(unpriced)
    return ", ".join([dollars(sum(each["cost_usd"] for each in known), unpriced, estimated), *notes])


def _known(*labelled: tuple[str, object]) -> list[tuple[str, str]]:
    return [(label, text(value)) for label, value in labelled if value is not None]
