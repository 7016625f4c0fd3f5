"""A long run of mixed requests and faults."""
