"""Spans of the OpenTelemetry SDK as the model's spans."""

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanKind, StatusCode

from agentlens_otel.model import Event, Span


def read_sdk_span(span: ReadableSpan) -> Span:
    context, parent, status, scope = span.context, span.parent, span.status, span.instrumentation_scope
    assert context is not None, "the SDK gives every span it starts a context"
    return Span(
        f"{context.trace_id:032x}",
        f"{context.span_id:016x}",
        f"{parent.span_id:016x}" if parent else None,
        span.name,
        span.start_time or 0,
        span.end_time or 0,
        (status.description or "error") if status.status_code is StatusCode.ERROR else None,
        span.attributes or {},
        [Event(event.name, event.timestamp, event.attributes or {}) for event in span.events],
        span.resource.attributes,
        scope.name if scope else "",
        context.trace_state.to_header() if context.trace_state else "",
        span.kind in (SpanKind.SERVER, SpanKind.CONSUMER) or bool(parent and parent.is_remote),
        span.dropped_attributes,
    )
