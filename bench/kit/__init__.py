"""What the benchmarks share: payloads, quick sockets, and meters."""
