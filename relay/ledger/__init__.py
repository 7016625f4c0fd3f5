"""The request rows, on SQLite or PostgreSQL, from one code."""
