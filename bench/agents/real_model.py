"""Cuts a real model's answers at random places, and counts what continuation makes of them.

    python -m bench.agents.real_model http://127.0.0.1:8080/v1 --model m

The server must need no key, and must go on from a trailing assistant message, as llama.cpp does.
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

import httpx

from tests.kit import streams
from tests.kit.processes import Relay
from tests.kit.provider import Provider, Reply
from tests.kit.streams import Read

TOPICS = [
    *("a volcano", "a compiler", "photosynthesis", "a lighthouse", "inflation", "a glacier", "chess", "a vaccine"),
    *("the Moon", "a database", "jazz", "a bicycle", "gravity", "a desert", "democracy", "a telescope", "bread"),
    *("a rainbow", "the internet", "a library", "an earthquake", "a piano", "a battery", "a coral reef", "tea"),
    *("a submarine", "a prime number", "a honeybee", "a map", "a windmill"),
]
SEAMS = {"prefill": "trailing", "verified": None}
LIKENESSES = ("equal", "other length", "other words", "no further word")
COLUMNS = ("finished", *LIKENESSES, "gap or repeat", "reported as cut", "exact prefix")


@dataclass
class Trial:
    dialect: str
    seam: str
    uncut: str
    replies: list[str]  # the model's text in each attempt, as far as it was passed to the relay
    delivered: str
    terminals: list[str]
    outcome: str
    attempts: list[str]

    def columns(self) -> list[str]:
        if self.terminals == ["error"]:
            return ["reported as cut"] + ["exact prefix"] * self.uncut.startswith(self.delivered)
        return ["finished", self._likeness()] + ["gap or repeat"] * (not self._is_what_the_model_wrote())

    def _likeness(self) -> str:
        if self.delivered == self.uncut:
            return "equal"
        if self.outcome == "completed" and not any(map(str.isalnum, self.delivered.removeprefix(self.replies[0]))):
            return "no further word"
        # The relay can only estimate the tokens spent before a cut, so the limit may fall elsewhere.
        shorter, longer = sorted((self.delivered, self.uncut), key=len)
        return "other length" if longer.startswith(shorter) else "other words"

    def _is_what_the_model_wrote(self) -> bool:
        """The last reply is an ending of the sent text, then exactly what was added to it."""
        sent, reply = self.replies[0], self.replies[-1]
        added = self.delivered.removeprefix(sent)
        overlap = reply.removesuffix(added)
        joins = any(text.endswith(overlap) for text in (sent, sent.rstrip()))
        return self.terminals == ["finished"] and self.delivered.startswith(sent) and reply.endswith(added) and joins


class Model:
    def __init__(self, url: str) -> None:
        never_reuse = httpx.Limits(max_keepalive_connections=0)  # a stale connection would be a cut of its own
        self._http = httpx.Client(base_url=url, timeout=300, limits=never_reuse, trust_env=False)

    def frames(self, dialect: str, request: dict):
        with self._http.stream("POST", streams.path(dialect).removeprefix("/v1"), json=request) as response:
            response.raise_for_status()
            pending = b""
            for data in response.iter_bytes():
                *whole, pending = (pending + data).split(b"\n\n")
                yield from (frame + b"\n\n" for frame in whole)


class Cutter:
    """Passes requests on to the model, and drops the first connection after `keep` pieces of text."""

    def __init__(self, model: Model, dialect: str, keep: int) -> None:
        self._model, self._dialect, self._keep = model, dialect, keep
        self.replies: list[list[str]] = []

    def __call__(self, asked) -> Reply:
        keep, pieces = None if self.replies else self._keep, []
        self.replies.append(pieces)
        return Reply(self._pass_on(asked.json, pieces, keep), end="drop" if keep else "eof")

    def _pass_on(self, request: dict, pieces: list[str], keep: int | None):
        for frame in self._model.frames(self._dialect, request):
            if text := Read.of(frame).text:
                pieces.append(text)
            yield frame
            if len(pieces) == keep:
                return


def request_for(dialect: str, topic: str, options: argparse.Namespace) -> dict:
    limit = {"max_output_tokens" if dialect == "responses" else "max_tokens": options.max_tokens}
    return streams.request(dialect, options.model, f"Explain {topic} in one short paragraph.", temperature=0, **limit)


def trials(dialect: str, options: argparse.Namespace, proxy: Provider, relay: Relay):
    model, places = Model(options.url), random.Random(options.seed)
    for topic in TOPICS[: options.answers]:
        request = request_for(dialect, topic, options)
        pieces = [text for frame in model.frames(dialect, request) if (text := Read.of(frame).text)]
        keep = places.randrange(1, max(2, len(pieces)))
        for seam in SEAMS:
            cutter = Cutter(model, dialect, keep)
            headers = proxy.script(cutter).headers
            body = {**request, "model": seam}
            response = relay.http.post(streams.path(dialect), json=body, headers=headers, timeout=300)
            read, row = Read.of(response.raise_for_status().content), relay.row(response)
            replies = ["".join(reply) for reply in cutter.replies]
            reasons = [attempt["reason"] for attempt in row["attempts"]]
            yield Trial(dialect, seam, "".join(pieces), replies, read.text, read.terminals, row["outcome"], reasons)


def relay_config(proxy: Provider, options: argparse.Namespace) -> dict:
    return {
        "upstreams": {seam: proxy.upstream(seam, prefill=style) for seam, style in SEAMS.items()},
        "routes": [{"model": seam, "targets": [{"upstream": seam, "model": options.model}]} for seam in SEAMS],
        # Every request is cut, which would soon spend the retry budget.
        "policy": {"max_continuations": 1, "retry_budget": None, "cooldown": 0, "backoff": 0.01},
    }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the server's base URL, with its /v1")
    parser.add_argument("--model", default="m")
    parser.add_argument("--dialects", nargs="+", choices=streams.WITH_TOOLS, default=streams.WITH_TOOLS)
    parser.add_argument("--answers", type=int, choices=range(1, len(TOPICS) + 1), default=len(TOPICS), metavar="N")
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--details", type=Path, metavar="FILE", help="write each trial's texts here, as JSON lines")
    return parser.parse_args()


def main() -> None:
    options, done = parse_options(), []
    print("| dialect | seam |", " | ".join(COLUMNS), "|\n" + "|---" * (len(COLUMNS) + 2) + "|")
    with (
        tempfile.TemporaryDirectory() as folder,
        Provider() as proxy,
        Relay(folder, relay_config(proxy, options)) as relay,
    ):
        for dialect in options.dialects:
            counts = {seam: Counter() for seam in SEAMS}
            for trial in trials(dialect, options, proxy, relay):
                counts[trial.seam].update(trial.columns())
                done.append(trial)
                if options.details:
                    options.details.write_text("".join(json.dumps(asdict(each)) + "\n" for each in done))
            for seam, count in counts.items():
                print(f"| {dialect} | {seam} |", " | ".join(str(count[name]) for name in COLUMNS), "|", flush=True)


if __name__ == "__main__":
    main()
