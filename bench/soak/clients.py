"""The soak's clients. Each says what it saw, so that the ledger can be held to it."""

import asyncio
import json
import random
from collections import Counter, defaultdict

from websockets.asyncio.client import connect

from bench.kit import payloads
from bench.kit.sockets import Client, http_request
from bench.soak.upstream import (
    CLIENTS,
    ECHOES,
    EMBEDDINGS,
    FLOOD,
    FOLDED_WORDS,
    KEYS,
    POLICY_BY_WORDS,
    SPOKEN_BY_WORDS,
    TIMEOUT,
    leaks,
)
from relay.core.masking import REDACTED
from relay.faults import answers, orders
from relay.wire.jsonx import dumps
from tests.kit import streams

FAULT_SHARE = 0.2
WHOLE, FAILED, REFUSED = {"completed"}, {"truncated", "failed"}, {"rejected"}
LEFT = {"cancelled", *WHOLE, *FAILED}  # the answer may have ended before the relay could know
_MOST_REFUSALS = 900  # the ledger keeps only a burst of 1,000
_PATIENCE = 20 * TIMEOUT
_CALL_FAULTS = ("half-call", "bad-call")
_FAULT_WEIGHTS = {name: 0.1 if name == "stall" else 1 for name in orders.FAULTS if name not in ("healthy", "mix")}
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
_TOOLS = {
    "chat": {"type": "function", "function": {"name": "write_file", "parameters": _SCHEMA}},
    "responses": {"type": "function", "name": "write_file", "parameters": _SCHEMA},
    "messages": {"name": "write_file", "input_schema": _SCHEMA},
}
_TURN_ENDINGS = ("response.completed", "response.failed", "response.incomplete", "error")


class Tally:
    def __init__(self, total):
        self.total = total
        self.sent = 0
        self.kinds = Counter()
        self.faulty = 0
        self.refusals = 0
        self.expected = defaultdict(list)  # by trace id, the outcomes that each of its rows may have
        self.problems = defaultdict(list)

    @property
    def is_done(self):
        return self.sent >= self.total

    def check(self, condition, problem, example=""):
        if not condition:
            self.problems[problem].append(example)


