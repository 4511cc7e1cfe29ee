"""Splitting an OTLP request by trace. Each piece is a request of its own, with its resource and scope."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from agentlens_otel.emit.names import SCOPE
from agentlens_otel.otlp.reading import NO_SPAN_ID, NO_TRACE_ID


class Origin(NamedTuple):
    """The ResourceSpans and ScopeSpans (or ResourceLogs and ScopeLogs) that an item came in."""

    by_resource: Any
    by_scope: Any


@dataclass(slots=True)
class SplitSpans:
    """The spans of one request by trace, with a count of them all and of those that were rejected."""

    # Trace id, to the spans of each origin by span id.
    traces: dict[str, list[tuple[Origin, dict[str, Span]]]] = field(default_factory=lambda: defaultdict(list))
    total: int = 0
    rejected: int = 0


def split_spans(request: ExportTraceServiceRequest) -> SplitSpans:
    """Our own evaluation spans, which a Collector may send back, are left out."""
    split = SplitSpans()
    for by_resource in request.resource_spans:
        for by_scope in by_resource.scope_spans:
            if by_scope.scope.name == SCOPE:
                continue
            groups: defaultdict[bytes, dict[str, Span]] = defaultdict(dict)
            split.total += len(by_scope.spans)
            for span in by_scope.spans:
                trace_id, span_id = span.trace_id, span.span_id
                if (
                    len(trace_id) == 16
                    and len(span_id) == 8
                    and trace_id != NO_TRACE_ID
                    and span_id != NO_SPAN_ID
                ):
                    groups[trace_id][span_id.hex()] = span
                else:
                    split.rejected += 1
            origin = Origin(by_resource, by_scope)
            for trace_id, spans in groups.items():
                split.traces[trace_id.hex()].append((origin, spans))
    return split


def spans_request(origin: Origin, spans: Sequence[Span]) -> bytes:
    request = ExportTraceServiceRequest()
    by_resource = request.resource_spans.add(
        resource=origin.by_resource.resource, schema_url=origin.by_resource.schema_url
    )
    by_resource.scope_spans.add(
        scope=origin.by_scope.scope, schema_url=origin.by_scope.schema_url, spans=spans
    )
    return request.SerializeToString()


def split_logs(request: ExportLogsServiceRequest) -> Iterator[tuple[str, int, bytes]]:
    """Trace id (empty for records that have none), number of records, and their request."""
    for by_resource in request.resource_logs:
        for by_scope in by_resource.scope_logs:
            groups = defaultdict(list)
            for record in by_scope.log_records if by_scope.scope.name != SCOPE else ():
                traced = len(record.trace_id) == 16 and record.trace_id != NO_TRACE_ID
                groups[record.trace_id.hex() if traced else ""].append(record)
            for trace_id, records in groups.items():
                piece = ExportLogsServiceRequest()
                copy = piece.resource_logs.add(
                    resource=by_resource.resource, schema_url=by_resource.schema_url
                )
                copy.scope_logs.add(scope=by_scope.scope, schema_url=by_scope.schema_url, log_records=records)
                yield trace_id, len(records), piece.SerializeToString()
