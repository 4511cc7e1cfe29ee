"""Finding the spans and log records of a user, conversation or trace in serialised OTLP requests."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agentlens_otel.dialects import Reader
from agentlens_otel.otlp.reading import NO_TRACE_ID, decode_pairs
from agentlens_otel.store.erasure import Subject
from agentlens_otel.store.outbox import Signal

# The type of request, and its fields from the outside in.
_SHAPES: dict[Signal, tuple[Any, str, str, str]] = {
    "traces": (ExportTraceServiceRequest, "resource_spans", "scope_spans", "spans"),
    "logs": (ExportLogsServiceRequest, "resource_logs", "scope_logs", "log_records"),
}


class SubjectSearch:
    """Finds a subject by the attributes of each record and its resource, so it needs no whole trace."""

    def __init__(self, reader: Reader, subject: Subject, values: Sequence[str]) -> None:
        self._reader = reader
        self._subject = subject
        self._values = set(values)
        self._spellings = {
            text.encode(errors="replace") for value in values for text in (value, json.dumps(value)[1:-1])
        }
        # An attribute that is a number is not stored as digits.
        self._may_be_number = any(value.lstrip("-").replace(".", "", 1).isdecimal() for value in values)

    def traces_in(self, signal: Signal, body: bytes) -> Iterator[str]:
        """The ids of the traces in which a record names the subject."""
        if not (self._may_be_number or any(spelling in body for spelling in self._spellings)):
            return
        kind, resources, scopes, records = _SHAPES[signal]
        for by_resource in getattr(kind.FromString(body), resources):
            is_all = self._is_named_by(by_resource.resource)
            for by_scope in getattr(by_resource, scopes):
                for record in getattr(by_scope, records):
                    if record.trace_id not in (b"", NO_TRACE_ID) and (is_all or self._is_named_by(record)):
                        yield record.trace_id.hex()

    def without(self, trace_ids: Collection[str], signal: Signal, body: bytes) -> bytes:
        """The request less the records of these traces or of the subject. Empty if none is left."""
        kind, resources, scopes, records = _SHAPES[signal]
        request, is_cut = kind.FromString(body), False
        for by_resource in getattr(request, resources):
            is_all = self._is_named_by(by_resource.resource)
            for by_scope in getattr(by_resource, scopes):
                some = getattr(by_scope, records)
                for index in reversed(range(len(some))):
                    if is_all or some[index].trace_id.hex() in trace_ids or self._is_named_by(some[index]):
                        del some[index]
                        is_cut = True
            _drop_empty(getattr(by_resource, scopes), records)
        _drop_empty(getattr(request, resources), scopes)
        return request.SerializeToString() if is_cut else body

    def _is_named_by(self, holder: Any) -> bool:
        stated = self._reader.stated_ids(self._subject, decode_pairs(holder.attributes))
        return not self._values.isdisjoint(stated)


def _drop_empty(groups: Any, field: str) -> None:
    for index in reversed(range(len(groups))):
        if not getattr(groups[index], field):
            del groups[index]
