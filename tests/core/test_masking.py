import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.core.masking import Masker

KEY = "Vq7/pT2+9fLw0cYh3ZsX8aRk5NdE1uGm"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"bad key {KEY}.", "bad key [REDACTED]."),
        (f"{KEY[3:15]} and {KEY[:11]}", f"[REDACTED] and {KEY[:11]}"),
        ("got medium-key", "got [REDACTED]"),
        ("none of it: Bearer none", "none of it: Bearer [REDACTED]"),
        ("sent Bearer 9f8e7d6c5b4a39281706 here", "sent Bearer [REDACTED] here"),
        ("a Bearer token is missing", "a Bearer token is missing"),
        ("sk-abcdefgh12345678 is no risk-assessment", "[REDACTED] is no risk-assessment"),
        ("sk-abcdefgh12345678", "[REDACTED]"),
        ("jwt eyJhbGciOi.eyJzdWIi.c2ln end", "jwt [REDACTED] end"),
        ("at https://me:p@ss@host/x?key=abc&y=1", "at https://me:[REDACTED]@host/x?key=[REDACTED]&y=1"),
    ],
)
def test_credentials_go_and_the_rest_stays(text, masked):
    assert Masker(["none"], also=Masker([KEY, "medium-key"])).text(text) == masked


@given(st.integers(0, 300), st.integers(0, len(KEY) - 12), st.integers(12, len(KEY)), st.integers(0, 20))
def test_any_run_of_twelve_is_masked_wherever_it_stands(before, start, length, after):
    text = "." * before + KEY[start : start + length] + "." * after
    assert Masker([KEY]).text(text) == "." * before + "[REDACTED]" + "." * after


def test_a_key_cannot_hide_behind_json_escapes():
    escaped = "".join(f"\\u{ord(character):04x}" for character in KEY)
    assert json.loads(Masker([KEY]).body(f'{{"a": ["{escaped}"]}}'.encode())) == {"a": ["[REDACTED]"]}


@pytest.mark.parametrize("body", [b'{ "error" : 1.10 }', b"<html>\xff</html>"])
def test_a_clean_body_keeps_its_bytes(body):
    assert Masker([KEY]).body(body) == body
