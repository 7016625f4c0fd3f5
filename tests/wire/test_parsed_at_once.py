"""A body that is parsed at once, for a translation, reads as one that is scanned."""

import pytest

from relay.wire.raw_body import RawBody

BODY = b'{"model":"a","top_p":0.50,"stop":null,"n":{"k":[1.0]},"messages":[{"x":1e400}],"model":"m"}'


@pytest.mark.parametrize("wants_all", [False, True])
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"], ids=["", "BOM"])
def test_members_read_the_same(start, wants_all):
    body = RawBody(start + BODY, wants_all=wants_all)
    assert [*map(body.get, ("model", "top_p", "stop", "n", "absent"))] == ["m", 0.5, None, {"k": [1.0]}, None]
    assert [*map(body.first_byte, ("model", "stop", "messages", "absent"))] == [b'"', b"n", b"[", b""]
    assert bytes(body.exact("top_p")) == b"0.50" and body.repeats_a_key()
    assert not body.has_any(frozenset({"stop", "absent"}))
    assert body.plus({"a": 1}) == start + BODY[:-1] + b',"a":1}'
    assert body.edited({"n": 2}) == b'{"model":"m","top_p":0.50,"stop":null,"n":2,"messages":[{"x":1e400}]}'


@pytest.mark.parametrize(("data", "error"), [(b"[]", TypeError), (b'{"a":', ValueError), (b'{"a":"\xff"}', ValueError)])
def test_what_is_no_object_is_refused_as_ever(data, error):
    with pytest.raises(error):
        RawBody(data, wants_all=True)
