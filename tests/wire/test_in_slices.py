"""What is handled a slice at a time comes out as if it had been handled whole."""

import gzip
import json
import random

import pytest
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side

from relay.wire.codings import Inflater, zstd
from relay.wire.fragments import Fragmenter
from relay.wire.jsonx import TooDense
from relay.wire.raw_body import RawBody

MIB = 2**20


@pytest.mark.parametrize("odd", ["plain", "half of \ud83d", float("nan")], ids=["strict", "surrogate", "NaN"])
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"], ids=["", "BOM"])
def test_a_long_list_keeps_its_elements_whatever_looks_like_their_end(odd, start):
    choose = random.Random(1)
    history = [{"text": '"},{"' * choose.randrange(40), "parts": [{"n": n}, {}], "odd": odd} for n in range(9000)]
    document = {"model": "m", "messages": history, "a\\ud": 1.5}
    body = RawBody(start + json.dumps(document).encode())
    assert len(body.data) > MIB
    assert json.dumps([json.loads(bytes(each)) for each in body.elements("messages")]) == json.dumps(history)
    edited = body.edited({"model": "other", "messages": body.elements("messages")})
    assert json.dumps(json.loads(edited)) == json.dumps(document | {"model": "other"})


def test_only_what_stands_outside_strings_makes_a_body_dense():
    dense = json.dumps([[[], '"\\']] * 200_000, separators=(",", ":"))
    RawBody(json.dumps({"messages": [{"content": dense}]}).encode()).require_sparse(["messages"])
    for messages in (dense, f"[{'0,' * MIB}0]"):
        with pytest.raises(TooDense):
            RawBody(f'{{"messages": {messages}}}'.encode()).require_sparse(["messages"])


def test_a_dense_member_can_be_looked_at():
    assert type(RawBody(b'{"prompt": [%b0]}' % (b"0," * MIB)).get("prompt")) is not list


@pytest.mark.parametrize(("coding", "compress"), [(b"gzip", gzip.compress), (b"zstd", zstd.compress)])
@pytest.mark.parametrize("size", [4 * MIB, 4 * MIB + 1])
def test_data_that_compresses_well_inflates_in_small_pieces(coding, compress, size):
    inflater = Inflater(coding)
    pieces = list(inflater.pieces(compress(b"x" * size) * 2, 2 * size))
    assert max(map(len, pieces)) < MIB and b"".join(pieces) == b"x" * size * 2 and inflater.finished


@pytest.mark.parametrize("read", [7, 4099, MIB])
def test_large_frames_reach_the_parser_as_small_fragments(read):
    data = random.Random(read).randbytes(200_001)
    frames = [Frame(Opcode.BINARY, data, False), Frame(Opcode.PING, b"?"), Frame(Opcode.CONT, data[:300], False)]
    frames += [Frame(Opcode.CONT, data), Frame(Opcode.BINARY, b""), Frame(Opcode.BINARY, data[: 2**17])]
    sent = b"".join(frame.serialize(mask=True) for frame in frames)
    fragmenter, parser, messages = Fragmenter(MIB), Protocol(Side.SERVER, max_size=None), [b""]
    for at in range(0, len(sent), read):
        parser.receive_data(fragmenter.feed(sent[at : at + read]))
    for frame in parser.events_received():
        assert len(frame.data) <= 2**16
        if frame.opcode is not Opcode.PING:
            messages[-1] += frame.data
            messages += [b""] * frame.fin
    assert messages == [data + data[:300] + data, b"", data[: 2**17], b""]
