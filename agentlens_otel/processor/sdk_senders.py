"""Handing our OTLP requests to the host program's own span exporter and logger provider."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util import BoundedList
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, set_span_in_context

from agentlens_otel.emit.names import SCOPE
from agentlens_otel.emit.senders import Sender, SendError
from agentlens_otel.otlp.reading import parse_spans, read_logs


def _context(trace_id: str, span_id: str | None) -> SpanContext:
    return SpanContext(int(trace_id, 16), int(span_id or "0", 16), False, TraceFlags(TraceFlags.SAMPLED))


class SpanExporterSender(Sender):
    """Hands evaluation spans and forwarded spans to the program's own exporter, one call at a time."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter
        self._lock = threading.Lock()

    def send(self, request: bytes) -> None:
        self.export(
            [
                ReadableSpan(
                    span.name,
                    _context(span.trace_id, span.span_id),
                    _context(span.trace_id, span.parent_id) if span.parent_id else None,
                    Resource(dict(span.resource)),
                    dict(span.attributes),
                    start_time=span.start_ns,
                    end_time=span.end_ns,
                    instrumentation_scope=InstrumentationScope(span.scope),
                )
                for span in parse_spans(request)
            ]
        )

    def export(self, spans: Sequence[ReadableSpan]) -> None:
        name = type(self._exporter).__name__
        try:
            with self._lock:
                outcome = self._exporter.export(spans)
        except Exception as error:
            raise SendError(f"{name} raised {type(error).__name__}") from error
        if outcome is SpanExportResult.FAILURE:
            raise SendError(f"{name} reported a failure")


class LoggerSender(Sender):
    """Hands evaluation events to the program's own logger provider."""

    def __init__(self, logger_provider: Any) -> None:
        self._logger = logger_provider.get_logger(SCOPE)

    def send(self, request: bytes) -> None:
        for record in read_logs(ExportLogsServiceRequest.FromString(request)):
            parent = set_span_in_context(NonRecordingSpan(_context(record.trace_id, record.span_id)))
            self._logger.emit(
                event_name=record.name,
                timestamp=record.time_ns,
                context=parent,
                attributes=dict(record.attributes),
            )


class _ScoredSpan(ReadableSpan):
    """A copy of an ended span, with its run's scores added.

    An ended span cannot be changed, and a plain copy would forget how much its limits dropped.
    """

    def __init__(self, span: ReadableSpan, extra: Mapping[str, Any]) -> None:
        events, links = BoundedList.from_seq(None, span.events), BoundedList.from_seq(None, span.links)
        events.dropped, links.dropped = span.dropped_events, span.dropped_links
        super().__init__(
            span.name, span.context, span.parent, span.resource, {**(span.attributes or {}), **extra}, events,
            links, span.kind, status=span.status, start_time=span.start_time, end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )  # fmt: skip
        self._dropped_attributes = span.dropped_attributes

    @property
    def dropped_attributes(self) -> int:
        return self._dropped_attributes


def scored_copy(span: ReadableSpan, attributes: Mapping[str, Any]) -> ReadableSpan:
    return _ScoredSpan(span, attributes) if attributes else span
