"""Plays a fuzzer's corpus through the compiled build, which checks types that the sources do not."""

import sys
from pathlib import Path

from bench.fuzz.targets import CONTROL_BYTES, TARGETS

if __name__ == "__main__":
    target, corpus = sys.argv[1:]
    for file in Path(corpus).iterdir():
        if len(data := file.read_bytes()) > CONTROL_BYTES:
            TARGETS[target](data)
