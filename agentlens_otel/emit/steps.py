"""The verdicts on single steps that a result holds."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from agentlens_otel.model import EvalResult


class StepResult(NamedTuple):
    span_id: str
    name: str
    result: EvalResult
    # Tells it from the result's other steps: the tool calls that one model span records share its id.
    key: str


def step_results(result: EvalResult) -> list[StepResult]:
    """A user's evaluator may put anything in its details, so what names no span is left out."""
    steps = result.details.get("steps")
    found, seen = [], Counter[str]()
    for step in steps if isinstance(steps, list | tuple) else ():
        if isinstance(step, Mapping) and _is_span_id(step.get("span_id")):
            span_id, name = step["span_id"].lower(), str(step.get("name") or "")
            seen[span_id] += 1
            found.append(StepResult(span_id, name, _result_of(step, result), f"{span_id}.{seen[span_id]}"))
    return found


def _is_span_id(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[0-9a-fA-F]{16}", value))


def _result_of(step: Mapping[str, Any], whole: EvalResult) -> EvalResult:
    passed, score, reason = step.get("passed"), step.get("score"), step.get("reason")
    is_verdict = isinstance(passed, bool)
    # A step without a verdict shares the error of the whole, if it has one.
    shared = ("cached",) if is_verdict else ("cached", "error")
    return replace(
        whole,
        passed=passed if is_verdict else None,
        score=score if is_verdict and isinstance(score, int | float) and math.isfinite(score) else None,
        reason=reason if isinstance(reason, str) else None,
        details={key: whole.details[key] for key in shared if key in whole.details},
        # Rates are rates of runs, so a step has no weight of its own.
        probability=None,
        category=None,
        blamed_span_id=None,
    )
