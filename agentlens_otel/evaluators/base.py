"""What the pipeline and the offline commands need from any evaluator."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Self

from agentlens_otel.config.conditions import When
from agentlens_otel.evaluators.background import in_thread
from agentlens_otel.model import OVER_BUDGET, Case, EvalResult, Run, Scope

if TYPE_CHECKING:
    from agentlens_otel.config import JudgeSettings
    from agentlens_otel.evaluators.scale import Scale
    from agentlens_otel.store.cache import JudgeCache


class JudgeBusyError(Exception):
    """A timeout, a rate limit, a lost connection or a server error: asking again may work."""

    def __init__(self, message: str, error_type: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.error_type = error_type
        self.retry_after = retry_after


class OverBudgetError(JudgeBusyError):
    """What is left of the day's budget would not cover the call."""

    def __init__(self) -> None:
        super().__init__("the judge was not asked: sampling.budget_usd_per_day is used up", OVER_BUDGET)


class JudgeSetupError(Exception):
    """No model, a missing or rejected key, an unknown model: no call works until the user acts."""


class Evaluator(ABC):
    """Gives a verdict on a run. A result carries the evaluator's name and version and the run's ids."""

    # Whether it runs the user's own code, which the pipeline must guard against hanging.
    runs_user_code: ClassVar[bool] = True
    # What a configuration file calls it, and the default of `name`.
    kind: ClassVar[str]
    name: str
    when: When | None = None
    # What it judges. One of conversations is given a `Conversation`.
    scope: Scope = "run"
    # Whether live runs are sampled and queued for it, as for a judge, because it is slow or calls a model.
    sampled: bool = False
    # The share of live runs that it gets, in place of `sampling.rate` and the pace.
    rate: float | None = None

    @property
    def needs_answer(self) -> bool:
        """False for an evaluator of steps, which can judge them in a run that gave no answer."""
        return True

    @property
    def gives_verdicts(self) -> bool:
        """False for one that is known to give only categories, and so has no pass rate."""
        return True

    @property
    @abstractmethod
    def version(self) -> str:
        """A short hash of everything that can change a verdict."""

    def applies_to(self, run: Run, *, check_failed: bool = False) -> bool:
        return self.when is None or self.when.matches(run, check_failed=check_failed)

    def stamped(self, result: EvalResult, run: Run, case: Case | None) -> EvalResult:
        """The result with this evaluator's name and version, and the ids of what it is about."""
        if not (self.gives_verdicts or result.category):
            # Nothing else in an error or a skip would tell a gate that no verdict is missing.
            result = replace(result, details={**result.details, "unrated": True})
        return replace(
            result,
            evaluator=self.name,
            version=self.version,
            scope=self.scope,
            trace_id=run.trace_id,
            span_id=run.span_id,
            case_id=(case.id or None) if case else None,
        )

    @abstractmethod
    def evaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        """A failure to evaluate is a result with outcome `error`, not an exception."""

    async def aevaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        """On a thread, so that one that hangs holds up nothing else."""
        return await asyncio.wrap_future(in_thread(lambda: self.evaluate(run, case)))


class Judge(Evaluator):
    """An evaluator that asks a model: it costs money, so live runs are sampled for it and queued.

    `evaluate` and `aevaluate` try a busy model three more times; `attempt` leaves that to its caller.
    """

    @abstractmethod
    def bind(self, settings: JudgeSettings, cache: JudgeCache | None) -> Self:
        """A copy that falls back on these where it was given no model, client or cache of its own."""

    @property
    def is_bound(self) -> bool:
        """Whether it has been given settings to fall back on."""
        return True

    @abstractmethod
    def uncached(self) -> Self:
        """A copy that always asks the model and stores nothing."""

    @property
    @abstractmethod
    def model_name(self) -> str | None:
        """The model that is asked, or None while none is set."""

    @property
    def decides(self) -> bool:
        """Whether it asks a decision model, which gives probabilities and no reasons."""
        return False

    def refuse_misfits(self) -> None:
        """Raises InputError for a parameter that its model cannot honour. Call it once it is bound."""

    def shutdown_warnings(self, now: float) -> list[str]:
        """A sentence for each of its models that its provider is about to shut down."""
        return []

    async def blame(self, run: Run, failed: EvalResult) -> str | None:
        """The span id of the step at fault in a run that it failed, if one is. Raises as `attempt` does."""
        return None

    @property
    def grading(self) -> Scale | None:
        """The scale of a judge that gives grades."""
        return None

    @abstractmethod
    async def attempt(self, run: Run, case: Case | None = None) -> EvalResult:
        """Judge once. Raises JudgeBusyError or JudgeSetupError; any other failure is an `error` result."""

    @abstractmethod
    def prompt(self, run: Run, case: Case | None = None) -> str:
        """Exactly what the model is sent."""

    @abstractmethod
    def estimate(self, run: Run, case: Case | None = None) -> Mapping[str, float | None]:
        """Without calling: `calls` not in the cache, and their `cost_usd` (None if the price is unknown)."""

    def most_cost(self, run: Run) -> float:
        """What one attempt costs if every reply is as long as it may be."""
        return self.estimate(run)["cost_usd"] or 0.0
