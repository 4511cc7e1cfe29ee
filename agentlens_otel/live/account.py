"""Paying for live model calls: each is held to the budget, booked, and counted."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.errors import StoreError
from agentlens_otel.model import Spending
from agentlens_otel.sampling.budget import Budget
from agentlens_otel.store.store import Store

BUDGET_NOTICE = "budget"


@dataclass(slots=True)
class LiveAccount:
    """Pays for the calls of one evaluation. Without a `budget` they are counted, but not booked."""

    store: Store
    monitor: Monitor
    clock: Callable[[], float]
    budget: Budget | None
    evaluator: str
    # The label for a judge's calls. A check's calls are labelled by the model that each goes to.
    judge_model: str | None = None
    has_reserved: bool = False
    # A call is settled on the day that it began.
    _began: float = 0

    @property
    def is_limited(self) -> bool:
        return bool(self.budget and self.budget.is_limited)

    def set_aside(self, most_usd: float) -> bool:
        self._began = self.clock()
        if not (self.budget and self.budget.is_limited):
            return True
        with self.store.db.transaction():
            fits = self.budget.set_aside(most_usd, self._began, has_reserved=self.has_reserved)
        if not fits:
            self.monitor.notice(
                BUDGET_NOTICE,
                f"what is left of sampling.budget_usd_per_day does not cover a call for {self.evaluator}",
            )
        return fits

    def settle(self, model: str, most_usd: float, spent: Spending) -> None:
        count, labels = (
            self.monitor.count,
            {"evaluator": self.evaluator, "judge_model": self.judge_model or model},
        )
        count("judge.calls", spent.calls, **labels)
        count("judge.cost_usd", spent.cost_usd or 0, **labels)
        count("judge.tokens", spent.input_tokens, direction="input", **labels)
        count("judge.tokens", spent.output_tokens, direction="output", **labels)
        if self.budget:
            booked = most_usd if self.budget.is_limited else 0.0
            # The reply is paid for, and must not be lost with the booking.
            with suppress(StoreError):
                self.store.ledger.book(self._began, spent=(spent.cost_usd or 0.0) - booked)
