"""Verdicts as scores, in the one form that waits in the outbox for any backend."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import orjson

from agentlens_otel.emit.records import MAX_TEXT, conversation_id
from agentlens_otel.emit.steps import judged_steps
from agentlens_otel.model import EvalResult
from agentlens_otel.store.results import StoredRun
from agentlens_otel.text import storable

# The start of the name of each destination that takes scores.
SCORES_PREFIX = "scores."
_ENVIRONMENT_KEYS = ("langfuse.environment", "deployment.environment.name", "deployment.environment")


@dataclass(frozen=True, slots=True)
class Score:
    """One verdict. It is about `conversation_id` if that is set, and else about the span."""

    # The same for a retry and for a later verdict on the same thing, so that the backend keeps only the last.
    id: str
    name: str
    trace_id: str
    span_id: str
    conversation_id: str | None
    value: float | None
    # `pass` or `fail`. A classifier may have neither.
    outcome: str | None
    category: str | None
    explanation: str | None
    by_model: bool
    environment: str | None
    metadata: Mapping[str, str | float]

    def to_line(self) -> bytes:
        return orjson.dumps(self, option=orjson.OPT_APPEND_NEWLINE)


def read_scores(lines: bytes) -> list[Score]:
    """The last of each id."""
    scores = (Score(**orjson.loads(line)) for line in lines.splitlines())
    return list({score.id: score for score in scores}.values())


def scores_of(stored: StoredRun, result: EvalResult, *, explain: bool) -> Iterator[Score]:
    """For the whole, each criterion and each step. An error or a skip is no score."""
    run, (trace_id, top_id) = stored.run, stored.key
    conversation = conversation_id(run) if result.scope == "conversation" else None
    whole = f"{run.service}/{conversation}" if conversation else f"{trace_id}/{top_id}"
    parts: list[tuple[EvalResult, str, str | None, Mapping[str, str]]] = [(result, whole, None, {})]
    for name, each in result.criteria.items():
        changes: dict[str, Any] = {"score": each.score, "passed": each.passed, "reason": each.reason}
        criterion = replace(result, evaluator=f"{result.evaluator}.{name}", category=None, **changes)
        parts.append((criterion, whole, None, {}))
    for step in judged_steps(result):
        parts.append((step.result, f"{whole}/{step.key}", step.span_id, {"scope": "step", "step": step.name}))
    known = {**stored.resource, **(stored.attributes or {})}
    environment = next((str(known[key]) for key in _ENVIRONMENT_KEYS if known.get(key)), None)
    for one, about, step_id, extra in parts:
        if one.passed is None and not one.category:
            continue
        outcome = None if one.passed is None else one.outcome
        metadata = {
            "outcome": outcome,
            "version": one.version,
            "judge_model": one.model,
            "probability": one.probability and float(one.probability),
            "scope": one.scope,
            "blamed_span_id": one.blamed_span_id,
            **extra,
        }
        yield Score(
            id=hashlib.sha256(storable(f"agentlens/{about}/{one.evaluator}").encode()).hexdigest()[:32],
            name=storable(one.evaluator),
            trace_id=trace_id,
            span_id=step_id or top_id,
            conversation_id=None if step_id else _text(conversation),
            value=_value(one),
            outcome=outcome,
            category=_text(one.category),
            explanation=_text(one.reason) if explain else None,
            by_model=bool(result.model or result.usage.calls),
            environment=_text(environment),
            metadata={key: _text(value) for key, value in metadata.items() if value is not None},
        )


def _value(result: EvalResult) -> float | None:
    if result.passed is None:
        return None
    return float(result.passed if result.score is None else result.score)


def _text(value: Any) -> Any:
    return storable(value[:MAX_TEXT]) if isinstance(value, str) else value
