"""Coverage-guided fuzzing of everything that reads a provider's or a client's bytes."""
