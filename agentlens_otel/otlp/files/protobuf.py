"""OTLP protobuf files: one request, or the Collector's requests that each follow their length."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agentlens_otel.model import Event, Span
from agentlens_otel.otlp.reading import has_valid_ids, read_logs, read_spans

# The tag of a request's only field. It is also a line feed, which JSON may begin with.
REQUEST_TAG = b"\n"
_LENGTH_BYTES = 4


def read_protobuf(data: bytes) -> list[Span | Event] | None:
    """None if these bytes are not OTLP."""
    requests = [_request(message) for message in ([data] if data[:1] == REQUEST_TAG else _frames(data))]
    if not all(requests):
        return None
    return [item for request in requests for item in request or ()]


def _frames(data: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(data):
        start = position + _LENGTH_BYTES
        position = start + int.from_bytes(data[position:start])
        if not start < position <= len(data):
            yield b""
            return
        yield data[start:position]


def _request(message: bytes) -> list[Span | Event] | None:
    """Nothing in the bytes names the signal: they are traces if they hold a span with proper ids."""
    try:
        traces = ExportTraceServiceRequest.FromString(message)
        scopes = (scope for resource in traces.resource_spans for scope in resource.scope_spans)
        if any(has_valid_ids(span) for scope in scopes for span in scope.spans):
            return list(read_spans(traces))
    except DecodeError:
        pass
    try:
        return list(read_logs(ExportLogsServiceRequest.FromString(message)))
    except DecodeError:
        return None
