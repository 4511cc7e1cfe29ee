"""Results as OTLP: evaluation spans, events, and attributes for a run's top span."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from agentlens_otel.emit import names
from agentlens_otel.emit.steps import judged_steps
from agentlens_otel.model import EvalResult, Run
from agentlens_otel.redaction import is_pseudonym
from agentlens_otel.store.results import StoredRun
from agentlens_otel.text import storable

Value = str | bool | int | float
_SAMPLED = 1
MAX_TEXT = 4000


def result_attributes(result: EvalResult, *, explain: bool) -> dict[str, Value]:
    outcome = result.outcome
    return _known(
        {
            names.EVALUATION_NAME: result.evaluator,
            names.SCORE_VALUE: _score(result.score),
            names.SCORE_LABEL: None if outcome == "error" else _label(result),
            names.EXPLANATION: result.reason if explain else None,
            names.ERROR_TYPE: result.error and result.error.type,
            names.EVALUATOR_VERSION: result.version,
            names.JUDGE_MODEL: result.model,
            names.CACHED: result.usage.cached,
            names.PROBABILITY: _score(result.probability),
            names.RESULT_SCOPE: result.scope,
            names.CATEGORY: result.category,
            names.BLAMED_SPAN_ID: result.blamed_span_id,
            **_criterion_scores(names.CRITERION_PREFIX, result),
        }
    )


def run_attributes(run: Run) -> dict[str, Value]:
    return _known({names.CONVERSATION_ID: conversation_id(run), names.AGENT_NAME: run.agent})


def conversation_id(run: Run) -> str | None:
    """None if redaction hashed it: a backend would file the trace under a conversation that never was."""
    return run.session_id if run.session_id and not is_pseudonym(run.session_id) else None


def blame_attributes(result: EvalResult) -> dict[str, Value]:
    return _known(
        {
            names.EVALUATION_NAME: result.evaluator,
            names.EVALUATOR_VERSION: result.version,
            names.RESULT_SCOPE: result.scope,
            names.BLAMED_SPAN_ID: result.blamed_span_id,
        }
    )


def top_span_attributes(results: Iterable[EvalResult], *, explain: bool) -> dict[str, Value]:
    attributes: dict[str, Any] = {}
    for result in results:
        prefix = f"{names.TOP_SPAN_PREFIX}.{result.evaluator}"
        attributes |= {
            f"{prefix}.score": _score(result.score),
            f"{prefix}.label": _label(result),
            f"{prefix}.reason": result.reason if explain else None,
            f"{prefix}.version": result.version,
            f"{prefix}.scope": result.scope,
            f"{prefix}.category": result.category,
            f"{prefix}.blamed_span_id": result.blamed_span_id,
            **_criterion_scores(prefix, result),
        }
    return _known(attributes)


def _label(result: EvalResult) -> str | None:
    return result.category if result.outcome == "classified" else result.outcome


def _criterion_scores(prefix: str, result: EvalResult) -> dict[str, float | None]:
    return {f"{prefix}.{name}.score": _score(each.score) for name, each in result.criteria.items()}


def _score(value: float | None) -> float | None:
    # A whole number would go out as an integer, and give one attribute two types.
    return None if value is None else float(value)


def _known(attributes: Mapping[str, Any]) -> dict[str, Value]:
    return {
        storable(key): storable(value[:MAX_TEXT]) if isinstance(value, str) else value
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


def evaluation_spans(
    stored: StoredRun, result: EvalResult, start: float, end: float, *, explain: bool
) -> bytes:
    """One under the run's top span, and one under each step that was judged.

    Each is an instant at the end of what it is about, because backends end a trace at its latest span.
    """
    run, (trace_id, top_id) = stored.run, stored.key
    request = ExportTraceServiceRequest()
    by_resource = request.resource_spans.add()
    add_attributes(by_resource.resource, stored.resource)
    by_scope = by_resource.scope_spans.add()
    by_scope.scope.name = names.SCOPE
    common = {names.SPAN_KIND: "EVALUATOR", **run_attributes(run)}
    run_end = run.end_ns or run.start_ns or int(end * 1e9)

    def add(about: str, parent_id: str, one: EvalResult, at: int, extra: Mapping[str, Any]) -> None:
        # Its status stays unset after an error: a judge's failure must not mark the agent's trace as failed.
        span = by_scope.spans.add(
            trace_id=bytes.fromhex(trace_id),
            span_id=_span_id(about, one),
            parent_span_id=bytes.fromhex(parent_id),
            name=f"evaluate {one.evaluator}",
            kind=Span.SPAN_KIND_INTERNAL,
            flags=_SAMPLED,
            start_time_unix_nano=at,
            end_time_unix_nano=at,
        )
        add_attributes(span, result_attributes(one, explain=explain) | common | _known(extra))

    add(f"{trace_id}/{top_id}", top_id, result, run_end, {names.DURATION: float(max(0, end - start))})
    if judged := judged_steps(result):
        steps = {step.span_id: step for step in run.timeline}
        for each in judged:
            step = steps.get(each.span_id)
            extra = {names.STEP_NAME: each.name} | ({names.AGENT_NAME: step.agent} if step else {})
            at = (step and step.end_ns) or run_end
            add(f"{trace_id}/{top_id}/{each.key}", each.span_id, each.result, at, extra)
    return request.SerializeToString()


def _span_id(about: str, result: EvalResult) -> bytes:
    """It follows from the result, so that a backend can tell a repeat after a crash."""
    identity = f"{about}/{result.evaluator}/{result.version}"
    if result.error:
        # A verdict may yet replace it, and a backend drops a span whose id it has seen.
        identity += "/error"
    return hashlib.sha256(identity.encode()).digest()[:8]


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
