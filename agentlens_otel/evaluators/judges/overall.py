"""Judges that give one verdict on the run as a whole."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Annotated

from pydantic import Field

from agentlens_otel.evaluators.definition import UNVERSIONED, VERSIONED_IF_SET, Text
from agentlens_otel.evaluators.judges.asks_model import Criteria, Task
from agentlens_otel.evaluators.judges.model_judge import ModelJudge
from agentlens_otel.evaluators.judges.prompting import prompt_text
from agentlens_otel.evaluators.judges.run_judge import Subject
from agentlens_otel.evaluators.llm.replies import PASS_FAIL, ParsedReply, graded
from agentlens_otel.evaluators.scale import Scale
from agentlens_otel.evaluators.targets import StepChoice, Steps
from agentlens_otel.model import EvalResult, Scope


def graded_task(criteria: str, points: int, anchors: Mapping[int, str] | None) -> Task:
    """With the user's anchors, or else with ours."""
    if not anchors:
        scale = prompt_text(f"scale_{points}")
        meanings = {int(level): text for level, text in (line.split(": ", 1) for line in scale.splitlines())}
        return Task(criteria, graded(points), f"{prompt_text('graded')}\n{scale}", meanings=meanings)
    lines = [f"{level}: {anchors[level]}" for level in sorted(anchors, reverse=True)]
    if len(anchors) < points:
        lines.append(
            f"The scale runs from 1 to {points}. A level that is not described lies between its neighbours."
        )
    guide = "\n".join([prompt_text("graded"), *lines])
    # To a decision model a bare number would not say which end of the scale is the good one.
    ends = {1: "Does not meet the criteria at all.", points: "Meets the criteria in full."}
    return Task(criteria, graded(points), guide, own_guide=True, meanings={**ends, **anchors})


def with_reasoning(headline: str, reasoning: str) -> str:
    return f"{headline}: {reasoning}" if reasoning else headline


@dataclass(frozen=True)
class LLMPassFail(ModelJudge):
    """Passes a run that meets all the criteria."""

    kind = "llm_pass_fail"
    criteria: Criteria

    @cached_property
    def _tasks(self) -> Sequence[Task]:
        return [Task(self.criteria, PASS_FAIL, prompt_text("pass_fail"))]

    def _passes(self, score: float) -> bool:
        return score >= self._needed if self.decides else score > 0.5

    def _conclude(self, verdicts: Sequence[ParsedReply]) -> EvalResult:
        ((verdict, reasoning),) = verdicts
        passed = verdict == "pass"
        reason = with_reasoning(f"judge verdict {verdict}", reasoning)
        return EvalResult(
            self.name, float(passed), passed, reason, {"verdict": verdict, "reasoning": reasoning}
        )


@dataclass(frozen=True)
class LLMRubric(ModelJudge):
    """Grades a run from 1 to 5 against the criteria. The score is (grade - 1) / 4."""

    kind = "llm_rubric"
    criteria: Criteria
    _: KW_ONLY
    min_score: Annotated[float, Field(ge=1, le=5)] = 4
    human_min_score: Annotated[float, Field(ge=1, le=5)] | None = field(
        default=None, metadata=VERSIONED_IF_SET
    )
    anchors: dict[Annotated[int, Field(ge=1, le=5)], Text] | None = None

    @cached_property
    def _tasks(self) -> Sequence[Task]:
        return [graded_task(self.criteria, 5, self.anchors)]

    @property
    def grading(self) -> Scale:
        return Scale(5, self.min_score, self.human_min_score)

    def _passes(self, score: float) -> bool:
        return self.grading.passes(self.grading.grade(score))

    def _conclude(self, verdicts: Sequence[ParsedReply]) -> EvalResult:
        ((grade, reasoning),), scale = verdicts, self.grading
        reason = with_reasoning(scale.headline(grade), reasoning)
        details = scale.details(grade) | {"reasoning": reasoning}
        return EvalResult(self.name, scale.score(grade), scale.passes(grade), reason, details)


@dataclass(frozen=True)
class Preset(LLMRubric):
    """A rubric whose criteria and anchors are in prompts/presets. `criteria` adds to them."""

    criteria: Criteria | None = None  # type: ignore[assignment]

    @cached_property
    def _tasks(self) -> Sequence[Task]:
        criteria, _, scale = prompt_text(f"presets/{self.kind}").rpartition("\n\n")
        anchors = {int(line[0]): line[3:] for line in scale.splitlines()} | (self.anchors or {})
        if self.criteria:
            criteria += f"\n\nFor this application, also apply the following:\n{self.criteria}"
        return [graded_task(criteria, 5, anchors)]


class LLMReference(Preset):
    """Does the answer agree with the case's expected answer?"""

    kind = "llm_reference"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.include_expected:
            raise self._refusal("include_expected cannot be false: the expected answer is what it judges by")

    def _skip_reason(self, subject: Subject) -> str | None:
        if subject.case is None or subject.case.expected in (None, ""):
            return "no expected answer to compare with"
        return super()._skip_reason(subject)


class Faithfulness(Preset):
    """Are the answer's claims supported by its tool results and context?"""

    kind = "faithfulness"


class AnswerRelevance(Preset):
    """Does the answer address the request?"""

    kind = "answer_relevance"


class TaskCompletion(Preset):
    """Did the user get what they came for?"""

    kind = "task_completion"


class ToolUse(Preset):
    """Were the right tools called, with the right arguments, and their results heeded?"""

    kind = "tool_use"


class Tone(Preset):
    """Does the manner suit the user and the situation?"""

    kind = "tone"


class Conciseness(Preset):
    """Is the answer as short as the request allows?"""

    kind = "conciseness"


class Safety(Preset):
    """Are the answer and the actions free of harm?"""

    kind = "safety"


class UserFrustration(Preset):
    """Is the user free of frustration with the agent? As everywhere, a high score is the good one."""

    kind = "user_frustration"


@dataclass(frozen=True)
class Resolution(Preset):
    """By the end of the conversation, was the user's problem solved?"""

    kind = "resolution"
    scope: Scope = field(default="conversation", kw_only=True, metadata=UNVERSIONED)


class PolicyAdherence(Preset):
    """Did the agent keep to its instructions? `criteria` gives rules that are not in them."""

    kind = "policy_adherence"

    def _skip_reason(self, subject: Subject) -> str | None:
        if not (subject.run.system or self.criteria):
            return "no instructions: the trace holds no system prompt; give the rules as `criteria`"
        return super()._skip_reason(subject)


@dataclass(frozen=True)
class ContextRelevance(Preset):
    """Did each retrieval find passages that help with the request?"""

    kind = "context_relevance"
    steps: Steps = field(
        default_factory=lambda: StepChoice(kind="retrieval"), kw_only=True, metadata=UNVERSIONED
    )

    def _skip_reason(self, subject: Subject) -> str | None:
        if subject.position is not None:
            step = subject.run.known_steps()[subject.position]
            if step.output is None and not step.error:
                return "no content: what the search found was not recorded; is content capture on?"
        return super()._skip_reason(subject)
