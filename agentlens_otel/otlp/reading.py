"""OTLP protobuf messages as the model's spans and events. Values are decoded when first needed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from agentlens_otel.model import Event, LazySpan, Span
from agentlens_otel.otlp.span_schema import MergedRequest, SpanMessage, SpansRequest

NO_TRACE_ID = bytes(16)
NO_SPAN_ID = bytes(8)
_STRING_TAG = 0x0A
_PARENT_IS_REMOTE = trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_ENTRY_KINDS = (trace_pb2.Span.SPAN_KIND_SERVER, trace_pb2.Span.SPAN_KIND_CONSUMER)


def decode_value(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [decode_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return decode_pairs(value.kvlist_value.values)
    return None if kind is None else getattr(value, kind)


def decode_pairs(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: decode_value(pair.value) for pair in pairs}


class _Attributes(Mapping[str, Any]):
    """Over a map of serialised values. A value is decoded each time it is asked for, and only then."""

    __slots__ = ("_encoded", "_names")

    def __init__(self, encoded: Mapping[str, bytes]) -> None:
        self._encoded = encoded
        self._names: list[str] | None = None

    def __getitem__(self, key: str) -> Any:
        if key not in self._encoded:
            raise KeyError(key)
        return self.get(key)

    def get(self, key: str, default: Any = None) -> Any:
        value = self._encoded.get(key)
        if value is None:
            return default
        # Most values are one string: its field tag, its length at 7 bits a byte, and the text.
        if (size := len(value)) > 2 and value[0] == _STRING_TAG:
            if value[1] < 128:
                start, length = 2, value[1]
            else:
                start, length = 3, value[1] - 128 + value[2] * 128
            if start + length == size and value[start - 1] < 128:
                return value[start:].decode()
        return decode_value(AnyValue.FromString(value))

    def __contains__(self, key: object) -> bool:
        return key in self._encoded

    def __iter__(self) -> Iterator[str]:
        if self._names is None:
            # A protobuf map's own order differs from process to process.
            self._names = sorted(self._encoded)
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._encoded)


def has_valid_ids(span: trace_pb2.Span) -> bool:
    trace_id, span_id = span.trace_id, span.span_id
    return len(trace_id) == 16 and len(span_id) == 8 and trace_id != NO_TRACE_ID and span_id != NO_SPAN_ID


class _OtlpSpan(LazySpan):
    __slots__ = ()
    _readers: ClassVar[Mapping[str, Callable[[Any], Any]]] = {
        "trace_id": lambda span: span.trace_id.hex(),
        "events": lambda span: [
            Event(e.name, e.time_unix_nano, _Attributes(e.attributes)) for e in span.events
        ],
        "trace_state": lambda span: span.trace_state,
        "is_entry": lambda span: span.kind in _ENTRY_KINDS or bool(span.flags & _PARENT_IS_REMOTE),
        "dropped_attributes": lambda span: span.dropped_attributes_count,
    }

    def __init__(self, message: Any, resource: Mapping[str, Any], scope: str) -> None:
        self._source = message
        self.span_id = message.span_id.hex()
        parent = message.parent_span_id
        self.parent_id = parent.hex() if parent and parent != NO_SPAN_ID else None
        self.name = message.name
        self.start_ns = message.start_time_unix_nano
        self.end_ns = message.end_time_unix_nano
        status = message.status
        self.error = _error(status) if status else None
        self.attributes = _Attributes(message.attributes)
        self.resource = resource
        self.scope = scope


def _error(encoded: bytes) -> str | None:
    status = trace_pb2.Status.FromString(encoded)
    return (status.message or "error") if status.code == trace_pb2.Status.STATUS_CODE_ERROR else None


def parse_spans(request: bytes) -> list[Span]:
    """Of a serialised request that is known to be valid."""
    spans: list[Span] = []
    for by_resource in SpansRequest.FromString(request).resource_spans:
        resource = _Attributes(by_resource.resource.attributes)
        for by_scope in by_resource.scope_spans:
            scope = by_scope.scope.name
            spans += [_OtlpSpan(span, resource, scope) for span in by_scope.spans]
    return spans


def attribute_names(request: bytes) -> Iterable[str]:
    """Of all the spans in a valid serialised request, without making an object for any of them."""
    names: Iterable[str] = MergedRequest.FromString(request).resource_spans.scope_spans.spans.attributes
    return names


def parse_content(span: bytes) -> tuple[Mapping[str, Any], list[Event]]:
    """The attributes and events of a serialised span."""
    parsed = _OtlpSpan(SpanMessage.FromString(span), {}, "")
    return parsed.attributes, list(parsed.events)


def read_spans(request: ExportTraceServiceRequest) -> list[Span]:
    return parse_spans(request.SerializeToString())


def read_logs(request: ExportLogsServiceRequest) -> Iterator[Event]:
    for resource_logs in request.resource_logs:
        for scope_logs in resource_logs.scope_logs:
            for record in scope_logs.log_records:
                attributes = decode_pairs(record.attributes)
                yield Event(
                    name=record.event_name or str(attributes.get("event.name", "")),
                    time_ns=record.time_unix_nano or record.observed_time_unix_nano,
                    attributes=attributes,
                    body=decode_value(record.body),
                    trace_id=record.trace_id.hex(),
                    span_id=record.span_id.hex(),
                )
