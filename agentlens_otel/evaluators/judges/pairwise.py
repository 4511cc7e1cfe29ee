"""Which of two answers is better. Judges favour a position, so each pair is shown in both orders."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.background import wait_for
from agentlens_otel.evaluators.judges.asks_model import AsksModel, Criteria, Task
from agentlens_otel.evaluators.judges.probabilities import choice
from agentlens_otel.evaluators.judges.prompting import prompt_text
from agentlens_otel.evaluators.judges.record import Record
from agentlens_otel.evaluators.judges.run_judge import charged, joined
from agentlens_otel.evaluators.llm.asking import Answer, Question
from agentlens_otel.evaluators.llm.deciding import Questionnaire
from agentlens_otel.evaluators.llm.replies import WINNER
from agentlens_otel.model import Case, EvalResult, Run, Spending

Side = Literal["a", "b"]
Winner = Literal["a", "b", "tie"]
_WINNERS = {
    "1": "The response in <response_1> is better.",
    "2": "The response in <response_2> is better.",
    "tie": "They are equally good, or equally flawed.",
}
_FOR_A = {"a": 1.0, "tie": 0.5, "b": 0.0}


@dataclass(frozen=True, slots=True)
class PairwiseResult:
    """With an `error`, the rest reads as a tie with no confidence."""

    winner: Winner = "tie"
    # The mean for A over both orders: 1 for a win, 0.5 for a tie, 0 for a loss.
    preference: float = 0.5
    consistent: bool = False
    confidence: float = 0.0
    reasons: Sequence[str] = ()
    error: str | None = None
    # For each order: `first` ("a" or "b"), `winner`, `reason`, `cached`, and `error` if it failed.
    orders: Sequence[Mapping[str, Any]] = ()
    # For each side, a result with all but the verdict: name, version, ids, model and spending.
    _blanks: Mapping[str, EvalResult] = field(default_factory=dict, repr=False, compare=False)

    @property
    def cost_usd(self) -> float | None:
        return self._blank("b").cost_usd

    @property
    def cached(self) -> bool:
        return bool(self._blank("b").details.get("cached"))

    def _blank(self, side: str) -> EvalResult:
        return self._blanks.get(side) or EvalResult(PairwiseJudge.kind)

    def to_eval_result(self, candidate: Side = "b") -> EvalResult:
        """Passes if the candidate is not worse. The score is the preference for the candidate."""
        if candidate not in ("a", "b"):
            raise InputError(f'candidate must be "a" or "b", not {candidate!r}')
        blank = self._blank(candidate)
        summary = {name: getattr(self, name) for name in ("winner", "preference", "consistent", "confidence")}
        details = {**blank.details, **summary, "orders": [dict(order) for order in self.orders]}
        if self.error:
            kind = next((order["error"] for order in self.orders if "error" in order), "no_answer")
            return replace(
                blank, reason=self.error, details=details | {"error": {"type": kind, "message": self.error}}
            )
        headline = "tie" if self.winner == "tie" else f"{self.winner.upper()} is better"
        if not self.consistent:
            headline += " (the two orders disagree)"
        views = [f"With {order['first'].upper()} as response 1: {order['reason']}" for order in self.orders]
        return replace(
            blank,
            score=self.preference if candidate == "a" else 1 - self.preference,
            passed=self.winner in (candidate, "tie"),
            reason=" ".join([f"{headline}.", *views]),
            details=details,
        )


@dataclass(frozen=True)
class PairwiseJudge(AsksModel):
    """Compares two runs, or two answers given as text. `strict` makes any disagreement a tie."""

    kind = "pairwise"
    layout = "pair"
    variables = (
        *("criteria", "input", "reference", "history", "system", "tools", "context"),
        *("output_1", "output_2", "trajectory_1", "trajectory_2", "context_1", "context_2"),
    )
    criteria: Criteria
    _: KW_ONLY
    strict: bool = False

    @cached_property
    def _tasks(self) -> Sequence[Task]:
        question = (
            f"Which response better meets these criteria? Their order means nothing.\n\n{self.criteria}"
        )
        return [Task(self.criteria, WINNER, prompt_text("winner"), meanings=_WINNERS, question=question)]

    def compare(self, a: Run | str, b: Run | str, case: Case | None = None) -> PairwiseResult:
        return wait_for(self.acompare(a, b, case))

    async def acompare(self, a: Run | str, b: Run | str, case: Case | None = None) -> PairwiseResult:
        a, b = _as_run(a), _as_run(b)
        # One after the other: when both sides are the same, the second order is then a cache hit.
        answers = [await self._asker.ask_patiently(question) for question in self._both_orders(a, b, case)]
        spent = sum((answer.spending for answer in answers), Spending(cached=bool(answers)))
        model = answers[0].model if answers else self.model_name
        blank = EvalResult(self.name, version=self.version, case_id=(case.id or None) if case else None)
        blank = charged(blank, spent, model, joined(answer.prompt for answer in answers))
        blanks = {
            side: replace(blank, trace_id=run.trace_id, span_id=run.span_id)
            for side, run in (("a", a), ("b", b))
        }
        if not answers:
            return PairwiseResult(error="neither run has an answer to compare", _blanks=blanks)
        orders = [_order(answers[0], "a", "b", self.decides), _order(answers[1], "b", "a", self.decides)]
        result = PairwiseResult(reasons=[order["reason"] for order in orders], orders=orders, _blanks=blanks)
        if failed := next((order for order in orders if "error" in order), None):
            return replace(result, error=f"with {failed['first'].upper()} shown first, {failed['reason']}")
        first, second = (_FOR_A[order["winner"]] for order in orders)
        preference = (first + second) / 2
        undecided = preference == 0.5 or (self.strict and first != second)
        return replace(
            result,
            winner="tie" if undecided else "a" if preference > 0.5 else "b",
            preference=preference,
            consistent=first == second,
            confidence=1 - abs(first - second),
        )

    def prompt(self, a: Run | str, b: Run | str, case: Case | None = None) -> str:
        """Exactly what the model is sent when A is shown first."""
        return self._asker.prompt(self._in_order(_as_run(a), _as_run(b), case))

    def estimate(self, a: Run | str, b: Run | str, case: Case | None = None) -> Mapping[str, float | None]:
        """Without calling: `calls` not in the cache, and their `cost_usd` (None if the price is unknown)."""
        questions = self._both_orders(_as_run(a), _as_run(b), case)
        return sum(map(self._asker.estimate, questions), Spending()).estimate

    def _both_orders(self, a: Run, b: Run, case: Case | None) -> list[Question | Questionnaire]:
        if a.unjudgeable and b.unjudgeable:
            return []
        return [self._in_order(a, b, case), self._in_order(b, a, case)]

    def _in_order(self, first: Run, second: Run, case: Case | None) -> Question | Questionnaire:
        """Nothing here may depend on which run is A, or a swapped rerun would miss the cache."""
        common = Run(
            input=first.input or second.input,
            history=first.history or second.history,
            # Instructions that differ are what is being compared; either would favour its own side.
            system=first.system if first.system == second.system else None,
            available_tools=first.available_tools if first.available_tools == second.available_tools else (),
        )
        builder, parts = self._builder, self._shared_parts(common, case)
        parts["context"] = builder.passages(dict.fromkeys([*first.context, *second.context]))
        for position, run in enumerate((first, second), 1):
            parts[f"context_{position}"] = builder.passages(run.context)
            parts[f"trajectory_{position}"] = Record(builder).work(run)
            parts[f"output_{position}"] = builder.text("(no answer)" if run.unjudgeable else run.output)
        return self._questions(parts, [first, second])[0][1]


def _as_run(given: Run | str) -> Run:
    return given if isinstance(given, Run) else Run(output=given)


def _order(answer: Answer, first: Side, second: Side, is_decision: bool) -> dict[str, Any]:
    order: dict[str, Any] = {"first": first, "cached": answer.spending.cached}
    if answer.verdict:
        sides, verdict = {"1": first, "2": second, "tie": "tie"}, answer.verdict
        if is_decision:
            [found] = verdict.value
            verdict = choice(found).reply
            order["probabilities"] = {sides[place]: chance for place, chance in found.items()}
        return order | {"winner": sides[verdict.value], "reason": verdict.reasoning}
    error = dict(answer.error or {})
    return order | {"winner": None, "reason": error.pop("message"), "error": error.pop("error_type")} | error
