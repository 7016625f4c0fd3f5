"""`relay faults`: a provider that misbehaves on request, for testing clients and the relay."""
