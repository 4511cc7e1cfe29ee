"""Phoenix's span exports: from its API and pages, and the table that its client gives, as pandas saves it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from agentlens_otel.model import Event, Span
from agentlens_otel.otlp.files.phoenix_additions import KIND, as_sent
from agentlens_otel.otlp.files.values import hex_id, nanoseconds

_ATTRIBUTE = "attributes."
# pandas counts in seconds, milli-, micro- or nanoseconds. Only one of them gives a time after 1973.
_NANOSECONDS_FROM = 10**17


def as_otlp_json(value: Any) -> Any:
    """Phoenix writes OTLP with protobuf's field names, and with null for each field that is not set."""
    if isinstance(value, list):
        return [as_otlp_json(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {_camel_case(key): as_otlp_json(each) for key, each in value.items() if each is not None}


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def api_span(span: Mapping[str, Any]) -> Span:
    attributes = dict(_flattened(span.get("attributes") or {}))
    if span.get("span_kind") not in (None, "", "UNKNOWN"):
        attributes.setdefault(KIND, span["span_kind"])
    read = Span(
        trace_id=_id(span["context"]["trace_id"], 32),
        span_id=_id(span["context"]["span_id"], 16),
        parent_id=_id(span["parent_id"], 16) if span.get("parent_id") else None,
        name=str(span.get("name") or ""),
        start_ns=_time(span["start_time"]),
        end_ns=_time(span["end_time"]),
        error=str(span.get("status_message") or "error") if span.get("status_code") == "ERROR" else None,
        attributes=attributes,
        events=[
            Event(
                str(event["name"]), _time(event["timestamp"]), dict(_flattened(event.get("attributes") or {}))
            )
            for event in span.get("events") or ()
        ],
    )
    return as_sent(read)


def table_rows(document: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """One row, or a whole table by columns, which is how `DataFrame.to_json` writes it unless told."""
    ids = document["context.trace_id"]
    if not isinstance(ids, dict):
        yield document
        return
    columns = {name: cells for name, cells in document.items() if isinstance(cells, dict)}
    for index in ids:
        yield {name: cells.get(index) for name, cells in columns.items()}


def table_span(row: Mapping[str, Any]) -> Span:
    attributes = {
        # A column of counts that has gaps holds them as floats.
        name.removeprefix(_ATTRIBUTE): int(cell) if isinstance(cell, float) and cell.is_integer() else cell
        for name, cell in row.items()
        if name.startswith(_ATTRIBUTE)
    }
    context = {name: row[f"context.{name}"] for name in ("trace_id", "span_id")}
    return api_span({**row, "context": context, "attributes": attributes})


def _flattened(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Phoenix nests attributes by the dots and numbers in their names. This undoes it."""
    parts: Iterable[tuple[Any, Any]]
    if isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, list) and any(isinstance(each, dict) for each in value):
        parts = enumerate(value)
    else:
        if value is not None:
            yield name, value
        return
    for key, each in parts:
        yield from _flattened(each, f"{name}.{key}" if name else str(key))


def _id(text: str, digits: int) -> str:
    return hex_id(text.replace("-", ""), digits)


def _time(given: str | float) -> int:
    if isinstance(given, str):
        return nanoseconds(given.strip())
    count = int(given)
    while 0 < count < _NANOSECONDS_FROM:
        count *= 1000
    return count
