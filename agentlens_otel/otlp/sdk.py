"""Spans of the OpenTelemetry SDK as the model's spans."""

from collections.abc import Mapping
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanKind, StatusCode

from agentlens_otel.model import Event, Span

_ENTRY_KINDS = (SpanKind.SERVER, SpanKind.CONSUMER)
_ERROR = StatusCode.ERROR
# A program's spans nearly always share one resource, which is slow to hash and never changes.
_last_resource: tuple[Resource | None, Mapping[str, Any]] = (None, {})


def _attributes_of(resource: Resource) -> Mapping[str, Any]:
    global _last_resource
    known, attributes = _last_resource
    if known is not resource:
        attributes = dict(resource.attributes)
        _last_resource = resource, attributes
    return attributes


def read_sdk_span(span: ReadableSpan) -> Span:
    """A copy in plain values, which keeps none of the SDK's objects alive."""
    source: Any = span
    context, parent, status, scope = source.context, span.parent, span.status, span.instrumentation_scope
    events, state = span.events, context.trace_state
    return Span(
        context.trace_id.to_bytes(16).hex(),
        context.span_id.to_bytes(8).hex(),
        parent.span_id.to_bytes(8).hex() if parent else None,
        span.name,
        span.start_time or 0,
        span.end_time or 0,
        (status.description or "error") if status.status_code is _ERROR else None,
        source.attributes.copy(),
        [Event(each.name, each.timestamp, dict(each.attributes or {})) for each in events] if events else (),
        _attributes_of(span.resource),
        scope.name if scope else "",
        state.to_header() if state else "",
        span.kind in _ENTRY_KINDS or bool(parent and parent.is_remote),
        span.dropped_attributes,
    )
