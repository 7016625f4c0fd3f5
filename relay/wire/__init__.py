"""Bytes and their encodings. Nothing here knows what an answer is."""
