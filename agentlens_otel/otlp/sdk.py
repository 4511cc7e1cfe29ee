"""Spans of the OpenTelemetry SDK as the model's spans."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanKind, StatusCode

from agentlens_otel.model import Event, LazySpan, Span


def _is_entry(span: ReadableSpan) -> bool:
    return span.kind in (SpanKind.SERVER, SpanKind.CONSUMER) or bool(span.parent and span.parent.is_remote)


class _SdkSpan(LazySpan):
    __slots__ = ()
    _readers: ClassVar[Mapping[str, Callable[[Any], Any]]] = {
        "events": lambda span: [
            Event(each.name, each.timestamp, each.attributes or {}) for each in span.events
        ],
        "resource": lambda span: span.resource.attributes.copy(),
        "trace_state": lambda span: span.context.trace_state.to_header(),
        "is_entry": _is_entry,
        "dropped_attributes": lambda span: span.dropped_attributes,
    }

    def __init__(self, span: Any) -> None:
        context, parent, status, scope = span.context, span.parent, span.status, span.instrumentation_scope
        self._source = span
        self.trace_id = context.trace_id.to_bytes(16).hex()
        self.span_id = context.span_id.to_bytes(8).hex()
        self.parent_id = parent.span_id.to_bytes(8).hex() if parent else None
        self.name = span.name
        self.start_ns = span.start_time or 0
        self.end_ns = span.end_time or 0
        self.error = (status.description or "error") if status.status_code is StatusCode.ERROR else None
        # A plain dict is quicker to ask than the SDK's wrappers, and stays still while an open span changes.
        self.attributes = span.attributes.copy()
        self.scope = scope.name if scope else ""


def read_sdk_span(span: ReadableSpan) -> Span:
    return _SdkSpan(span)
