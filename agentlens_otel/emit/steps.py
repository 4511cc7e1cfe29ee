"""The verdicts on single steps that a result holds, each as a result to export."""

import math
import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from agentlens_otel.model.result import EvalResult, StepResult


class JudgedStep(NamedTuple):
    span_id: str
    name: str
    result: EvalResult
    # Tells it from the result's other steps: the tool calls that one model span records share its id.
    key: str


def judged_steps(result: EvalResult) -> list[JudgedStep]:
    """A step that names no span has nowhere to be shown, and is left out."""
    found, seen = [], Counter[str]()
    for step in result.steps:
        if re.fullmatch(r"[0-9a-f]{16}", span_id := (step.span_id or "").lower()):
            seen[span_id] += 1
            found.append(
                JudgedStep(span_id, step.name, _result_of(step, result), f"{span_id}.{seen[span_id]}")
            )
    return found


def _result_of(step: StepResult, whole: EvalResult) -> EvalResult:
    has_score = step.passed is not None and step.score is not None and math.isfinite(step.score)
    return replace(
        whole,
        passed=step.passed,
        score=step.score if has_score else None,
        reason=step.reason,
        details={"cached": whole.usage.cached},
        # Rates are rates of runs, so a step has no weight of its own.
        probability=None,
        category=None,
        blamed_span_id=None,
    )
