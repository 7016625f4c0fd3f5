"""A span for each request and for each attempt, built on a thread from the finished record.

An upstream is told of its attempt's span long before that is built, so the ids are derived from the request's id.
"""

import hashlib
import threading
from collections import deque
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, StatusCode, TraceFlags

from relay.accounting.record import AttemptRecord, Record, storable
from relay.core.verdict import LOST
from relay.telemetry import logs
from relay.wire import jsonx
from relay.wire.jsonx import Json

_MOST_WAITING = 10_000
_PERIOD = 0.1
_CLOSING_PATIENCE = 1
_OPERATIONS = {"chat": "chat", "responses": "chat", "messages": "chat", "completions": "text_completion"}

_Subject = Record | AttemptRecord


class _ChosenIds(IdGenerator):
    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Spans:
    def __init__(self, protocol: str) -> None:
        defaults = Resource.create({"service.name": "relay", "service.version": version("relay")})
        self._ids = _ChosenIds()
        self._provider = TracerProvider(
            resource=defaults.merge(OTELResourceDetector().detect()), id_generator=self._ids, shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(_exporter(protocol)))
        self._tracer = self._provider.get_tracer("relay")
        self._waiting: deque[Record] = deque(maxlen=_MOST_WAITING)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="spans", daemon=True)
        self._thread.start()

    def traceparent(self, record: Record, attempt: AttemptRecord) -> bytes:
        """The header for this attempt's upstream request."""
        trace_id = _trace_id(record)
        decision = self._provider.sampler.should_sample(_callers_context(record), trace_id, "").decision
        return b"00-%032x-%016x-%02x" % (trace_id, _span_id(record, attempt), decision is Decision.RECORD_AND_SAMPLE)

    def add(self, record: Record) -> None:
        """Call it before the row is made, which then names the trace also if the caller began none."""
        record.trace_id = f"{_trace_id(record):032x}"
        self._waiting.append(record)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_CLOSING_PATIENCE)

    def _run(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(_PERIOD)
            while self._waiting:
                record = self._waiting.popleft()
                try:
                    self._build(record)
                except Exception as error:
                    logs.bug(record.id, error)
        self._provider.shutdown()

    def _build(self, record: Record) -> None:
        operation = "embeddings" if record.path == "/v1/embeddings" else _OPERATIONS.get(record.dialect)
        self._ids.trace_id = _trace_id(record)
        request = self._emit(record, record, f"relay {record.dialect}", _callers_context(record), _of_request(record))
        if request.get_span_context().trace_flags.sampled:
            parent = trace.set_span_in_context(request)
            for attempt in record.attempts:
                name = " ".join(filter(None, (operation or record.dialect, storable(attempt.model))))
                self._emit(record, attempt, name, parent, _of_attempt(attempt, operation))

    def _emit(
        self, record: Record, subject: _Subject, name: str, parent: Context | None, attributes: Json
    ) -> trace.Span:
        if verdict := subject.verdict:
            attributes |= {
                "relay.outcome": verdict.outcome.value,
                "relay.reason": verdict.reason,
                "relay.status": verdict.status,
                "error.type": verdict.reason if verdict.outcome in LOST else None,
            }
        known = {key: storable(v) if isinstance(v, str) else v for key, v in attributes.items() if v is not None}
        started, ended = (
            int((record.started_at + moment - record.started) * 1e9)
            for moment in (subject.started, subject.ended or record.ended or subject.started)
        )
        self._ids.span_id = _span_id(record, subject)
        kind = SpanKind.SERVER if subject is record else SpanKind.CLIENT
        span = self._tracer.start_span(name, parent, kind, known, start_time=started)
        if "error.type" in known:
            span.set_status(StatusCode.ERROR)  # with no description: a provider's message is text
        span.end(ended)
        return span


def _of_request(record: Record) -> Json:
    """Tokens are on the attempts alone, or a sum over a trace would count them twice."""
    return {
        "gen_ai.request.model": record.model,
        "url.path": record.path,
        "http.response.status_code": record.http_status,
        "relay.request_id": record.id,
        "relay.client": record.client,
        "relay.dialect": record.dialect,
        "relay.transport": record.transport,
        "relay.route": record.route,
        "relay.upstream": record.upstream,
        "relay.attempts": len(record.attempts),
    }


def _of_attempt(attempt: AttemptRecord, operation: str | None) -> Json:
    verdict, first_output = attempt.verdict, attempt.first_output
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": attempt.upstream,
        "gen_ai.request.model": attempt.model,
        "gen_ai.response.model": jsonx.string((attempt.stated or {}).get("model"))[:256] or None,
        "gen_ai.response.finish_reasons": [storable(verdict.reason)] if verdict and verdict.answered else None,
        "gen_ai.response.time_to_first_chunk": first_output and first_output - attempt.started,
        "relay.attempt.kind": attempt.kind,
        "relay.dialect": attempt.dialect,
        "relay.provider_request_id": attempt.provider_request_id,
        "relay.cost_usd": attempt.cost,
    }
    if usage := attempt.usage:
        attributes |= {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
            "relay.usage.estimated": usage.estimated,
        }
    return attributes


def _exporter(protocol: str) -> SpanExporter:
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter()


def _callers_context(record: Record) -> Context | None:
    if record.traceparent is None:
        return None
    _, trace_id, span_id, flags = (int(part, 16) for part in record.traceparent[:55].split(b"-"))
    return trace.set_span_in_context(NonRecordingSpan(SpanContext(trace_id, span_id, True, TraceFlags(flags))))


def _trace_id(record: Record) -> int:
    return int(record.trace_id, 16) if record.trace_id else _derived(record.id, 16)


def _span_id(record: Record, subject: _Subject) -> int:
    """An attempt's place in the list would not do: one that is corrected and sent again is taken out."""
    attempt = "" if subject is record else f"{subject.upstream}/{subject.started}"
    return _derived(f"{record.id}/{attempt}", 8)


def _derived(name: str, size: int) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=size).digest())
