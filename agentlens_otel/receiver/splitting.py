"""Splitting an OTLP request by trace. Each piece is a request of its own, with its resource and scope."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from google.protobuf.wrappers_pb2 import UInt64Value
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from agentlens_otel.emit.names import SCOPE
from agentlens_otel.otlp.reading import NO_SPAN_ID, NO_TRACE_ID
from agentlens_otel.otlp.span_schema import RawRequest


class Origin(NamedTuple):
    """The serialised fields of a ResourceSpans and a ScopeSpans, other than their lists."""

    resource: bytes
    scope: bytes


# Serialised spans by span id, with where they came from.
Group = tuple[Origin, dict[str, bytes]]


@dataclass(slots=True)
class SplitSpans:
    """The spans of one request by trace, with a count of them all and of those that were rejected."""

    traces: dict[str, list[Group]] = field(default_factory=lambda: defaultdict(list))
    # The traces whose root is in the request.
    rooted: set[str] = field(default_factory=set)
    total: int = 0
    rejected: int = 0


def split_spans(request: ExportTraceServiceRequest, serialised: bytes) -> SplitSpans:
    """Spans stay as the bytes they came in. Our own, which a Collector may send back, are left out."""
    split = SplitSpans()
    raw_request = RawRequest.FromString(serialised)
    for by_resource, raw_resource in zip(request.resource_spans, raw_request.resource_spans, strict=True):
        resource = ResourceSpans(resource=by_resource.resource, schema_url=by_resource.schema_url)
        for by_scope, raw_scope in zip(by_resource.scope_spans, raw_resource.scope_spans, strict=True):
            if by_scope.scope.name == SCOPE:
                continue
            groups: defaultdict[bytes, dict[str, bytes]] = defaultdict(dict)
            split.total += len(by_scope.spans)
            for span, raw in zip(by_scope.spans, raw_scope.spans, strict=True):
                trace_id, span_id = span.trace_id, span.span_id
                if (
                    len(trace_id) == 16
                    and len(span_id) == 8
                    and trace_id != NO_TRACE_ID
                    and span_id != NO_SPAN_ID
                ):
                    groups[trace_id][span_id.hex()] = raw
                    if not span.parent_span_id:
                        split.rooted.add(trace_id.hex())
                else:
                    split.rejected += 1
            raw_scope.ClearField("spans")
            origin = Origin(resource.SerializeToString(), raw_scope.SerializeToString())
            for trace_id, spans in groups.items():
                split.traces[trace_id.hex()].append((origin, spans))
    return split


def spans_request(origin: Origin, spans: Iterable[bytes]) -> bytes:
    """Spans may be megabytes, so they are copied only once."""
    pieces = [origin.scope]
    for span in spans:
        pieces += _start_of(2, len(span)), span
    size = sum(map(len, pieces))
    before = origin.resource + _start_of(2, size)
    return b"".join([_start_of(1, len(before) + size), before, *pieces])


@lru_cache(maxsize=2**14)
def _start_of(number: int, size: int) -> bytes:
    """What protobuf writes before a message of this size in this field."""
    # It writes a number as it does a length.
    return bytes([number << 3 | 2]) + (UInt64Value(value=size).SerializeToString()[1:] or b"\0")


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
