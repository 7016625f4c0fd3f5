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
FORMS = [
    "Explain {} in one short paragraph.",
    "Give a numbered list of three short facts about {}.",
    "Describe {} in two sentences.",
    "Write a Python function that returns a short fact about {}.",
]
SEAMS = {"verified": None, "prefill": "trailing"}
COLUMNS = ("cuts", "finished", "equal", "well short", "gap or repeat", "reported as cut")


@dataclass
class Trial:
    seam: str
    uncut: str
    replies: list[str]  # the model's text in each attempt, as far as it was passed to the relay
    delivered: str
    terminals: list[str]
    attempts: list[str]

    def columns(self) -> list[str]:
        finished = self.terminals == ["finished"]
        counts = {
            "cuts": True,
            "finished": finished,
            "equal": finished and self.delivered == self.uncut,
            "well short": finished and self._is_well_short(),
            "gap or repeat": not _is_joined(self.delivered, self.replies[0], self.replies[1:], finished),
            "reported as cut": self.terminals == ["error"],
        }
        return [name for name in COLUMNS if counts[name]]

    def _is_well_short(self) -> bool:
        """Under half of the uncut answer in all, or under a quarter of what was missing."""
        sent, got, uncut = len(self.replies[0]), len(self.delivered), len(self.uncut)
        return got < uncut / 2 or got - sent < (uncut - sent) / 4


def _is_joined(delivered: str, sent: str, replies: list[str], finished: bool) -> bool:
    """Whether each reply was discarded, or was an ending of the text so far and then just what was added to it."""
    if not replies:
        return delivered == sent
    reply, later = replies[0], replies[1:]
    ways = [sent] if later or not finished else []
    for text in (sent, sent.rstrip()):
        rests = [reply[size:] for size in range(len(reply) + 1) if text.endswith(reply[:size])]
        ways += [text + new for rest in rests for new in (rest, rest.lstrip().removeprefix("</end>"))]
    return any(delivered.startswith(way) and _is_joined(delivered, way, later, finished) for way in ways)


class Model:
    def __init__(self, url: str, dialect: str) -> None:
        never_reuse = httpx.Limits(max_keepalive_connections=0)  # a stale connection would be a cut of its own
        self._http = httpx.Client(base_url=url, timeout=300, limits=never_reuse, trust_env=False)
        self._path = streams.path(dialect).removeprefix("/v1")

    def frames(self, request: dict):
        with self._http.stream("POST", self._path, json=request) as response:
            response.raise_for_status()
            pending = b""
            for data in response.iter_bytes():
                *whole, pending = (pending + data).split(b"\n\n")
                yield from (frame + b"\n\n" for frame in whole)


class Cutter:
    """Plays the start of an answer and drops the connection. Later requests go to the model."""

    def __init__(self, model: Model, start: list[bytes]) -> None:
        self._model, self._start = model, start
        self.replies: list[list[str]] = []

    def __call__(self, asked) -> Reply:
        frames, end = (self._model.frames(asked.json), "eof") if self.replies else (self._start, "drop")
        self.replies.append([])
        return Reply(self._noting(frames, self.replies[-1]), end=end)

    def _noting(self, frames, pieces: list[str]):
        for frame in frames:
            pieces.append(Read.of(frame).text)
            yield frame


def answers(model: Model, options: argparse.Namespace):
    """Requests whose answers end by themselves, with the frames of those answers."""
    limit = {"max_output_tokens" if options.dialect == "responses" else "max_tokens": options.max_tokens}
    for number, topic in enumerate(random.Random(options.seed).sample(TOPICS, options.answers)):
        prompt = FORMS[number % len(FORMS)].format(topic)
        request = streams.request(options.dialect, options.model, prompt, temperature=0, **limit)
        frames = list(model.frames(request))
        with_text = [at for at, frame in enumerate(frames) if Read.of(frame).text]
        if options.cuts < len(with_text) < options.max_tokens * 0.9:
            yield request, frames, with_text


def trials(options: argparse.Namespace, proxy: Provider, relay: Relay):
    model, places = Model(options.url, options.dialect), random.Random(options.seed)
    for request, frames, with_text in answers(model, options):
        uncut, cuts = Read.of(b"".join(frames)).text, sorted(places.sample(with_text[:-1], options.cuts))
        prefilled = places.choice(cuts)  # one is enough: at temperature 0, each gives much the same text
        for seam, last in [*(("verified", last) for last in cuts), ("prefill", prefilled)]:
            cutter = Cutter(model, frames[: last + 1])
            headers, body = proxy.script(cutter).headers, {**request, "model": seam}
            response = relay.http.post(streams.path(options.dialect), json=body, headers=headers, timeout=600)
            read, row = Read.of(response.raise_for_status().content), relay.row(response)
            replies = ["".join(reply) for reply in cutter.replies]
            yield Trial(seam, uncut, replies, read.text, read.terminals, [each["reason"] for each in row["attempts"]])


def relay_config(proxy: Provider, options: argparse.Namespace) -> dict:
    return {
        "upstreams": {seam: proxy.upstream(seam, prefill=style) for seam, style in SEAMS.items()},
        "routes": [{"model": seam, "targets": [{"upstream": seam, "model": options.model}]} for seam in SEAMS],
        # Every request is cut, which would soon spend the retry budget.
        "policy": {"retry_budget": None, "cooldown": 0, "backoff": 0.01, "hedge_after": None},
    }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the server's base URL, with its /v1")
    parser.add_argument("--model", default="m")
    parser.add_argument("--dialect", choices=streams.WITH_TOOLS, default="chat")
    parser.add_argument("--answers", type=int, choices=range(1, len(TOPICS) + 1), default=len(TOPICS), metavar="N")
    parser.add_argument("--cuts", type=int, default=5, help="for each answer")
    parser.add_argument("--max-tokens", type=int, default=160, help="answers that come near it are left out")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--details", type=Path, metavar="FILE", help="write each trial's texts here, as JSON lines")
    return parser.parse_args()


def main() -> None:
    options, done = parse_options(), []
    with (
        tempfile.TemporaryDirectory() as folder,
        Provider() as proxy,
        Relay(folder, relay_config(proxy, options)) as relay,
    ):
        for trial in trials(options, proxy, relay):
            done.append(trial)
            if options.details:
                options.details.write_text("".join(json.dumps(asdict(each)) + "\n" for each in done))
    print("| seam |", " | ".join(COLUMNS), "|\n" + "|---" * (len(COLUMNS) + 1) + "|")
    for seam in SEAMS:
        count = Counter(name for trial in done if trial.seam == seam for name in trial.columns())
        print(f"| {seam} |", " | ".join(str(count[name]) for name in COLUMNS), "|")


if __name__ == "__main__":
    main()
