"""Judges that give a verdict on each of several criteria."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, model_validator

from agentlens_otel.config import Names, Share
from agentlens_otel.config.settings import Section
from agentlens_otel.evaluators.definition import VERSIONED_IF_SET, Text
from agentlens_otel.evaluators.judges.asks_model import Task
from agentlens_otel.evaluators.judges.model_judge import ModelJudge
from agentlens_otel.evaluators.judges.overall import graded_task
from agentlens_otel.evaluators.judges.prompting import prompt_text
from agentlens_otel.evaluators.llm.replies import PASS_FAIL, ParsedReply
from agentlens_otel.evaluators.scale import TOLERANCE, Scale
from agentlens_otel.model import EvalResult
from agentlens_otel.text import one_line

_NAME_WIDTH = 60
_SCALES = {"5": 5, "1-5": 5, "[1, 5]": 5, "10": 10, "1-10": 10, "[1, 10]": 10}


class Criterion(Section):
    name: Text | None = None
    description: Text | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.name or self.description):
            raise ValueError("needs a description")
        return self

    @property
    def label(self) -> str:
        return self.name or one_line(self.description or "", _NAME_WIDTH)

    @property
    def wording(self) -> str:
        return ": ".join(filter(None, (self.name, self.description)))


class ChecklistItem(Criterion):
    pass_examples: Names = Field(default_factory=list)
    fail_examples: Names = Field(default_factory=list)


class GradedCriterion(Criterion):
    weight: PositiveFloat = 1
    anchors: dict[int, Text] = Field(default_factory=dict)


def _as_list(given: Any) -> Any:
    """Criteria come as a list, or as a mapping by name; each is a text or a mapping."""

    def spelled_out(one: Any) -> Any:
        return {"description": one} if isinstance(one, str | None) else one

    if isinstance(given, Mapping):
        named = [(name, spelled_out(one)) for name, one in given.items()]
        return [{"name": name, **one} if isinstance(one, Mapping) else one for name, one in named]
    return [spelled_out(one) for one in (given if isinstance(given, list | tuple) else [given])]


def _distinct(criteria: list[Criterion]) -> list[Criterion]:
    labels = [criterion.label for criterion in criteria]
    if not labels:
        raise ValueError("needs at least one criterion")
    for label in labels:
        if labels.count(label) > 1:
            raise ValueError(f"two criteria are called {label!r}; give each its own `name`")
    return criteria


@dataclass(frozen=True)
class LLMChecklist(ModelJudge):
    """Binary criteria. The score is the share met, and passes at `threshold`."""

    kind = "llm_checklist"
    criteria: Annotated[list[ChecklistItem], BeforeValidator(_as_list), AfterValidator(_distinct)]
    _: KW_ONLY
    threshold: Share = 1

    @cached_property
    def _tasks(self) -> Sequence[Task]:
        return [Task(_with_examples(item), PASS_FAIL, prompt_text("pass_fail")) for item in self.criteria]

    def _passes(self, score: float) -> bool:
        return score >= self.threshold - TOLERANCE

    def _conclude(self, verdicts: Sequence[ParsedReply]) -> EvalResult:
        found = {
            item.label: {"score": float(value == "pass"), "passed": value == "pass", "reason": reasoning}
            for item, (value, reasoning) in zip(self.criteria, verdicts, strict=True)
        }
        missed = [f"{label}: {each['reason']}" for label, each in found.items() if not each["passed"]]
        met = len(found) - len(missed)
        reason = f"{met} of {len(found)} criteria met" + "".join(f"; missed {each}" for each in missed)
        return EvalResult(
            self.name, met / len(found), self._passes(met / len(found)), reason, {"criteria": found}
        )


def _with_examples(item: ChecklistItem) -> str:
    lines = [f"Example that meets it: {example}" for example in item.pass_examples]
    lines += [f"Example that misses it: {example}" for example in item.fail_examples]
    if lines:
        lines.insert(0, "\nThese examples show where the line lies. They are not from this run.")
    return "\n".join([item.wording, *lines])


@dataclass(frozen=True)
class LLMCriteria(ModelJudge):
    """Named criteria, each graded from 1 to `scale`. Their weighted mean passes at `min_score`."""

    kind = "llm_criteria"
    criteria: Annotated[list[GradedCriterion], BeforeValidator(_as_list), AfterValidator(_distinct)]
    _: KW_ONLY
    scale: Annotated[Literal[5, 10], BeforeValidator(lambda given: _SCALES.get(str(given), given))] = 5
    # 4 of 5, or 8 of 10.
    min_score: float | None = None
    human_min_score: PositiveFloat | None = field(default=None, metadata=VERSIONED_IF_SET)

    def __post_init__(self) -> None:
        super().__post_init__()
        levels = {
            "min_score": [self.grading.min_score],
            "human_min_score": [self.grading.for_people.min_score],
        } | {f"anchors of {c.label}": [*c.anchors] for c in self.criteria}
        for where, given in levels.items():
            if any(not 1 <= level <= self.scale for level in given):
                raise self._refusal(f"{where}: must be on the scale, from 1 to {self.scale}")

    @property
    def grading(self) -> Scale:
        return Scale.up_to(self.scale, self.min_score, self.human_min_score)

    @cached_property
    def _tasks(self) -> Sequence[Task]:
        return [graded_task(each.wording, self.scale, each.anchors) for each in self.criteria]

    def _passes(self, score: float) -> bool:
        return self.grading.passes(self.grading.grade(score))

    def _conclude(self, verdicts: Sequence[ParsedReply]) -> EvalResult:
        graded, scale = list(zip(self.criteria, verdicts, strict=True)), self.grading
        found = {
            each.label: {
                "score": scale.score(grade),
                "passed": scale.passes(grade),
                "reason": reasoning,
                "raw_score": grade,
            }
            for each, (grade, reasoning) in graded
        }
        total = sum(each.weight * verdict.value for each, verdict in graded)
        mean = round(total / sum(each.weight for each in self.criteria), 10)
        grades = ", ".join(f"{each.label} {verdict.value}" for each, verdict in graded)
        weakest, lowest = min(graded, key=lambda pair: pair[1].value)
        reason = f"{scale.headline(mean)}: {grades}. {weakest.label}: {lowest.reasoning}"
        details = scale.details(mean) | {"criteria": found}
        return EvalResult(self.name, scale.score(mean), scale.passes(mean), reason, details)
