"""Spans, as an OTLP receiver on loopback gets them."""

import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from relay.telemetry import tracing
from tests.kit.processes import QUICK, Relay, eventually
from tests.kit.provider import Reply, http_error, json_reply
from tests.kit.streams import Read, ask, frames, until

GOOD = frames("chat", "one two three four")
CALLERS_SPAN = "00f067aa0ba902b7"


class Receiver(otlp_grpc.TraceServiceServicer):
    def __init__(self):
        self.batches = []

    def Export(self, request, _):
        self.batches += request.resource_spans
        return otlp.ExportTraceServiceResponse()

    def trace(self, trace_id, count):
        """The request's span, and then its attempts'."""

        def arrived():
            spans = [span for batch in self.batches for scope in batch.scope_spans for span in scope.spans]
            spans = [span for span in spans if span.trace_id.hex() == trace_id]
            return len(spans) >= count and sorted(spans, key=lambda span: span.start_time_unix_nano)

        return eventually(arrived)


def attributes(subject):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in subject.attributes}


def under(trace_id, flags="01"):
    return {"traceparent": f"00-{trace_id}-{CALLERS_SPAN}-{flags}"}


@pytest.fixture(scope="module")
def receiver():
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            if self.path == "/v1/traces":
                receiver.Export(otlp.ExportTraceServiceRequest.FromString(body), None)
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        receiver.url = f"http://127.0.0.1:{server.server_port}"
        yield receiver
        server.shutdown()


@pytest.fixture(scope="module")
def config(provider):
    upstreams = {name: provider.upstream(name, prefill="trailing") for name in "ab"}
    return {"upstreams": upstreams, "policy": {**QUICK, "max_continuations": 1}}


@pytest.fixture(scope="module")
def relay(tmp_path_factory, config, receiver):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}
    with Relay(tmp_path_factory.mktemp("spans"), config, **variables) as running:
        yield running


