"""Benchmarks, a soak and fuzzers. Run each from the root, as `python -m bench.NAME`."""
