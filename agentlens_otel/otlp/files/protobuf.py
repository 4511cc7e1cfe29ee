"""OTLP protobuf files: one request, or the Collector's requests that each follow their length."""

from collections.abc import Iterator
from io import BufferedReader

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agentlens_otel.model import Event, Span
from agentlens_otel.otlp.reading import has_valid_ids, read_logs, read_spans

# The tag of a request's only field. It is also a line feed, which JSON may begin with.
REQUEST_TAG = b"\n"
_LENGTH_BYTES = 4
_LONGEST_FRAME = 2**28


def frames(stream: BufferedReader) -> Iterator[bytes]:
    """Each request. One that is cut short, or whose length cannot be one, is given as empty."""
    if stream.peek(1).startswith(REQUEST_TAG):
        yield stream.read()
    while header := stream.read(_LENGTH_BYTES):
        length = int.from_bytes(header)
        message = stream.read(length) if length <= _LONGEST_FRAME else b""
        yield message if len(message) == length else b""


def read_request(message: bytes) -> list[Span | Event] | None:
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
