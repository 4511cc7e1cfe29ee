"""A judge's rubric: the question that it answers, apart from the model and from our prompt's wording."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from pydantic import BaseModel

from agentlens_otel.evaluators.base import Judge
from agentlens_otel.evaluators.judges.itemised import LLMChecklist, LLMCriteria
from agentlens_otel.evaluators.judges.model_judge import ModelJudge
from agentlens_otel.evaluators.judges.panel import LLMPanel
from agentlens_otel.evaluators.versioning import digest

# The parameters that say what is to be decided. Any other changes only how a model is asked.
_QUESTION = ("criteria", "anchors", "threshold", "template", "steps", "question", "categories", "fail_on")


@dataclass(frozen=True, slots=True)
class Rubric:
    """What a person needs to label a run as the judge should. Labels are shared where the digest is."""

    digest: str
    criteria: Sequence[str]
    # A sentence on what passes.
    threshold: str
    # What each grade means, the best first. A line may instead name the criterion of the lines below it.
    grades: Sequence[str] = ()
    # These are no part of the digest, and only say what changed between versions. Guidelines are written
    # from users' runs, so only a digest of them is kept.
    guidelines: str = field(default="", kw_only=True)
    pass_mark: float | None = field(default=None, kw_only=True)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(**document)


def questioner(judge: Judge) -> Judge:
    """The judge whose parameters hold the question: a panel only chooses who is asked."""
    if isinstance(judge, LLMPanel):
        inner: Judge = judge.judge
        return inner
    return judge


def rubric_of(judge: Judge) -> Rubric:
    inner = questioner(judge)
    if not isinstance(inner, ModelJudge):
        # The question is in the user's code, so any change to that may have changed it.
        return Rubric(judge.version, [], "")
    written = {name: _plain(value) for name in _QUESTION if (value := getattr(inner, name, None))}
    scale = inner.grading and (inner.grading.top, float(inner.grading.for_people.min_score))
    # The criteria of a preset are ours, so they are described but are not in the digest.
    tasks = inner._tasks
    return Rubric(
        digest(inner.kind, judge.scope, written, scale),
        [task.criteria for task in tasks],
        _threshold(inner),
        _grades(inner, [task.guide for task in tasks]) if scale else [],
        guidelines=digest(inner.guidelines) if inner.guidelines else "",
        pass_mark=inner._needed if inner.decides else inner.grading.min_score if inner.grading else None,
    )


def _plain(value: Any) -> Any:
    """The same however the text is wrapped, a number is written or a mapping is ordered."""
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_defaults=True)
    if isinstance(value, Mapping):
        return {str(key): _plain(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return (
        " ".join(value.split())
        if isinstance(value, str)
        else float(value)
        if isinstance(value, int)
        else value
    )


def _threshold(judge: ModelJudge) -> str:
    if isinstance(judge, LLMChecklist) and judge.threshold < 1:
        return f"It passes if it meets at least {judge.threshold:.0%} of the criteria."
    if (scale := judge.grading) is None:
        failing = getattr(judge, "fail_on", None)
        return (
            f"It fails if it is: {', '.join(failing)}."
            if failing
            else "It passes only if it meets all of this."
        )
    passes = f"{scale.for_people.min_score:g} or more out of {scale.top} passes."
    if not isinstance(judge, LLMCriteria) or len(judge.criteria) == 1:
        return f"A grade of {passes}"
    weights = ", ".join(f"{each.label} {each.weight:g}" for each in judge.criteria)
    is_even = len({each.weight for each in judge.criteria}) == 1
    return f"An average grade of {passes}" + ("" if is_even else f" The weights are: {weights}.")


def grade_lines(guide: str) -> list[str]:
    return [line for line in guide.splitlines() if ": " in line and line.partition(": ")[0].isdecimal()]


def _grades(judge: ModelJudge, guides: Sequence[str]) -> list[str]:
    if not isinstance(judge, LLMCriteria) or len(set(guides)) == 1:
        return grade_lines(guides[0])
    return [
        line
        for each, guide in zip(judge.criteria, guides, strict=True)
        for line in (f"For {each.label}", *grade_lines(guide))
    ]