@pytest.mark.parametrize(
    ("kind", "reason", "replies"),
    [
        ("failover", "upstream_error", [http_error(503, message="a secret of the provider"), GOOD]),
        ("continuation", "adapter_eof", [Reply(until(GOOD, "two")), frames("chat", " three four")]),
    ],
)
def test_attempts_are_under_the_request_and_upstreams_under_the_attempts(
    relay, provider, receiver, kind, reason, replies
):
    trace_id, script = kind.encode().hex().zfill(32), provider.script(*replies)
    answer = ask(relay, "chat", script, under(trace_id), prompt="a secret of the user")
    assert Read.of(answer.content).text == "one two three four"
    request, lost, won = spans = receiver.trace(trace_id, 3)
    assert [span.parent_span_id.hex() for span in spans] == [CALLERS_SPAN, *[request.span_id.hex()] * 2]
    parents = [f"00-{trace_id}-{span.span_id.hex()}-01" for span in (lost, won)]
    assert [asked.headers["traceparent"] for asked in script.asked] == parents and parents[0] != parents[1]
    assert [(span.name, span.kind, span.status.code) for span in spans] == [
        ("relay chat", Span.SPAN_KIND_SERVER, Status.STATUS_CODE_UNSET),
        ("chat m", Span.SPAN_KIND_CLIENT, Status.STATUS_CODE_ERROR),
        ("chat m", Span.SPAN_KIND_CLIENT, Status.STATUS_CODE_UNSET),
    ]
    assert attributes(request)["relay.request_id"] == answer.headers["x-relay-request-id"]
    assert (attributes(request)["relay.outcome"], attributes(lost)["error.type"]) == ("completed", reason)
    expected = {"relay.attempt.kind": kind, "gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
    assert expected.items() <= attributes(won).items() and attributes(won)["gen_ai.usage.output_tokens"] > 0
    assert lost.end_time_unix_nano <= won.start_time_unix_nano < won.end_time_unix_nano <= request.end_time_unix_nano
    assert not any(word in span.SerializeToString() for span in spans for word in (b"secret", b"two", b"three"))
    assert attributes(receiver.batches[0].resource)["service.name"] == "relay"


@pytest.mark.parametrize("header", [{}, {"traceparent": "nonsense"}, {"traceparent": f"00-{'a' * 32}-{'0' * 16}-01"}])
def test_without_a_valid_parent_a_trace_begins_and_the_row_names_it(relay, provider, receiver, header):
    script = provider.script(GOOD)
    trace_id = relay.row(ask(relay, "chat", script, header, model="odd \0 name"))["trace_id"]
    request, attempt = receiver.trace(trace_id, 2)
    assert request.parent_span_id == b""
    assert script.asked[0].headers["traceparent"] == f"00-{trace_id}-{attempt.span_id.hex()}-01"


def test_other_paths_have_spans_too(relay, provider, receiver):
    script = provider.script(json_reply({"data": [], "usage": {"prompt_tokens": 3}}))
    relay.http.post("/v1/embeddings", json={"model": "e", "input": "x"}, headers={**script.headers, **under("e" * 32)})
    _, attempt = receiver.trace("e" * 32, 2)
    assert (attempt.name, attributes(attempt)["gen_ai.usage.input_tokens"]) == ("embeddings e", 3)
    assert script.asked[0].headers["traceparent"] == f"00-{'e' * 32}-{attempt.span_id.hex()}-01"


def test_a_trace_that_the_caller_does_not_sample_stays_so(relay, provider, receiver):
    script = provider.script(GOOD)
    ask(relay, "chat", script, under("b" * 32, "00"))
    ask(relay, "chat", script, under("c" * 32))
    receiver.trace("c" * 32, 2)
    assert script.asked[0].headers["traceparent"].endswith("-00")
    assert not any(b"\xbb" * 16 in batch.SerializeToString() for batch in receiver.batches)


def test_workers_send_their_last_spans_as_they_stop_also_over_grpc(tmp_path, config, provider):
    receiver, server = Receiver(), grpc.server(ThreadPoolExecutor(2))
    otlp_grpc.add_TraceServiceServicer_to_server(receiver, server)
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_BSP_SCHEDULE_DELAY": "600000",
        "OTEL_SERVICE_NAME": "front-door",
    }
    server.start()
    try:
        with Relay(tmp_path, config, "--workers", 2, **variables) as relay:
            ask(relay, "chat", provider.script(GOOD), under("d" * 32))
        assert len(receiver.trace("d" * 32, 2)) == 2
        assert attributes(receiver.batches[0].resource)["service.name"] == "front-door"
    finally:
        server.stop(0)


def test_a_collector_that_never_answers_holds_up_neither_requests_nor_the_shutdown(tmp_path, config, provider):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        mute.settimeout(20)
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{mute.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
            "OTEL_BSP_SCHEDULE_DELAY": "20",
        }
        with Relay(tmp_path, config, **variables) as relay:
            ask(relay, "chat", provider.script(GOOD))
            with mute.accept()[0]:
                assert ask(relay, "chat", provider.script(GOOD)).status_code == 200
                relay.process.terminate()
                assert relay.process.wait(15) == 0


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({}, None),
        ({"OTEL_SERVICE_NAME": "x"}, None),
        ({"OTEL_TRACES_EXPORTER": "none", "OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}, None),
        ({"OTEL_SDK_DISABLED": "TRUE", "OTEL_TRACES_EXPORTER": "otlp"}, None),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "otlp or none"),
        ({"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "http/protobuf or grpc"),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, "the otel extra"),
    ],
)
def test_without_the_extra_tracing_is_off_and_says_why_if_it_was_asked_for(monkeypatch, variables, advice):
    told = []
    monkeypatch.setattr(tracing.os, "environ", variables)
    monkeypatch.setattr(tracing.log, "warning", lambda _, cause: told.append(cause))
    monkeypatch.delitem(sys.modules, "relay.telemetry.spans", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    assert tracing.from_environment() is None
    assert [advice in cause for cause in told] == [True] * bool(advice)
