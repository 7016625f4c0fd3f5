"""Whether the standard OTEL_* variables ask for spans. OpenTelemetry is imported only if they do."""

import os

from relay.telemetry.logs import log
lazy from relay.telemetry.spans import Spans

_PROTOCOLS = ("http/protobuf", "grpc")


def from_environment() -> Spans | None:
    """The variables may be meant for another program, so those that cannot be followed do not stop the relay."""
    exporters = {name.strip() for name in _setting("OTEL_TRACES_EXPORTER").split(",")} - {""}
    has_endpoint = _setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    if _setting("OTEL_SDK_DISABLED") == "true" or "none" in exporters or not (exporters or has_endpoint):
        return None
    protocol = _setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL") or _PROTOCOLS[0]
    if exporters and "otlp" not in exporters:
        cause = "OTEL_TRACES_EXPORTER must be otlp or none"
    elif protocol not in _PROTOCOLS:
        cause = f"OTEL_EXPORTER_OTLP_PROTOCOL must be {' or '.join(_PROTOCOLS)}"
    else:
        try:
            return Spans(protocol)
        except ImportError:
            cause = "OTEL_* variables ask for spans, which need the otel extra: pip install '.[otel]'"
        except Exception as error:  # its text could quote OTEL_EXPORTER_OTLP_HEADERS
            cause = f"OpenTelemetry refused an OTEL_* variable with {type(error).__name__}"
    log.warning("tracing_off", cause=cause)
    return None


def _setting(*names: str) -> str:
    return next((value for name in names if (value := os.environ.get(name, "").strip().lower())), "")
