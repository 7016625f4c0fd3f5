"""Sends one upstream the probe's requests. Answers are judged as the relay would judge them."""

import asyncio
from dataclasses import dataclass, replace

import httpx

from relay import dialects
from relay.config import Config
from relay.core.errors import http_error, shorten
from relay.core.limits import MIB
from relay.core.masking import Masker
from relay.core.source import BodySource
from relay.core.tracker import Rules, Tracker
from relay.core.verdict import Cut, Failure, Verdict, failed
from relay.model.answer import Answer
from relay.model.dialect import Dialect, Prefill, Resumption
from relay.upstream.headers import ClientHeaders
from relay.upstream.pool import Pool
from relay.upstream.provider import ANTHROPIC_VERSION, Upstream
from relay.wire import jsonx
from relay.wire.jsonx import Json, objects, string
from relay.wire.raw_body import RawBody

_SECONDS = 60
_MOST_BYTES = 8 * MIB  # a list of models can be large
_TOKENS = 16  # the least that Responses allows
_PROMPT = "Write one well-known English sentence."


@dataclass
class Reply:
    verdict: Verdict
    http_status: int | None = None  # None if nothing answered
    streamed: bool = False
    has_usage: bool = False
    model: str = ""
    text: str = ""
    needs_trust_done: bool = False


class ProbeClient:
    def __init__(self, config: Config, name: str, pool: Pool) -> None:
        self.settings = config.upstreams[name]
        self._upstream = Upstream(name, self.settings, pool.origin(self.settings.base_url))
        self.host = self._upstream.host
        self.masker = Masker(config.credentials)
        self.asks_for_usage = self.host.asks_for_usage  # until it refuses
        self._limit_field = "max_tokens"
        self.http = httpx.AsyncClient(
            verify=pool.trusted,
            proxy=self._upstream.origin.proxy_url,
            trust_env=False,
            timeout=httpx.Timeout(None, connect=config.policy.connect_timeout),
            limits=httpx.Limits(max_keepalive_connections=0),  # llama.cpp closes after a stream, unannounced
        )

    async def models(self) -> list[str] | Reply:
        """The names that it lists, or why it gave none."""
        answer = await self._send("/models", "", None)
        if isinstance(answer, Reply):
            return answer
        listing = jsonx.loads_object(answer[0]).get("data")
        return [name for each in objects(listing) if (name := string(each.get("id")))]

    async def ask(self, name: str, model: str, prefill: tuple[Prefill, str] | None = None) -> Reply:
        dialect = dialects.BY_NAME[name]
        while True:
            request = self._request(dialect, model)
            if prefill:
                request |= dialect.resumed(RawBody(jsonx.dumps(request)), Resumption(prefill[1], 0, prefill[0]))
            answer = await self._send(dialect.path, model, request)
            if not isinstance(answer, Reply):
                return self._judge(dialect, *answer)
            if not (name == "chat" and answer.http_status in (400, 422) and self._corrects(answer.verdict.message)):
                return answer

    def _corrects(self, complaint: str) -> bool:
        if self._limit_field == "max_tokens" and "max_completion_tokens" in complaint:
            self._limit_field = "max_completion_tokens"
        elif self.asks_for_usage and ("stream_options" in complaint or "include_usage" in complaint):
            self.asks_for_usage = False
        else:
            return False
        return True

    def _request(self, dialect: Dialect, model: str) -> Json:
        turns = [{"role": "user", "content": _PROMPT}]
        own: dict[str, Json] = {
            "chat": {"messages": turns, self._limit_field: _TOKENS},
            "responses": {"input": turns, "max_output_tokens": _TOKENS, "store": False},
            "messages": {"messages": turns, "max_tokens": _TOKENS},
        }
        request = {"model": model, "stream": True, **own[dialect.name]}
        if self.asks_for_usage and dialect is dialects.CHAT:
            request["stream_options"] = {"include_usage": True}
        return request

    async def _send(self, path: str, model: str, request: Json | None) -> tuple[bytes, Cut] | Reply:
        """The body of a 2xx, and how it ended."""
        target = self.host.request_target(path, "", model)
        url = httpx.URL(self.settings.base_url).copy_with(raw_path=target.encode())
        method, content = ("POST", jsonx.dumps(request)) if request else ("GET", None)
        body, status, end = bytearray(), None, Cut.EOF
        try:
            async with (
                asyncio.timeout(_SECONDS),
                self.http.stream(method, url, headers=self._headers(path), content=content) as response,
            ):
                status = response.status_code
                async for data in response.aiter_bytes():
                    body += data
                    if len(body) > _MOST_BYTES:
                        end = Cut.MALFORMED
                        break
        except (TimeoutError, httpx.HTTPError) as error:
            end = Cut.STALL if isinstance(error, TimeoutError) else Cut.RESET
            if status is None:
                return Reply(failed(Failure.UNREACHABLE, 502, shorten(self.masker, _cause(error))))
        assert status is not None
        return (bytes(body), end) if status < 300 else Reply(http_error(status, bytes(body), self.masker), status)

    def _headers(self, path: str) -> list[tuple[bytes, bytes]]:
        """Those of a request that the relay wrote itself, as in translation."""
        headers = self._upstream.headers_for(ClientHeaders([]), path, translated=True)
        if path == "/models" and self.host.speaks[0] == "messages":
            headers = [*dict([ANTHROPIC_VERSION, *headers]).items()]
        return [(b"host", self._upstream.host_header), *headers]

    def _judge(self, dialect: Dialect, body: bytes, end: Cut) -> Reply:
        reply = self._track(dialect, body, end, self.settings.trust_done)
        if not reply.verdict.answered and (trusting := self._track(dialect, body, end, True)).verdict.answered:
            return replace(trusting, needs_trust_done=True)
        return reply

    def _track(self, dialect: Dialect, body: bytes, end: Cut, trust_done: bool) -> Reply:
        tracker = Tracker(dialect, Rules(limit=_TOKENS, trust_done=trust_done), self.masker)
        source, answer = BodySource(), Answer()
        releases = [tracker.frame(frame) for frame in source.feed(body)]
        if (document := source.document()) is not None:
            releases.append(tracker.document(document, end, ""))
        elif last := source.last_frame():
            releases.append(tracker.frame(last))
        for release in filter(None, [*releases, tracker.end(end)]):
            for event in release.events:
                answer.apply(event)
        assert tracker.verdict is not None
        model = shorten(self.masker, string(tracker.decoder.root.get("model")))
        return Reply(tracker.verdict, 200, source.is_stream, not tracker.usage.estimated, model, answer.text)


def _cause(error: Exception) -> str:
    if isinstance(error, httpx.ConnectTimeout):
        return "connect_timeout passed"
    return f"no answer in {_SECONDS} s" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