class Visitor:
    """One client, with a connection that it keeps for as long as it can."""

    def __init__(self, port, tally, seed):
        self._port, self._tally, self._random = port, tally, random.Random(seed)
        self._client = None
        self._mix = {
            self.wants_a_stream: 55,
            self.wants_json: 20,
            self.takes_turns: 3,  # about four requests each
            self.embeds: 6,
            self.hears_its_key: 2,
            self.leaves: 4,
            self.stops_reading: 0.1,
            self.pauses: 0.1,
            self.stops_sending: 0.1,
            self.has_no_key: 0.3,
        }

    async def run(self):
        while not self._tally.is_done:
            [behave] = self._random.choices([*self._mix], [*self._mix.values()])
            self._kind, self._trace = behave.__name__, self._random.randbytes(16).hex()
            try:
                async with asyncio.timeout(_PATIENCE):
                    await behave()
            except Exception as error:
                self._tally.check(False, f"a client that {self._kind} met {type(error).__name__}", repr(error))
                self._hang_up()
        self._hang_up()

    async def wants_a_stream(self):
        await self._ask_a_model(stream=True)

    async def wants_json(self):
        await self._ask_a_model(stream=False)

    async def takes_turns(self):
        turns, previous = self._random.randint(1, 7), None
        self._count()
        url, headers = f"ws://127.0.0.1:{self._port}/v1/responses", self._headers()
        async with connect(url, additional_headers=headers, proxy=None, open_timeout=None) as socket:
            while True:
                request = self._order("responses", previous_response_id=previous)
                await socket.send(json.dumps({"type": "response.create", **request}))
                texts = [await socket.recv(decode=False)]
                if self._random.random() < 0.03:
                    self._expect(LEFT)
                    socket.transport.abort()
                    return
                while (last := json.loads(texts[-1]))["type"] not in _TURN_ENDINGS:
                    texts.append(await socket.recv(decode=False))
                self._tally.check(not leaks(b"".join(texts)), "a key was in a WebSocket message", texts[-1])
                self._judge(request, b"".join(b"data: %b\n\n" % text for text in texts))
                # A call would need its result in the next turn.
                goes_on = last["type"] == "response.completed" and b"function_call" not in texts[-1]
                previous = last["response"]["id"] if goes_on else None
                if not (turns := turns - 1) or self._tally.is_done:
                    return
                self._count()

    async def embeds(self):
        cut = self._is_faulty()
        response = await self._post("/v1/embeddings", {"model": "embed-cut" if cut else "embed", "input": "hi"})
        self._expect(FAILED if cut else WHOLE)
        if cut:
            self._tally.check(not (response.complete and response.status == 200), "a cut looked whole", "passthrough")
        else:
            self._tally.check(response.complete and response.body == EMBEDDINGS, "a healthy request failed", "embed")

    async def hears_its_key(self):
        choose = self._random.choice
        echo, dialect = choose(ECHOES), choose([*streams.DIALECTS])
        path = choose([streams.path(dialect), "/v1/embeddings"][: 1 if echo in ("frame", "terminal") else 2])
        request = streams.request(dialect, f"{echo}:{choose(['own', 'forwarded'])}", stream=choose([True, False]))
        self._tally.faulty += 1
        # A key of the relay's is never forwarded, so the client brings a second one.
        keys = {"x-api-key": KEYS[choose(CLIENTS)], "authorization": f"Bearer {KEYS['stranger']}"}
        response = self._searched(await (await self._send(http_request(path, dumps(request), self._headers() | keys))))
        self._expect(FAILED)
        self._tally.check(REDACTED.encode() in response.body, "an echoed key left no mark", (path, response.body))

    async def leaves(self):
        dialect = self._random.choice([*streams.DIALECTS])
        request = self._order(dialect, "delay=0.01,", stream=self._random.random() < 0.8)
        await self._send(self._request(streams.path(dialect), request))
        await asyncio.sleep(self._random.choice([0, 0.01, 0.05, 0.2]))
        self._expect(LEFT)
        self._hang_up()

    async def stops_reading(self):
        response = await self._take_a_flood(after=3 * TIMEOUT)
        self._expect({"cancelled"})
        self._tally.check(not response.complete, "a client that stopped reading was not dropped")

    async def pauses(self):
        response = await self._take_a_flood(after=TIMEOUT / 8)
        self._expect(WHOLE)
        self._tally.check(response.complete and response.body == FLOOD, "a client that paused lost its answer")

    async def stops_sending(self):
        await self._be_refused(408, self._request(streams.path("chat"), streams.request("chat"))[:-10])

    async def has_no_key(self):
        await self._be_refused(401, self._request(streams.path("chat"), streams.request("chat"), "stranger"))

    async def _be_refused(self, status, request):
        if self._tally.refusals < _MOST_REFUSALS:
            self._tally.refusals += 1
            response = self._searched(await (await self._send(request)))
            self._expect(REFUSED)
            self._tally.check(response.status == status, f"a request was not refused with {status}", response.status)
            self._hang_up()

    async def _take_a_flood(self, after):
        self._hang_up()  # a new connection has small buffers
        ended = await self._send(self._request(streams.path("chat"), payloads.request("chat", "flood")))
        self._client.transport.pause_reading()
        await asyncio.sleep(after)
        self._client.transport.resume_reading()
        response = await ended
        self._hang_up()
        return response

    async def _ask_a_model(self, stream):
        dialect = self._random.choice([*streams.DIALECTS])
        request = self._order(dialect, stream=stream)
        response = await self._post(streams.path(dialect), request)
        self._tally.check(response.complete, "a tracked response broke off", request)
        body = response.body
        if response.status != 200:
            body = b"data: %b\n\n" % body
        elif not stream:
            body = b"".join(streams.stream_of(dialect, json.loads(body)))
        self._judge(request, body)

    def _order(self, dialect, options="", **fields):
        choose, has_tools = self._random, dialect in streams.WITH_TOOLS
        fault = "healthy"
        if self._is_faulty():
            weights = {name: each for name, each in _FAULT_WEIGHTS.items() if has_tools or name not in _CALL_FAULTS}
            [fault] = choose.choices([*weights], [*weights.values()])
            options += choose.choice(["", "first=1,"])
        if has_tools and choose.random() < 0.3:
            fields["tools"] = [_TOOLS[dialect]]
        lengths = [*POLICY_BY_WORDS, FOLDED_WORDS, *(SPOKEN_BY_WORDS if has_tools else ())]
        options += f"say={choose.choice('01')},words={choose.choice(lengths)}"
        return streams.request(dialect, f"{fault}:{options}", f"task {choose.getrandbits(64)}", **fields)

    def _judge(self, request, body):
        """An answer is either all that the model meant to say, or a part of it and then one error."""
        check, order, read = self._tally.check, orders.parse(request["model"]), streams.Read.of(body)
        meant = answers.compose(request, order.words, say=order.say, must_call=order.fault in _CALL_FAULTS)[0]
        example = (self._kind, request, body[-400:])
        check(len(read.terminals) == 1, "a response did not have one terminal", example)
        if read.terminals == ["finished"]:
            self._expect(WHOLE)
            check((read.text, read.arguments) == (meant.text, meant.arguments), "a cut looked whole", example)
        else:
            self._expect(FAILED)
            streams_calls = POLICY_BY_WORDS.get(order.words, {}).get("tool_calls") == "stream"
            check(streams.DONE not in body and read.events[-1].get("error"), "a cut looked whole", example)
            check(meant.text.startswith(read.text), "text was replayed or changed", example)
            check(streams_calls or not read.arguments, "part of a call was released", example)
            check(order.fault != "healthy", "a healthy request failed", example)

    def _is_faulty(self):
        faulty = self._random.random() < FAULT_SHARE
        self._tally.faulty += faulty
        return faulty

    def _headers(self, name=None):
        key = KEYS[name or self._random.choice(CLIENTS)]
        auth = self._random.choice([{"authorization": f"Bearer {key}"}, {"x-api-key": key}])
        return {**auth, "traceparent": f"00-{self._trace}-{'1' * 16}-01"}  # finds the row even with no response

    def _request(self, path, request, name=None):
        return http_request(path, dumps(request), self._headers(name))

    async def _post(self, path, request):
        return self._searched(await (await self._send(self._request(path, request))))

    async def _send(self, request):
        self._count()
        if self._client is None or self._client.transport.is_closing():
            self._client = await Client.to(self._port)
        return self._client.ask(request)

    def _searched(self, response):
        self._tally.check(not leaks(response.body), "a key was in a response's body", response.body[-400:])
        self._tally.check(not leaks(dumps(response.headers)), "a key was in a response's headers", response.headers)
        return response

    def _count(self):
        self._tally.sent += 1
        self._tally.kinds[self._kind] += 1

    def _expect(self, outcomes):
        self._tally.expected[self._trace].append(outcomes)

    def _hang_up(self):
        if self._client:
            self._client.transport.close()
        self._client = None
