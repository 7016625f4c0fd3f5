import html
from urllib.parse import quote, quote_plus

import pytest

from relay.core.masking import Masker

KEY = "Vq7/pT2+9fLw&0cYh3Z/sX8aRk5&NdE1uGm"


@pytest.mark.parametrize("escape", [quote_plus, html.escape, lambda text: quote(quote(text, safe=""))])
def test_only_the_key_goes_from_an_escaped_message(escape):
    masked = Masker([KEY]).text(escape(f"The key {KEY} was refused"))
    assert masked == escape("The key ") + "[REDACTED]" + escape(" was refused")


def test_a_key_whose_plus_became_a_space_is_masked():
    assert Masker([KEY]).text(f"got {KEY.replace('+', ' ')}.") == "got [REDACTED]."


def test_a_long_run_of_backslashes_is_read_once():
    """Read again from each of them, this would outlast any test run."""
    body = b"\\" * 2**20
    assert Masker([KEY]).body(body + KEY.encode()) == body + b"[REDACTED]"
