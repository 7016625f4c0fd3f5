"""What a lost attempt received, kept as a file that can be replayed."""
