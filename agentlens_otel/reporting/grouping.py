"""Turning many results into runs to look at, and into the few problems that they share."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agentlens_otel.store.inbox import Hit
from agentlens_otel.store.results import RunKey
from agentlens_otel.text import storable

# Stands for "no criterion" or "no tool" in a URL, where an empty value would mean any.
NONE = "-"


class Cause(NamedTuple):
    """What failures must have in common to count as one problem."""

    evaluator: str
    # For an evaluator's own error, the type of that error.
    criterion: str
    tool: str


@dataclass(slots=True)
class Problem:
    """The runs that failed for one cause."""

    cause: Cause
    latest_reason: str
    runs: set[RunKey] = field(default_factory=set)


@dataclass(slots=True)
class FoundRun:
    """A run, and those of its results that were asked for."""

    key: RunKey
    hits: list[Hit] = field(default_factory=list)

    @property
    def severity(self) -> tuple[bool, int, float]:
        scores = [hit.score for hit in self.hits if hit.score is not None]
        failures = sum(hit.outcome == "fail" for hit in self.hits)
        return self.hits[0].thumb == "down", failures, -min(scores, default=1.0)


def causes_of(hit: Hit) -> dict[Cause, str]:
    """Each with its reason. A custom evaluator may put anything in its details."""
    if hit.outcome not in ("fail", "error"):
        return {}
    details, reason = json.loads(hit.details), hit.reason or ""
    if hit.outcome == "error":
        error = details.get("error")
        return {Cause(hit.evaluator, _name(isinstance(error, dict) and error.get("type")), NONE): reason}
    tool, criteria = _name(details.get("tool") or hit.failed_tool), details.get("criteria")
    missed = {
        Cause(hit.evaluator, _name(name), tool): str(each.get("reason") or reason)
        for name, each in (criteria.items() if isinstance(criteria, dict) else ())
        if isinstance(each, dict) and each.get("passed") is False
    }
    return missed or {Cause(hit.evaluator, NONE, tool): reason}


def _name(value: object) -> str:
    """As it will come back in a URL."""
    return storable(str(value or "")[:200]).strip() or NONE


def group(hits: Sequence[Hit], criterion: str, tool: str) -> tuple[list[Problem], list[FoundRun]]:
    """All the hits' problems, largest first; and the runs with that criterion and tool, newest first."""
    problems: dict[Cause, Problem] = {}
    runs: dict[RunKey, FoundRun] = {}
    for hit in hits:
        key, causes = (hit.trace_id, hit.span_id), causes_of(hit)
        for cause, reason in causes.items():
            problems.setdefault(cause, Problem(cause, reason)).runs.add(key)
        if not (criterion or tool) or _has(causes, criterion, tool):
            runs.setdefault(key, FoundRun(key)).hits.append(hit)
    return sorted(problems.values(), key=lambda each: (-len(each.runs), each.cause)), list(runs.values())


def _has(causes: Iterable[Cause], criterion: str, tool: str) -> bool:
    return any(criterion in ("", cause.criterion) and tool in ("", cause.tool) for cause in causes)
