"""Spreading a day's money over the whole UTC day."""

from agentlens_otel.store.ledger import DAY, Ledger

# Demand is forecast from about this many seconds of traffic, and money is kept for as long past midnight,
# so that the last minutes of a day are not left dry.
_DEMAND_MEMORY = 1800
_COST_MEMORY = 6 * 3600


class Budget:
    def __init__(self, usd_per_day: float | None, ledger: Ledger) -> None:
        self._usd_per_day = usd_per_day
        self._ledger = ledger

    @property
    def is_limited(self) -> bool:
        return self._usd_per_day is not None

    def available(self, now: float) -> float:
        if self._usd_per_day is None:
            return float("inf")
        balance = self._ledger.balance(now)
        return self._usd_per_day - balance.spent_today - balance.reserved

    def is_spent(self, now: float) -> bool:
        """Whether even admitted jobs must wait for tomorrow, because they cost more than was reserved."""
        return self._usd_per_day is not None and self._ledger.balance(now).spent_today >= self._usd_per_day

    def usual_job_cost(self, now: float) -> float | None:
        jobs, _ = self._ledger.level("budget/jobs", _COST_MEMORY, now)
        return self._ledger.level("budget/cost", _COST_MEMORY, now)[0] / jobs if jobs > 0.5 else None

    def seconds_since_demand(self, now: float) -> float:
        return min(self._ledger.level("budget/demand", _DEMAND_MEMORY, now)[1], now % DAY)

    def affordable_share(self, wanted_jobs: float, job_cost: float, now: float) -> float:
        """Note more demand, and give the share of it that lets the money last if it goes on so."""
        per_second = (
            self._ledger.raise_level("budget/demand", wanted_jobs, _DEMAND_MEMORY, now) / _DEMAND_MEMORY
        )
        needed = per_second * job_cost * (DAY - now % DAY + _DEMAND_MEMORY)
        available = self.available(now)
        return 0.0 if available <= 0 else 1.0 if needed <= available else available / needed

    def reserve(self, usd: float, now: float) -> None:
        self._ledger.book(now, reserved=usd)

    def settle(self, reserved: float, cost: float | None, now: float) -> None:
        """Swap a finished job's reservation for its real cost."""
        if self.is_limited and cost is not None:
            self._ledger.lock()
            self._ledger.raise_level("budget/jobs", 1, _COST_MEMORY, now)
            self._ledger.raise_level("budget/cost", cost, _COST_MEMORY, now)
        self._ledger.book(now, spent=cost or 0.0, reserved=-reserved)
