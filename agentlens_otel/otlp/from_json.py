"""OTLP/JSON to protobuf.

Protobuf's own JSON parser takes hex ids for base64, refuses a whole request for one odd value, and is
about ten times slower than this.
"""

import base64
import re
from collections.abc import Callable
from typing import Any

import orjson
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from agentlens_otel.errors import InputError

# Protobuf reads back 100 levels of messages, and a map inside a value takes three.
MAX_VALUE_DEPTH = 28
_WRONG_SHAPE = (AttributeError, KeyError, OverflowError, TypeError, ValueError)
_ESCAPE = re.compile(
    rb"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})"
)


def parse_json(data: bytes) -> Any:
    """Raises orjson.JSONDecodeError. Half an emoji, as JavaScript's length limit leaves, becomes U+FFFD."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return orjson.loads(_ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], data))


def traces_from_json(document: Any) -> tuple[ExportTraceServiceRequest, list[str]]:
    """The request, and one problem for each span that had to be left out."""
    request = ExportTraceServiceRequest()
    return request, _fill_request(request, document, "Spans", "spans", "spans", _fill_span)


def logs_from_json(document: Any) -> tuple[ExportLogsServiceRequest, list[str]]:
    """The request, and one problem for each log record that had to be left out."""
    request = ExportLogsServiceRequest()
    return request, _fill_request(request, document, "Logs", "logRecords", "log_records", _fill_record)


def _fill_request(
    request: Any,
    document: Any,
    signal: str,
    items_key: str,
    items_field: str,
    fill: Callable[[Any, Any], None],
) -> list[str]:
    problems = []
    try:
        for resource_json in _listed(document, f"resource{signal}"):
            by_resource = getattr(request, f"resource_{signal.lower()}").add()
            by_resource.schema_url = resource_json.get("schemaUrl") or ""
            _fill_attributes(by_resource.resource, resource_json.get("resource") or {})
            for scope_json in _listed(resource_json, f"scope{signal}"):
                by_scope = getattr(by_resource, f"scope_{signal.lower()}").add()
                by_scope.schema_url = scope_json.get("schemaUrl") or ""
                scope = scope_json.get("scope") or {}
                by_scope.scope.name = scope.get("name") or ""
                by_scope.scope.version = scope.get("version") or ""
                _fill_attributes(by_scope.scope, scope)
                items = getattr(by_scope, items_field)
                for item in _listed(scope_json, items_key):
                    try:
                        fill(items.add(), item)
                    except _WRONG_SHAPE as error:
                        del items[-1]
                        problems.append(f"unreadable entry in {items_key}: {_cause(error)}")
    except _WRONG_SHAPE as error:
        raise InputError(f"not an OTLP/JSON request: {_cause(error)}") from None
    return problems


def _cause(error: Exception) -> str:
    # Other errors quote the value, which may be run content.
    return str(error) if isinstance(error, InputError) else "a field is missing or has the wrong type"


def _listed(parent: Any, key: str) -> list[Any]:
    items = parent.get(key)
    if items is not None and not isinstance(items, list):
        raise InputError(f"{key} must be a list")
    return items or []


def _fill_span(span: trace_pb2.Span, given: dict[str, Any]) -> None:
    get = given.get
    span.trace_id = _id(get("traceId"), 16, "traceId")
    span.span_id = _id(get("spanId"), 8, "spanId")
    if parent := get("parentSpanId"):
        span.parent_span_id = _id(parent, 8, "parentSpanId")
    span.name = get("name") or ""
    span.kind = _enum(get("kind"), trace_pb2.Span.SpanKind)
    span.start_time_unix_nano = int(get("startTimeUnixNano") or 0)
    span.end_time_unix_nano = int(get("endTimeUnixNano") or 0)
    span.trace_state = get("traceState") or ""
    span.flags = int(get("flags") or 0)
    span.dropped_events_count = int(get("droppedEventsCount") or 0)
    span.dropped_links_count = int(get("droppedLinksCount") or 0)
    _fill_attributes(span, given)
    if status := get("status"):
        span.status.code = _enum(status.get("code"), trace_pb2.Status.StatusCode)
        span.status.message = status.get("message") or ""
    for event in get("events") or ():
        added = span.events.add(name=event.get("name"), time_unix_nano=int(event.get("timeUnixNano") or 0))
        _fill_attributes(added, event)
    for link in get("links") or ():
        linked = span.links.add(
            trace_id=_id(link.get("traceId") or "0" * 32, 16, "a link's traceId"),
            span_id=_id(link.get("spanId") or "0" * 16, 8, "a link's spanId"),
            trace_state=link.get("traceState"),
            flags=int(link.get("flags") or 0),
        )
        _fill_attributes(linked, link)


def _fill_record(record: logs_pb2.LogRecord, given: dict[str, Any]) -> None:
    get = given.get
    if trace_id := get("traceId"):
        record.trace_id = _id(trace_id, 16, "traceId")
    if span_id := get("spanId"):
        record.span_id = _id(span_id, 8, "spanId")
    record.time_unix_nano = int(get("timeUnixNano") or 0)
    record.observed_time_unix_nano = int(get("observedTimeUnixNano") or 0)
    record.severity_number = _enum(get("severityNumber"), logs_pb2.SeverityNumber)
    record.severity_text = get("severityText") or ""
    record.event_name = get("eventName") or ""
    record.flags = int(get("flags") or 0)
    _fill_attributes(record, given)
    if body := get("body"):
        _fill_value(record.body, body, 1)


def _id(text: Any, size: int, name: str) -> bytes:
    try:
        raw = bytes.fromhex(text) if len(text) == size * 2 else base64.b64decode(text, validate=True)
    except (TypeError, ValueError):
        raw = b""
    if len(raw) != size:
        raise InputError(f"{name} must be {size * 2} hex digits")
    return raw


def _enum(value: Any, names: Any) -> Any:
    return names.Value(value) if isinstance(value, str) and not value.isdigit() else int(value or 0)


def _fill_attributes(owner: Any, given: dict[str, Any]) -> None:
    """An unreadable attribute costs only itself, and is counted as dropped."""
    attributes = owner.attributes
    dropped = int(given.get("droppedAttributesCount") or 0)
    for pair in _listed(given, "attributes"):
        added = attributes.add()
        try:
            added.key = pair["key"]
            _fill_value(added.value, pair.get("value") or {}, 1)
        except _WRONG_SHAPE:
            del attributes[-1]
            dropped += 1
    if dropped:
        owner.dropped_attributes_count = dropped


def _fill_value(value: AnyValue, given: dict[str, Any], depth: int) -> None:
    if (found := given.get("stringValue")) is not None:
        value.string_value = found
    elif (found := given.get("intValue")) is not None:
        value.int_value = int(found)
    elif (found := given.get("doubleValue")) is not None:
        value.double_value = float(found)
    elif (found := given.get("boolValue")) is not None:
        value.bool_value = found
    elif (found := given.get("bytesValue")) is not None:
        value.bytes_value = base64.b64decode(found)
    elif depth > MAX_VALUE_DEPTH:
        raise InputError(f"a value is nested more than {MAX_VALUE_DEPTH} levels deep")
    elif (found := given.get("arrayValue")) is not None:
        value.array_value.SetInParent()
        for item in _listed(found, "values"):
            _fill_value(value.array_value.values.add(), item or {}, depth + 1)
    elif (found := given.get("kvlistValue")) is not None:
        value.kvlist_value.SetInParent()
        for pair in _listed(found, "values"):
            _fill_value(
                value.kvlist_value.values.add(key=pair["key"]).value, pair.get("value") or {}, depth + 1
            )
