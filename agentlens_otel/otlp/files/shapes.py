"""The spans and log records in one JSON document, whichever tool wrote it."""

from collections.abc import Callable, Iterator
from typing import Any

from agentlens_otel.errors import InputError
from agentlens_otel.model import Event, Span
from agentlens_otel.otlp.files import langfuse, phoenix
from agentlens_otel.otlp.files.phoenix_additions import as_sent
from agentlens_otel.otlp.files.values import hex_id, nanoseconds
from agentlens_otel.otlp.from_json import logs_from_json, traces_from_json
from agentlens_otel.otlp.reading import read_logs, read_spans

# A string says what had to be left out.
Item = Span | Event | str

_WRONG_SHAPE = (AttributeError, KeyError, OverflowError, TypeError, ValueError)
_UNKNOWN = (
    "not a trace file: expected OTLP (resourceSpans or resourceLogs), a download from Jaeger, Tempo, "
    "Phoenix or Langfuse, or the output of the console exporter"
)


def read_items(document: Any) -> Iterator[Item]:
    for each in document if isinstance(document, list) else [document]:
        if not isinstance(each, dict):
            raise InputError(_UNKNOWN)
        if langfuse.is_trace(each):
            yield from _langfuse(each)
            continue
        # Jaeger's and Tempo's newer query APIs wrap OTLP.
        wrapped = each.get("result") or each.get("trace")
        each = wrapped if isinstance(wrapped, dict) else each
        if each.keys() & {"resourceSpans", "batches", "resourceLogs", "resourceMetrics"} or not each:
            yield from _otlp(each)
        elif "resource_spans" in each:
            yield from _phoenix_otlp(each)
        elif isinstance(each.get("data"), list):
            # A page of Jaeger's or Phoenix's API.
            yield from read_items(each["data"])
        elif "spans" in each:
            yield from _jaeger(each)
        elif "span_id" in each and "start_time_unix_nano" in each:
            yield from _phoenix_otlp({"resource_spans": [{"scope_spans": [{"spans": [each]}]}]})
        elif "context.trace_id" in each:
            yield from (_or_problem(phoenix.table_span, row) for row in phoenix.table_rows(each))
        elif isinstance(each.get("context"), dict) and each.keys() & {"span_kind", "status_code"}:
            yield _or_problem(phoenix.api_span, each)
        elif isinstance(each.get("context"), dict):
            yield _or_problem(_console_span, each)
        elif "body" in each and "trace_id" in each:
            yield _or_problem(_console_log, each)
        elif "resource_metrics" not in each:
            raise InputError(_UNKNOWN)


def _or_problem(read: Callable[..., Item], *arguments: Any) -> Item:
    try:
        return read(*arguments)
    except _WRONG_SHAPE:
        return "unreadable span or log record: a field is missing or has the wrong type"


def _otlp(document: dict[str, Any]) -> Iterator[Item]:
    batches = document.get("resourceSpans", document.get("batches"))
    if isinstance(batches, list):
        batches = [_with_scopes(batch) if isinstance(batch, dict) else batch for batch in batches]
    traces, span_problems = traces_from_json({"resourceSpans": batches})
    logs, log_problems = logs_from_json(document)
    yield from read_spans(traces)
    yield from read_logs(logs)
    yield from span_problems + log_problems


def _phoenix_otlp(document: dict[str, Any]) -> Iterator[Item]:
    for item in _otlp(phoenix.as_otlp_json(document)):
        yield as_sent(item) if isinstance(item, Span) else item


def _with_scopes(batch: dict[str, Any]) -> dict[str, Any]:
    """Tempo still uses the names from before OTLP 0.15."""
    libraries = batch.get("instrumentationLibrarySpans")
    if not isinstance(libraries, list):
        return batch
    scopes = [
        {"scope": each.get("instrumentationLibrary")} | each for each in libraries if isinstance(each, dict)
    ]
    return batch | {"scopeSpans": scopes}


def _langfuse(document: dict[str, Any]) -> Iterator[Item]:
    trace, observations = langfuse.parts(document)
    items = [_or_problem(langfuse.observation_span, each, trace) for each in observations]
    yield from (item for item in items if isinstance(item, str))
    spans = [item for item in items if isinstance(item, Span)]
    top = _or_problem(langfuse.top_span, trace, spans)
    yield top
    yield from (span for span in spans if span is not top)


def _jaeger(trace: dict[str, Any]) -> Iterator[Item]:
    if not isinstance(trace["spans"], list):
        raise InputError(_UNKNOWN)
    for span in trace["spans"]:
        yield _or_problem(_jaeger_span, span, trace.get("processes") or {})


def _tags(tags: Any) -> dict[str, Any]:
    return {str(tag["key"]): tag.get("value") for tag in tags or () if isinstance(tag, dict) and "key" in tag}


def _jaeger_span(span: dict[str, Any], processes: dict[str, Any]) -> Span:
    tags = _tags(span.get("tags"))
    process = span.get("process") or processes.get(span.get("processID", "")) or {}
    references = [each for each in span.get("references") or () if each["traceID"] == span["traceID"]]
    references.sort(key=lambda each: each.get("refType") != "CHILD_OF")
    failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
    start = int(span["startTime"]) * 1000
    events = [(_tags(log.get("fields")), int(log["timestamp"]) * 1000) for log in span.get("logs") or ()]
    return Span(
        trace_id=hex_id(span["traceID"], 32),
        span_id=hex_id(span["spanID"], 16),
        parent_id=hex_id(references[0]["spanID"], 16) if references else None,
        name=str(span.get("operationName") or ""),
        start_ns=start,
        end_ns=start + int(span.get("duration") or 0) * 1000,
        error=str(tags.get("otel.status_description") or "error") if failed else None,
        attributes=tags,
        events=[Event(str(fields.get("event", "")), time_ns, fields) for fields, time_ns in events],
        resource=_tags(process.get("tags")) | {"service.name": process.get("serviceName")},
        scope=str(tags.get("otel.scope.name") or tags.get("otel.library.name") or ""),
        is_entry=tags.get("span.kind") in ("server", "consumer"),
    )


def _console_span(span: dict[str, Any]) -> Span:
    status, resource = span.get("status") or {}, span.get("resource") or {}
    return Span(
        trace_id=hex_id(span["context"]["trace_id"], 32),
        span_id=hex_id(span["context"]["span_id"], 16),
        parent_id=hex_id(span["parent_id"], 16) if span.get("parent_id") else None,
        name=str(span.get("name") or ""),
        start_ns=nanoseconds(span["start_time"]),
        end_ns=nanoseconds(span["end_time"]),
        error=str(status.get("description") or "error") if status.get("status_code") == "ERROR" else None,
        attributes=dict(span.get("attributes") or {}),
        events=[
            Event(str(event["name"]), nanoseconds(event["timestamp"]), dict(event.get("attributes") or {}))
            for event in span.get("events") or ()
        ],
        resource=dict(resource.get("attributes", resource)),
        is_entry=span.get("kind") in ("SpanKind.SERVER", "SpanKind.CONSUMER"),
    )


def _console_log(record: dict[str, Any]) -> Event:
    attributes = dict(record.get("attributes") or {})
    return Event(
        name=str(record.get("event_name") or attributes.get("event.name", "")),
        time_ns=nanoseconds(record.get("timestamp") or record["observed_timestamp"]),
        attributes=attributes,
        body=record["body"],
        trace_id=hex_id(record["trace_id"] or "0", 32),
        span_id=hex_id(record["span_id"] or "0", 16),
    )
