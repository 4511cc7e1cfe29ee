"""Asking a judge about many stored runs, and what that will cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from agentlens_otel.config import Config
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.evaluators.evaluator_set import EvaluatorSet
from agentlens_otel.model import Case, EvalResult, Run
from agentlens_otel.store.cache import JudgeCache
from agentlens_otel.store.database import Database

ERRORS_BEFORE_GIVING_UP = 10


class Subject(NamedTuple):
    run: Run
    case: Case | None = None


class Cost(NamedTuple):
    calls: int = 0
    # None where the model's price is unknown.
    usd: float | None = 0.0

    def __str__(self) -> str:
        price = "at an unknown price (set judge.price)" if self.usd is None else f"for about ${self.usd:.4f}"
        return f"{self.calls:,} judge calls {price}"


def total(costs: Iterable[Cost]) -> Cost:
    paid = [cost for cost in costs if cost.calls]
    prices = [cost.usd for cost in paid]
    return Cost(sum(cost.calls for cost in paid), None if None in prices else sum(filter(None, prices), 0.0))


def cost_of(estimated: Mapping[str, float | None]) -> Cost:
    return Cost(int(estimated["calls"] or 0), estimated["cost_usd"])


def estimate(judge: Judge, subjects: Iterable[Subject]) -> Cost:
    return total(cost_of(judge.estimate(*subject)) for subject in subjects)


class Asking:
    """Asks a judge, and gives up on one that only fails: it is down, or not set up."""

    def __init__(self, judge: Judge, config: Config, db: Database) -> None:
        self._evaluators = EvaluatorSet([judge], config, lambda: JudgeCache(db))
        self._judge = judge
        self.outcomes = Counter[str]()
        self.last_error: str | None = None

    async def ask(self, subject: Subject) -> EvalResult:
        result = await self._evaluators.judge(self._judge, *subject)
        self.outcomes[result.outcome] += 1
        if result.outcome == "error":
            self.last_error = result.reason
            if self.outcomes["error"] >= ERRORS_BEFORE_GIVING_UP:
                self.refuse_only_errors()
        return result

    def refuse_only_errors(self) -> None:
        if self.outcomes["error"] and not self.outcomes["pass"] + self.outcomes["fail"]:
            raise InputError(f"{self._judge.name} gave no verdict: {self.last_error}")
