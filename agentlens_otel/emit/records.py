"""Results as OTLP: evaluation spans, events, and attributes for a run's top span."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from agentlens_otel.emit import names
from agentlens_otel.model import EvalResult
from agentlens_otel.store.results import StoredRun
from agentlens_otel.text import storable

Value = str | bool | int | float
_SAMPLED = 1
_MAX_TEXT = 4000


def result_attributes(result: EvalResult, *, explain: bool) -> dict[str, Value]:
    outcome = result.outcome
    return _known(
        {
            names.EVALUATION_NAME: result.evaluator,
            names.SCORE_VALUE: _score(result.score),
            names.SCORE_LABEL: None if outcome == "error" else outcome,
            names.EXPLANATION: result.reason if explain else None,
            names.ERROR_TYPE: result.error and result.error.type,
            names.EVALUATOR_VERSION: result.version,
            names.JUDGE_MODEL: result.model,
            names.CACHED: result.usage.cached,
            names.PROBABILITY: _score(result.probability),
            **_criterion_scores(names.CRITERION_PREFIX, result),
        }
    )


def top_span_attributes(results: Iterable[EvalResult], *, explain: bool) -> dict[str, Value]:
    attributes: dict[str, Any] = {}
    for result in results:
        prefix = f"{names.TOP_SPAN_PREFIX}.{result.evaluator}"
        attributes |= {
            f"{prefix}.score": _score(result.score),
            f"{prefix}.label": result.outcome,
            f"{prefix}.reason": result.reason if explain else None,
            f"{prefix}.version": result.version,
            **_criterion_scores(prefix, result),
        }
    return _known(attributes)


def _criterion_scores(prefix: str, result: EvalResult) -> dict[str, float | None]:
    return {f"{prefix}.{name}.score": _score(each.score) for name, each in result.criteria.items()}


def _score(value: float | None) -> float | None:
    # A whole number would go out as an integer, and give one attribute two types.
    return None if value is None else float(value)


def _known(attributes: Mapping[str, Any]) -> dict[str, Value]:
    return {
        storable(key): storable(value[:_MAX_TEXT]) if isinstance(value, str) else value
        for key, value in attributes.items()
        if value is not None
    }


def add_attributes(owner: Any, attributes: Mapping[str, Value]) -> None:
    for key, value in attributes.items():
        target = owner.attributes.add(key=storable(key)).value
        if isinstance(value, str):
            target.string_value = storable(value)
        elif isinstance(value, bool):
            target.bool_value = value
        elif isinstance(value, int) and not -(2**63) <= value < 2**63:
            target.string_value = str(value)
        elif isinstance(value, int):
            target.int_value = value
        else:
            target.double_value = value


def evaluation_span(
    stored: StoredRun, result: EvalResult, attributes: Mapping[str, Value], start: float, end: float
) -> bytes:
    """Its id follows from the result, so that a backend can tell a repeat after a crash."""
    trace_id, span_id = stored.key
    identity = f"{trace_id}/{span_id}/{result.evaluator}/{result.version}"
    if result.error:
        # A verdict may yet replace it, and a backend drops a span whose id it has seen.
        identity += "/error"
    request = ExportTraceServiceRequest()
    by_resource = request.resource_spans.add()
    add_attributes(by_resource.resource, stored.resource)
    by_scope = by_resource.scope_spans.add()
    by_scope.scope.name = names.SCOPE
    # Its status stays unset after an error: a judge's failure must not mark the agent's trace as failed.
    span = by_scope.spans.add(
        trace_id=bytes.fromhex(trace_id),
        span_id=hashlib.sha256(identity.encode()).digest()[:8],
        parent_span_id=bytes.fromhex(span_id),
        name=f"evaluate {result.evaluator}",
        kind=Span.SPAN_KIND_INTERNAL,
        flags=_SAMPLED,
        start_time_unix_nano=int(start * 1e9),
        end_time_unix_nano=int(max(start, end) * 1e9),
    )
    add_attributes(span, attributes)
    return request.SerializeToString()


def event(stored: StoredRun, name: str, attributes: Mapping[str, Value], now: float) -> bytes:
    request = ExportLogsServiceRequest()
    by_resource = request.resource_logs.add()
    add_attributes(by_resource.resource, stored.resource)
    by_scope = by_resource.scope_logs.add()
    by_scope.scope.name = names.SCOPE
    record = by_scope.log_records.add(
        event_name=name,
        trace_id=bytes.fromhex(stored.key[0]),
        span_id=bytes.fromhex(stored.key[1]),
        flags=_SAMPLED,
        severity_number=SEVERITY_NUMBER_INFO,
        time_unix_nano=int(now * 1e9),
        observed_time_unix_nano=int(now * 1e9),
    )
    add_attributes(record, attributes)
    return request.SerializeToString()


def with_attributes(one_span_request: bytes, attributes: Mapping[str, Value]) -> bytes:
    request = ExportTraceServiceRequest.FromString(one_span_request)
    span = request.resource_spans[0].scope_spans[0].spans[0]
    for index in reversed(range(len(span.attributes))):
        if span.attributes[index].key in attributes:
            del span.attributes[index]
    add_attributes(span, attributes)
    return request.SerializeToString()
