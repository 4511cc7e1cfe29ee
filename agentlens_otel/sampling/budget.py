"""Spreading a day's money over the whole UTC day."""

from collections.abc import Mapping

from agentlens_otel.store.ledger import DAY, Ledger

# Demand is forecast from about this many seconds of traffic, and money is kept for as long past midnight,
# so that the last minutes of a day are not left dry.
_DEMAND_MEMORY = 1800
_COST_MEMORY = 6 * 3600
# A burst looks like the start of a very busy day, and by that forecast would get next to nothing. So spending
# may run this far ahead of an even pace: an hour's money, or that of a few jobs if that is more.
_LEAD_SECONDS = 3600
_LEAD_JOBS = 12


class Budget:
    """Says how much of the judging that is wanted the day's money can pay for, and holds calls to it."""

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

    def usual_job_cost(self, judge: str, now: float) -> float | None:
        jobs, _ = self._ledger.level(f"budget/jobs/{judge}", _COST_MEMORY, now)
        return self._ledger.level(f"budget/cost/{judge}", _COST_MEMORY, now)[0] / jobs if jobs > 0.5 else None

    def seconds_since_demand(self, now: float) -> float:
        return min(self._ledger.level("budget/demand", _DEMAND_MEMORY, now)[1], now % DAY)

    def recent_demand(self, more_usd: Mapping[str, float], now: float) -> dict[str, float]:
        """Note what each sample would like to spend now. Gives that with what it would have liked lately."""
        self._ledger.raise_level("budget/demand", 0, _DEMAND_MEMORY, now)
        return {
            sample: self._ledger.raise_level(f"budget/demand/{sample}", usd, _DEMAND_MEMORY, now)
            for sample, usd in more_usd.items()
        }

    def allowance(self, job_cost: float, now: float) -> float:
        """How much of the recent demand can be met, if the money is to last while demand goes on so."""
        available, limit = self.available(now), self._usd_per_day or 0.0
        lasting = available * _DEMAND_MEMORY / (DAY - now % DAY + _DEMAND_MEMORY)
        lead = max(limit * _LEAD_SECONDS / DAY, _LEAD_JOBS * job_cost)
        behind = available - limit * (DAY - now % DAY + _DEMAND_MEMORY) / DAY
        return max(lasting, min(lead, lead + behind, available) / 2)

    def has_spare(self, now: float) -> bool:
        """Whether spending is near enough to an even pace to pay for extras. They get half of a last hour."""
        left = DAY - now % DAY
        return self.available(now) > (self._usd_per_day or 0.0) * max(left - _LEAD_SECONDS, left / 2) / DAY

    def reserve(self, usd: float, now: float) -> None:
        self._ledger.book(now, reserved=usd)

    def release(self, judge: str, reserved: float, cost: float | None, now: float) -> None:
        """End a job's reservation. Its calls are booked already; `cost` only guides the forecast."""
        if self.is_limited and cost is not None:
            self._ledger.lock()
            self._ledger.raise_level(f"budget/jobs/{judge}", 1, _COST_MEMORY, now)
            self._ledger.raise_level(f"budget/cost/{judge}", cost, _COST_MEMORY, now)
        self._ledger.book(now, reserved=-reserved)

    def set_aside(self, usd: float, now: float, *, has_reserved: bool) -> bool:
        """Book a call at the most that it may cost, if that fits. After a crash it stays booked.

        A caller without a reservation cannot take the money of those with one.
        """
        self._ledger.lock()
        balance = self._ledger.balance(now)
        left = (self._usd_per_day or 0.0) - balance.spent_today - (0 if has_reserved else balance.reserved)
        if left <= 0 or usd > left + 1e-12:
            return False
        self._ledger.book(now, spent=usd)
        return True
