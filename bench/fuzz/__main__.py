"""Fuzzes the SSE framer, a dialect's answers or the translation of its requests.

atheris has no build for Python 3.15, so this runs on 3.14, as docs/development.md shows. The corpus is then replayed
in the project's own environment.

Each distinct failure is shrunk and printed, and the run goes on. Exits with 1 if there was any.
"""

import argparse
import contextlib
import multiprocessing
import random
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["relay"]):
    from bench.fuzz import inputs
    from bench.fuzz.targets import CONTROL_BYTES, TARGETS

_SEED_CONTROLS = (0, 0b10, 0b10000, 0b1000000, 0b10000000)
_LONGEST_INPUT = {"framer": 512}  # it is also fed a byte at a time


def failure_of(check, data):
    """What tells one failure from another, and the error."""
    try:
        check(data)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return (type(error), place.filename, place.lineno, isinstance(error, AssertionError) and str(error)), error
    return None, None


def shrunk(check, data, kind):
    """Drops whole frames, and then ever shorter runs of bytes, while it fails in the same way."""
    control = data[:CONTROL_BYTES]

    def without_runs(parts, sizes, glue):
        for size in sizes:
            for at in reversed(range(len(parts))):
                shorter = parts[:at] + parts[at + size :]
                if failure_of(check, control + glue(shorter))[0] == kind:
                    parts = shorter
        return glue(parts)

    body = without_runs(data[CONTROL_BYTES:].split(b"\n\n"), [1], b"\n\n".join)
    return control + without_runs(body, [256, 64, 16, 7, 4, 3, 2, 1], bytes)


def fuzz(target, seconds, folder, finds_file, finds):
    check, known, seen = TARGETS[target], inputs.words(target), set()

    def try_one(data):
        kind = failure_of(check, data)[0] if len(data) > CONTROL_BYTES else None
        if kind and kind not in seen:
            seen.add(kind)
            finds.value += 1
            data = shrunk(check, data, kind)
            last_lines = "".join(traceback.format_exception(failure_of(check, data)[1], limit=-3))
            with finds_file.open("a") if finds_file else contextlib.nullcontext(sys.stdout) as out:
                print(f"\n## fuzz: {target}\n```\nTARGETS[{target!r}]({data!r})\n{last_lines}```", file=out, flush=True)

    def mutate(data, longest, seed):
        choose = random.Random(seed)
        if target != "framer" and choose.random() < 0.6:
            control = data[:CONTROL_BYTES] if choose.random() < 0.8 else choose.randbytes(CONTROL_BYTES)
            with contextlib.suppress(ValueError, RecursionError):
                return (control + inputs.reshaped(data[CONTROL_BYTES:], known, choose))[:longest]
        return atheris.Mutate(data, longest)

    corpus = folder / target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, body in enumerate(inputs.seeds(target)):
        for control in _SEED_CONTROLS:
            (corpus / f"seed-{number}-{control}").write_bytes(bytes([control, number % 256]) + body)
    (folder / f"{target}.dict").write_text(inputs.dictionary(known))
    options = {
        "dict": folder / f"{target}.dict",
        "max_total_time": seconds,
        "max_len": _LONGEST_INPUT.get(target, 9000),
        "timeout": 300,  # shrinking counts towards it
        "artifact_prefix": f"{folder}/",
        "print_final_stats": 1,
    }
    flags = [f"-{name}={value}" for name, value in options.items()]
    atheris.Setup([sys.argv[0], str(corpus), *flags], try_one, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--corpus", type=Path, help="keep the corpus in this folder, and go on from it")
    parser.add_argument("--finds", type=Path, help="append failures to this file")
    given = parser.parse_args()
    forks = multiprocessing.get_context("fork")  # libFuzzer ends its process without returning
    finds = forks.Value("i")
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.corpus or Path(scratch)
        fuzzer = forks.Process(target=fuzz, args=(given.target, given.seconds, folder, given.finds, finds))
        fuzzer.start()
        fuzzer.join()
        replay = ["uv", "run", "-q", "python", "-m", "bench.fuzz.replay", given.target, folder / given.target]
        finds.value += bool(subprocess.run(replay).returncode)
    print(f"{given.target}: {finds.value} distinct failures; libFuzzer exited with {fuzzer.exitcode}")
    return bool(finds.value or fuzzer.exitcode)


if __name__ == "__main__":
    sys.exit(main())
