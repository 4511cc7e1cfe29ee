"""Langfuse's trace download and its API's trace, as the spans that its SDKs would have sent."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from agentlens_otel.model import Span
from agentlens_otel.otlp.files.values import nanoseconds

_OWN = "langfuse.observation."
_TYPE = _OWN + "type"
_OBSERVATION_FIELDS = {
    "input": "input",
    "output": "output",
    "model": "model.name",
    "level": "level",
    "statusMessage": "status_message",
    "costDetails": "cost_details",
}
_TRACE_FIELDS = {
    "input": "langfuse.trace.input",
    "output": "langfuse.trace.output",
    "sessionId": "langfuse.session.id",
    "userId": "langfuse.user.id",
    "tags": "langfuse.trace.tags",
}
_RESOURCE_FIELDS = {"release": "service.version", "environment": "deployment.environment.name"}
# What Langfuse writes where nothing was recorded.
_NOTHING: tuple[Any, ...] = (None, "", "null", {}, [])


def is_trace(document: Mapping[str, Any]) -> bool:
    trace = _trace(document)
    return "id" in trace and isinstance(document.get("observations", trace.get("observations")), list)


def _trace(document: Mapping[str, Any]) -> Mapping[str, Any]:
    wrapped = document.get("trace")
    return wrapped if isinstance(wrapped, dict) else document


def parts(document: Mapping[str, Any]) -> tuple[Mapping[str, Any], list[Any]]:
    """The trace and its observations. A download has them beside the trace, and the API inside it."""
    trace = _trace(document)
    return trace, document.get("observations", trace.get("observations"))


def observation_span(observation: Mapping[str, Any], trace: Mapping[str, Any]) -> Span:
    metadata = _mapping(observation.get("metadata"))
    own = _renamed(observation, _OBSERVATION_FIELDS) | {"type": observation["type"].lower()}
    if usage := observation.get("usageDetails") or _older_usage(observation):
        own["usage_details"] = usage
    parent, start = observation.get("parentObservationId"), nanoseconds(observation["startTime"])
    return Span(
        trace_id=_id(trace["id"], 32),
        span_id=_id(observation["id"], 16),
        parent_id=_id(parent, 16) if parent else None,
        name=str(observation.get("name") or ""),
        start_ns=start,
        end_ns=nanoseconds(observation["endTime"]) if observation.get("endTime") else start,
        # Of a span that came by OTLP, Langfuse keeps the other attributes here.
        attributes=_mapping(metadata.get("attributes")) | {_OWN + key: value for key, value in own.items()},
        resource=_resource(trace) | _mapping(metadata.get("resourceAttributes")),
    )


def top_span(trace: Mapping[str, Any], spans: Sequence[Span]) -> Span:
    """The one span above all others, or a new one put above them, with what the trace says of itself."""
    ids = {span.span_id for span in spans}
    roots = [span for span in spans if span.parent_id not in ids]
    if len(roots) == 1 and roots[0].attributes[_TYPE] in ("span", "agent", "chain"):
        top = roots[0]
    else:
        start = nanoseconds(trace["timestamp"])
        top = Span(
            trace_id=_id(trace["id"], 32),
            span_id=_id(f"top of {trace['id']}", 16),
            name=str(trace.get("name") or ""),
            start_ns=min([start, *(span.start_ns for span in spans)]),
            end_ns=max([start, *(span.end_ns for span in spans)]),
            attributes={_TYPE: "span"},
            resource=roots[0].resource if roots else _resource(trace),
        )
        for root in roots:
            root.parent_id = top.span_id
    top.parent_id, top.attributes = None, {**top.attributes, **_renamed(trace, _TRACE_FIELDS)}
    return top


def _resource(trace: Mapping[str, Any]) -> dict[str, Any]:
    recorded = _mapping(_mapping(trace.get("metadata")).get("resourceAttributes"))
    return _renamed(trace, _RESOURCE_FIELDS) | recorded


def _older_usage(observation: Mapping[str, Any]) -> dict[str, Any]:
    usage = _mapping(observation.get("usage"))
    counts = {
        "input": usage.get("input") or observation.get("promptTokens"),
        "output": usage.get("output") or observation.get("completionTokens"),
    }
    return {name: count for name, count in counts.items() if count}


def _renamed(given: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {name: given[key] for key, name in names.items() if given.get(key) not in _NOTHING}


def _mapping(given: Any) -> dict[str, Any]:
    """A download holds metadata as JSON text."""
    with suppress(ValueError, RecursionError):
        given = json.loads(given) if isinstance(given, str) else given
    return given if isinstance(given, dict) else {}


def _id(text: str, digits: int) -> str:
    """Older SDKs take any text for an id. One that is not hex gets the same stand-in each time."""
    plain = text.replace("-", "").lower()
    is_hex = re.fullmatch(f"[0-9a-f]{{{digits}}}", plain)
    return plain if is_hex else hashlib.sha256(text.encode(errors="replace")).hexdigest()[:digits]
