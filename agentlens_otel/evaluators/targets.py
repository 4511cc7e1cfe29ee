"""What an evaluator looks at: a run, a conversation, or some of a run's steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from agentlens_otel.config.settings import Section
from agentlens_otel.evaluators.definition import UNVERSIONED, DefinedEvaluator, OneOrMore, Text
from agentlens_otel.evaluators.versioning import digest
from agentlens_otel.model import Conversation, EvalResult, Run, Scope, Step, StepKind
from agentlens_otel.text import as_text

NO_SUCH_STEP = "no such step: the run has none of those that `steps` names"


class StepChoice(Section):
    """`steps:`, which picks steps by kind and name. A list of names means any of them."""

    kind: StepKind | None = None
    name: Annotated[Annotated[list[Text], Field(min_length=1)] | None, OneOrMore] = None
    # How many are judged in one run, from its start.
    limit: PositiveInt = 10

    @model_validator(mode="after")
    def _picks_something(self) -> Self:
        if not (self.kind or self.name):
            raise ValueError("needs a `kind` (agent, model, tool or retrieval), a `name`, or both")
        return self

    def positions(self, run: Run) -> list[int]:
        """Of all that match, in `run.known_steps()`. The run's own agent counts only if it is named."""
        return [
            position
            for position, step in enumerate(run.known_steps())
            if self.kind in (None, step.kind)
            and (step.name in self.name if self.name else not is_own_agent(run, step))
        ]


def is_own_agent(run: Run, step: Step) -> bool:
    """Whether the step is the agent that took the request, and so no sub-agent."""
    return step.kind == "agent" and step is run.timeline[0]


def answering_step(run: Run) -> Step | None:
    """The model call that gave the final answer."""
    answer = (run.output or "").strip()
    calls = (step for step in reversed(run.timeline) if step.kind == "model" and step.output)
    return next((step for step in calls if as_text(step.output).strip() == answer), None)


def _spelled_out(given: Any) -> Any:
    return {"kind": given} if isinstance(given, str) else given


Steps = Annotated[StepChoice | None, BeforeValidator(_spelled_out)]


@dataclass(frozen=True, kw_only=True)
class TargetedEvaluator(DefinedEvaluator):
    """An evaluator that takes `scope` and `steps`."""

    # They enter the version only when set, so that an evaluator of runs keeps the version that it had.
    scope: Scope = field(default="run", metadata=UNVERSIONED)
    steps: Steps = field(default=None, metadata=UNVERSIONED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps and self.scope == "conversation":
            raise self._refusal(
                "`steps` are judged within one run, so they cannot go with scope: conversation"
            )

    @cached_property
    def _parameter_digest(self) -> str:
        own = super()._parameter_digest
        if self.steps:
            return digest(own, self.steps.kind, sorted(self.steps.name or ()), self.steps.limit)
        return own if self.scope == "run" else digest(own, self.scope)

    @property
    def needs_answer(self) -> bool:
        return self.steps is None

    def applies_to(self, run: Run, *, check_failed: bool = False) -> bool:
        return super().applies_to(run, check_failed=check_failed) and (
            self.steps is None or bool(self.steps.positions(run))
        )

    def _subject(self, run: Run) -> Run:
        return as_conversation(run) if self.scope == "conversation" else run

    def _positions(self, run: Run) -> list[int]:
        """Those of the steps that are judged."""
        return self.steps.positions(run)[: self.steps.limit] if self.steps else []

    def _of_steps(self, run: Run, results: Sequence[EvalResult]) -> EvalResult:
        """The run's result, given one for each of `_positions`. It passes only if every step does."""
        if not (self.steps and results):
            return EvalResult.skipped(self.name, NO_SUCH_STEP)
        steps, positions = run.known_steps(), self.steps.positions(run)
        judged = [(steps[position], result) for position, result in zip(positions, results, strict=False)]
        # Also beside a failed step: if errors cost only runs that would pass, the rate would be too low.
        if errored := next((result for result in results if result.error), None):
            return errored
        verdicts = [result for result in results if result.passed is not None]
        if not verdicts:
            return results[0]
        worst = min(verdicts, key=lambda result: (result.passed, result.score))
        failed = [(step, result) for step, result in judged if result.passed is False]
        step, telling = failed[0] if failed else next(pair for pair in judged if pair[1] is worst)
        reason = f"{len(verdicts) - len(failed)} of {len(verdicts)} steps passed"
        details = {**worst.details, "steps": [_step_details(*pair) for pair in judged]}
        if over := len(positions) - len(results):
            reason += f" ({over} more were not judged: steps.limit is {self.steps.limit})"
            details["steps_over_limit"] = over
        if telling.reason:
            reason += f"; {step.name or step.kind}: {telling.reason}"
        return replace(worst, reason=reason, details=details, blamed_span_id=step.span_id if failed else None)


def as_conversation(run: Run) -> Conversation:
    """A run by itself is a conversation of one."""
    return run if isinstance(run, Conversation) else Conversation.of([run])


def _step_details(step: Step, result: EvalResult) -> Mapping[str, Any]:
    verdict = {name: getattr(result, name) for name in ("passed", "score", "reason")}
    if "probabilities" in result.details:
        verdict["probabilities"] = result.details["probabilities"]
    return {"span_id": step.span_id, "name": step.name, **verdict}
