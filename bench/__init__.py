"""Benchmarks, a soak and fuzzers. Run each from the root, as in `python -m bench.speed.wide`."""
