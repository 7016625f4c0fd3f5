"""Times the rules in-process, at a size and at ten times that size. Linear work takes about ten times as long.

Exits with 1 if any takes over 25 times as long.
"""

import argparse
import gc
import sys
from functools import partial
from itertools import permutations
from time import process_time

from bench.kit import payloads
from bench.kit.measuring import MB, Table, add_picker, picked, require
from relay import dialects, translation
from relay.core.masking import Masker
from relay.model.history import Cleaner, Entry, Flaws
from relay.translation.envelope import Maker
from relay.wire import jsonx
from relay.wire.raw_body import RawBody
from tests.kit import streams
from tests.kit.tracking import track

_WORST_RATIO = 25  # quadratic work gives 100; caches alone can give more than 10
_TRIES = 3
_DIRECTIONS = list(permutations(streams.WITH_TOOLS, 2))
_KEY = "0123456789abcdefghijklmnopqrstuvwxyzABCD"
_SHORT_KEY = "ten-chars!"
# name: (how it opens, what repeats). Most are a pattern's beginning that never comes to a match.
_HOSTILE = {
    "prose": ("", "The request failed. "),
    "the key, over and over": ("", _KEY),
    "near misses of the key": ("", _KEY[:11] + " "),
    "a short key, over and over": ("", _SHORT_KEY),
    "sk- prefixes": ("", "sk-"),
    "short sk_ words": ("", "sk_" + "a" * 19 + "-"),
    "one unfinished JWT": ("", "eyJ"),
    "dotted JWT starts": ("", "eyJa.."),
    "URLs with no @": ("", "://a:b"),
    "one password with no @": ("://a:", ":"),
    "one user with no colon": ("://", "a"),
    "query names": ("", "?key&api_key"),
    "Bearer, over and over": ("", "Bearer "),
    "Bearer, then blanks": ("Bearer", " \t"),
    "Bearer, then dotted words": ("Bearer ", "a."),
    "Bearer%20, over and over": ("", "bearer%20"),
}


def _tracking(dialect, reads):
    whole = b"".join(reads)
    return partial(track, dialect, *reads), lambda done: (done.verdict.outcome, done.received) == ("completed", whole)


def large_frame(line_end, size):
    stream = b"".join(streams.frames("chat", "x" * size, split=lambda text: [text])).replace(b"\n", line_end)
    return _tracking("chat", [stream[at : at + 1000] for at in range(0, len(stream), 1000)])


def fragmented_call(dialect, fragments):
    def split(text):
        return [text[at : at + 4] for at in range(0, len(text), 4)]

    return _tracking(dialect, streams.frames(dialect, "", f'{{"a":"{"word" * (fragments - 2)}"}}', split))


def masking(opening, repeated, size):
    message = f"{opening}{repeated * (size // len(repeated))} {_KEY} end"
    masker = Masker([_KEY, _SHORT_KEY, "dummy"])
    return partial(masker.text, message), lambda masked: _KEY[:12] not in masked and masked.endswith(" end")


def repair(dialect, calls):
    """Every other call is broken."""

    def request(numbers):
        pairs = (payloads.call_and_result(dialect, each, '{"a":' if each % 2 else "{}", "done") for each in numbers)
        return payloads.with_history(dialect, [item for pair in pairs for item in pair])

    body, repaired = jsonx.dumps(request(range(calls))), jsonx.dumps(request(range(0, calls, 2)))

    def run():
        own, parsed, cleaner = dialects.BY_NAME[dialect], RawBody(body), Cleaner(Flaws(cut_calls=True))
        entries = (Entry(raw, jsonx.loads_exact(raw)) for raw in parsed.elements(own.history_key))
        edited = parsed.edited({own.history_key: own.cleaned(entries, cleaner)})
        return cleaner.removed_calls, edited

    return run, (calls // 2, repaired).__eq__


def translated_request(client, spoken, size):
    body = jsonx.dumps(payloads.agent_request(client, size))

    def run():
        return translation.write(
            translation.read(client, RawBody(body)), Maker("a", spoken, "m"), {}, streams=True
        ).body

    return run, lambda written: written.count(b"def load") == body.count(b"def load")


def many_calls(client, spoken, count):
    frames = streams.frames(spoken, "", calls=[("f", '{"a":1}')] * count)
    run = partial(track, spoken, *frames, client_dialect=client)
    return run, lambda done: len(streams.Read.of(done.received).calls) == count


# name: (given a size, the work and a check of its result; the larger size)
CASES = {
    "frame in 1 KB reads, LF (bytes)": (partial(large_frame, b"\n"), 30 * MB),
    "frame in 1 KB reads, CRLF (bytes)": (partial(large_frame, b"\r\n"), 30 * MB),
    **{f"call, {each} (fragments)": (partial(fragmented_call, each), 100_000) for each in streams.WITH_TOOLS},
    **{f"masking {name} (bytes)": (partial(masking, *shape), MB) for name, shape in _HOSTILE.items()},
    **{f"repair, {each} (calls)": (partial(repair, each), 10_000) for each in streams.WITH_TOOLS},
    **{f"request, {a} to {b} (bytes)": (partial(translated_request, a, b), 10 * MB) for a, b in _DIRECTIONS},
    **{f"answer, {b} to {a} (calls)": (partial(many_calls, a, b), 5000) for a, b in _DIRECTIONS},
}


def least_milliseconds(run, is_right):
    def once():
        gc.collect()
        began = process_time()
        result = run()
        spent = process_time() - began
        require(is_right(result), "a wrong result")
        return spent * 1000

    return min(once() for _ in range(_TRIES))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_picker(parser)
    patterns = parser.parse_args().k
    if not (names := [name for name in CASES if picked(name, patterns)]):
        parser.error(f"-k matches none of: {'; '.join(CASES)}")
    table, ratios = Table(f"CPU ms (least of {_TRIES})", "work", "size", "at a tenth", "at that size", "ratio"), []
    for name in names:
        build, size = CASES[name]
        small, large = (least_milliseconds(*build(each)) for each in (size // 10, size))
        ratios.append(large / small)
        table.add(name, size, small, large, ratios[-1])
    return max(ratios) > _WORST_RATIO


if __name__ == "__main__":
    sys.exit(main())
