"""The ways to call a judge and to price it, whether it looks at a run, a conversation or steps."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

from agentlens_otel.config import Share
from agentlens_otel.evaluators.background import wait_for
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.evaluators.concurrency import all_of
from agentlens_otel.evaluators.definition import (
    UNVERSIONED,
)
from agentlens_otel.evaluators.inner_judges import as_inner_judge
from agentlens_otel.evaluators.judges.asks_model import Call
from agentlens_otel.evaluators.judges.record import has_content
from agentlens_otel.evaluators.targets import TargetedEvaluator
from agentlens_otel.model import Case, EvalResult, Run, Spending

SKIP_REASONS = {
    "no_content": "no content: the run has no request or answer to judge; is content capture on?",
    "no_answer": "no answer: the run ended without one",
}
_STEP_NOT_RECORDED = "no content: nothing of the step was recorded but its name; is content capture on?"


class Subject(NamedTuple):
    """What one verdict is about: a run, a conversation, or the step at `position` in a run."""

    run: Run
    case: Case | None
    position: int | None = None


@dataclass(frozen=True, kw_only=True)
class RunJudge(TargetedEvaluator, Judge):
    """Gives the ways to call a judge and to price it, for a run, a conversation or steps, over one
    `_judge`.
    """

    runs_user_code: ClassVar[bool] = False
    rate: Share | None = field(default=None, metadata=UNVERSIONED)

    @abstractmethod
    async def _judge(self, subject: Subject, *, patient: bool) -> EvalResult: ...

    @abstractmethod
    def _calls(self, subject: Subject) -> list[Call]:
        """What `_judge` would ask, and of whom."""

    def evaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        return wait_for(self.aevaluate(run, case))

    async def aevaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        judge, run, case = as_inner_judge(self, run, case)
        return await judge._result(run, case, patient=True)

    async def attempt(self, run: Run, case: Case | None = None) -> EvalResult:
        return await self._result(run, case, patient=False)

    def prompt(self, run: Run, case: Case | None = None) -> str:
        calls = (call for subject in self._subjects(run, case) for call in self._calls(subject))
        return joined(asker.prompt(question) for asker, question in calls)

    def estimate(self, run: Run, case: Case | None = None) -> Mapping[str, float | None]:
        expected = (asker.estimate(question) for asker, question in self._due_calls(run, case))
        return sum(expected, Spending()).estimate

    def most_cost(self, run: Run) -> float:
        return sum(asker.most_cost(question) for asker, question in self._due_calls(run, None))

    def _subjects(self, run: Run, case: Case | None) -> list[Subject]:
        if self.steps:
            return [Subject(run, case, position) for position in self._positions(run)]
        return [Subject(self._subject(run), case)]

    def _due_calls(self, run: Run, case: Case | None) -> list[Call]:
        due = (subject for subject in self._subjects(run, case) if not self._skip_reason(subject))
        return [call for subject in due for call in self._calls(subject)]

    async def _result(self, run: Run, case: Case | None, *, patient: bool) -> EvalResult:
        results = await all_of(
            self._judge_or_skip(each, patient=patient) for each in self._subjects(run, case)
        )
        if not self.steps:
            return self.stamped(results[0], run, case)
        asked = [result for result in results if result.outcome != "skipped"]
        spent = sum((result.usage for result in asked), Spending(cached=bool(asked)))
        model = asked[0].model if asked else self.model_name
        prompt = joined(result.prompt or "" for result in asked) or None
        return self.stamped(charged(self._of_steps(run, results), spent, model, prompt), run, case)

    async def _judge_or_skip(self, subject: Subject, *, patient: bool) -> EvalResult:
        if reason := self._skip_reason(subject):
            return charged(EvalResult.skipped(self.name, reason), Spending(cached=False), self.model_name)
        return await self._judge(subject, patient=patient)

    def _skip_reason(self, subject: Subject) -> str | None:
        if subject.position is not None:
            return None if has_content(subject.run, subject.position) else _STEP_NOT_RECORDED
        return SKIP_REASONS[why] if (why := subject.run.unjudgeable) else None


def charged(result: EvalResult, spent: Spending, model: str | None, prompt: str | None = None) -> EvalResult:
    details = {**result.details, **spent.details}
    return replace(result, details=details, cost_usd=spent.cost_usd, model=model, prompt=prompt)


def joined(prompts: Iterable[str]) -> str:
    """The prompts of a judge that makes several calls."""
    return "\n\n========== next call ==========\n\n".join(dict.fromkeys(prompts))
