"""OTLP protobuf messages as the model's spans and events. Values are decoded when first needed."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from agentlens_otel.model import Event, Span

NO_TRACE_ID = bytes(16)
NO_SPAN_ID = bytes(8)
_PARENT_IS_REMOTE = trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_ENTRY_KINDS = (trace_pb2.Span.SPAN_KIND_SERVER, trace_pb2.Span.SPAN_KIND_CONSUMER)


def decode_value(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [decode_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return {pair.key: decode_value(pair.value) for pair in value.kvlist_value.values}
    return None if kind is None else getattr(value, kind)


class Attributes(Mapping[str, Any]):
    """Indexes the keys once; a value is decoded each time it is asked for, and only then."""

    __slots__ = ("_pairs",)

    def __init__(self, pairs: Iterable[KeyValue]) -> None:
        self._pairs = {pair.key: pair for pair in pairs}

    def __getitem__(self, key: str) -> Any:
        return decode_value(self._pairs[key].value)

    def get(self, key: str, default: Any = None) -> Any:
        pair = self._pairs.get(key)
        return default if pair is None else decode_value(pair.value)

    def __contains__(self, key: object) -> bool:
        return key in self._pairs

    def __iter__(self) -> Iterator[str]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)


def has_valid_ids(span: trace_pb2.Span) -> bool:
    trace_id, span_id = span.trace_id, span.span_id
    return len(trace_id) == 16 and len(span_id) == 8 and trace_id != NO_TRACE_ID and span_id != NO_SPAN_ID


def read_span(span: trace_pb2.Span, resource: Mapping[str, Any], scope: str) -> Span:
    parent, status, events = span.parent_span_id, span.status, span.events
    return Span(
        span.trace_id.hex(),
        span.span_id.hex(),
        parent.hex() if parent and parent != NO_SPAN_ID else None,
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        (status.message or "error") if status.code == trace_pb2.Status.STATUS_CODE_ERROR else None,
        Attributes(span.attributes),
        [Event(e.name, e.time_unix_nano, Attributes(e.attributes)) for e in events] if events else (),
        resource,
        scope,
        span.trace_state,
        span.kind in _ENTRY_KINDS or bool(span.flags & _PARENT_IS_REMOTE),
        span.dropped_attributes_count,
    )


def read_spans(request: ExportTraceServiceRequest) -> Iterator[Span]:
    for resource_spans in request.resource_spans:
        resource = Attributes(resource_spans.resource.attributes)
        for scope_spans in resource_spans.scope_spans:
            scope = scope_spans.scope.name
            for span in scope_spans.spans:
                yield read_span(span, resource, scope)


def read_logs(request: ExportLogsServiceRequest) -> Iterator[Event]:
    for resource_logs in request.resource_logs:
        for scope_logs in resource_logs.scope_logs:
            for record in scope_logs.log_records:
                attributes = Attributes(record.attributes)
                yield Event(
                    name=record.event_name or str(attributes.get("event.name", "")),
                    time_ns=record.time_unix_nano or record.observed_time_unix_nano,
                    attributes=attributes,
                    body=decode_value(record.body),
                    trace_id=record.trace_id.hex(),
                    span_id=record.span_id.hex(),
                )
