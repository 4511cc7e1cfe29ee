"""A user's evaluator that is treated as a judge, because it is slow or calls a model."""

import asyncio
import copy
from collections.abc import Mapping
from typing import Self

from agentlens_otel.config import JudgeSettings
from agentlens_otel.evaluators.base import Evaluator, Judge
from agentlens_otel.model import Case, EvalResult, Run
from agentlens_otel.store.cache import JudgeCache


class SampledEvaluator(Judge):
    """Has live runs sampled and queued for an evaluator. What its calls cost is known only afterwards."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.name, self.when, self.scope = evaluator.name, evaluator.when, evaluator.scope
        self.rate = evaluator.rate
        self._evaluator = evaluator
        self._timeout = JudgeSettings().timeout

    @property
    def version(self) -> str:
        return self._evaluator.version

    @property
    def needs_answer(self) -> bool:
        return self._evaluator.needs_answer

    @property
    def model_name(self) -> str:
        return "custom"

    def bind(self, settings: JudgeSettings, cache: JudgeCache | None) -> Self:
        bound = copy.copy(self)
        bound._timeout = settings.timeout
        return bound

    def uncached(self) -> Self:
        return self

    def applies_to(self, run: Run, *, check_failed: bool = False) -> bool:
        return self._evaluator.applies_to(run, check_failed=check_failed)

    def evaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        return self._evaluator.evaluate(run, case)

    async def aevaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        try:
            async with asyncio.timeout(self._timeout):
                # On a thread even if it is async: the other jobs' loop must not be blocked.
                return await super().aevaluate(run, case)
        except TimeoutError:
            message = f"no verdict within judge.timeout ({self._timeout:g} s)"
            return EvalResult.errored(self.name, "Timeout", message)

    async def attempt(self, run: Run, case: Case | None = None) -> EvalResult:
        return await self.aevaluate(run, case)

    def prompt(self, run: Run, case: Case | None = None) -> str:
        return f"{run!r} {case!r}"

    def estimate(self, run: Run, case: Case | None = None) -> Mapping[str, float | None]:
        return {"calls": 1, "cost_usd": None}
