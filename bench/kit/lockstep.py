"""A stream whose next token is sent only when the last has arrived, so that the relay reads one at a time."""

import asyncio
from time import perf_counter

from bench.kit import payloads
from bench.kit.measuring import require
from bench.kit.sockets import LAST_CHUNK, STREAM_HEAD, chunks, http_request
from relay.wire.jsonx import dumps
from tests.kit import streams


class Lockstep:
    """Give `answer` to an upstream, and `play` a client."""

    def __init__(self, dialect, tokens, model="m", pause=0.0, other_clock=None):
        frames = payloads.answer(dialect, tokens)
        first = len(streams.until(frames, ' w0"'))
        self.request = http_request(streams.path(dialect), dumps(payloads.request(dialect, model)))
        self.opening = STREAM_HEAD + chunks(frames[:first])
        self.steps = [chunks([frame]) for frame in frames[first : first + tokens - 1]]
        self.steps.append(chunks(frames[first + tokens - 1 :]) + LAST_CHUNK)
        self.whole = b"".join(frames)
        self.delays = []  # to each token's arrival, from its sending or, for the first, from the request
        self.other_delays = []  # the same, by `other_clock`
        self._pause, self._other_clock = pause, other_clock

    def answer(self, request, transport):
        self._transport, self._left = transport, iter(self.steps)
        transport.write(self.opening)

    async def play(self, client):
        self._note_sending()
        response = await client.ask(self.request, self._on_arrival)
        require(response.complete and response.body == self.whole, "a wrong answer")

    def _on_arrival(self):
        self.delays.append(perf_counter() - self._sent_at)
        if self._other_clock:
            self.other_delays.append(self._other_clock() - self._sent_at_other)
        if (step := next(self._left, None)) is None:
            return
        if self._pause:
            asyncio.get_running_loop().call_later(self._pause, self._send, step)
        else:
            self._send(step)

    def _send(self, step):
        self._note_sending()
        self._transport.write(step)

    def _note_sending(self):
        self._sent_at, self._sent_at_other = perf_counter(), self._other_clock and self._other_clock()
