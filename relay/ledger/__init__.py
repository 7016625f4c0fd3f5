"""The request rows, on SQLite or PostgreSQL, in SQL that both take. `formats.py` describes the tables."""
