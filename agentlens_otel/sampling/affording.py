"""How much of each sample the day's money can pay for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from agentlens_otel.sampling.budget import Budget
from agentlens_otel.sampling.choices import Candidate

# Where few reservations fit, a batch still aims at this many jobs, or it might well get none.
_FEW_JOBS = 6

# For each sample, how many jobs each of its judges would get from a batch, on average.
Demand = Mapping[str, Mapping[str, float]]


class JobCost(NamedTuple):
    likely_usd: float
    most_usd: float


_UNKNOWN = JobCost(0.0, 0.0)


class Affording:
    """Forecasts what each judge's jobs cost, and shares the money out between the samples."""

    def __init__(
        self, budget: Budget, costs: Callable[[Candidate], Sequence[JobCost]], samples: Sequence[str]
    ) -> None:
        self._samples = samples
        self._budget = budget
        self._costs = costs
        self._latest: dict[str, JobCost] = {}

    def most_costs(self, candidate: Candidate, judges: Sequence[str]) -> list[float]:
        costs = self._costs(replace(candidate, judges=judges))
        # A cached verdict says nothing of what the next one will cost.
        self._latest |= {name: cost for name, cost in zip(judges, costs, strict=True) if cost.most_usd}
        return [cost.most_usd for cost in costs]

    def shares(self, candidates: Sequence[Candidate], demand: Demand, now: float) -> dict[str, float]:
        """The factor for each sample's probabilities. It is 0 where not even one reservation fits."""
        available = self._budget.available(now)
        judges = [name for jobs in demand.values() for name in jobs]
        for name in judges:
            self._refresh(name, candidates, available)
        usual = {name: self._usual(name, now) for name in judges}
        fitting = {key: jobs for key, jobs in demand.items() if max(map(self._most, jobs)) <= available}
        # A sample with no run in this batch may still have had demand lately.
        usd = dict.fromkeys(self._samples, 0.0) | {
            key: _total(jobs, usual.__getitem__) for key, jobs in demand.items()
        }
        recent = self._budget.recent_demand(usd, now)
        if available <= 0:
            return dict.fromkeys(demand, 0.0)
        asking = {key: level for key, level in recent.items() if key in fitting or key not in demand}
        lasting = _shared_out(self._budget.allowance(max(usual.values()), now), asking)
        # Reservations are larger than costs, and the end of a batch must not find them all taken.
        reservable = _shared_out(
            available / 2, {key: _total(jobs, self._most) for key, jobs in fitting.items()}
        )
        return dict.fromkeys(demand, 0.0) | {
            key: min(lasting[key], max(reservable[key], _FEW_JOBS / sum(jobs.values())))
            for key, jobs in fitting.items()
        }

    def _most(self, judge: str) -> float:
        return self._latest.get(judge, _UNKNOWN).most_usd

    def _usual(self, judge: str, now: float) -> float:
        usual = self._budget.usual_job_cost(judge, now)
        return self._latest.get(judge, _UNKNOWN).likely_usd if usual is None else usual

    def _refresh(self, judge: str, candidates: Sequence[Candidate], available: float) -> None:
        """One very long run must not keep out the shorter ones after it."""
        if judge not in self._latest or 0 < available < self._most(judge):
            judgeable = (each for each in candidates if judge in each.judges and not each.run.unjudgeable)
            if first := next(judgeable, None):
                self.most_costs(first, [judge])


def _total(jobs: Mapping[str, float], usd_of: Callable[[str], float]) -> float:
    return sum(count * usd_of(judge) for judge, count in jobs.items())


def _shared_out(usd: float, wanted: Mapping[str, float]) -> dict[str, float]:
    """Each sample may have an equal part of the money, so no cheap judge is thinned for a dear one."""
    shares = dict[str, float]()
    for key in sorted(wanted, key=wanted.__getitem__):
        granted = min(wanted[key], usd / (len(wanted) - len(shares)))
        shares[key] = granted / wanted[key] if wanted[key] else 1.0
        usd -= granted
    return shares
