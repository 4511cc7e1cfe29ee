"""Fixing each run's probability of being judged, then sampling it."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from agentlens_otel.config import SamplingSettings
from agentlens_otel.model import Run
from agentlens_otel.sampling.budget import Budget
from agentlens_otel.sampling.queue_room import QueueRoom
from agentlens_otel.sampling.randomness import uniform
from agentlens_otel.store.ledger import Ledger

Decision = Literal["sampled", "unsampled", "no_content", "no_answer", "over_budget", "shed"]
DECISIONS: tuple[Decision, ...] = ("sampled", "unsampled", "no_content", "no_answer", "over_budget", "shed")

# Where few reservations fit, a batch still aims at this many jobs, or it might well get none.
_FEW_JOBS = 6


@dataclass(slots=True)
class Candidate:
    """A run that may be sampled."""

    run: Run
    check_failed: bool = False
    # The names of the judges that apply to it.
    judges: Sequence[str] = ()
    # The rest is for a conversation: the name that gives its random number, its turns' highest
    # probability, and the chance that it had before it resumed, which it keeps.
    name: str | None = None
    wanted: float | None = None
    earlier_chance: float = 0


class JobCost(NamedTuple):
    likely_usd: float
    most_usd: float


class Choice(NamedTuple):
    """What the sampler made of a run."""

    decision: Decision
    probability: float
    # What the probability would be with room in the queue and the budget.
    wanted: float
    # Whether its random number is below its probability, even if there was then no money for it.
    is_hit: bool = False
    # What is reserved for each of its jobs.
    reserved_usd: Sequence[float] = ()
    # The factor by which a filling queue lowered the probability.
    queue_share: float = 1.0


class Batch(NamedTuple):
    choices: list[Choice]
    # Time just past in which there was no money to judge anything.
    uncovered_seconds: float = 0.0


class Sampler:
    """Gives each run a probability from the rules, the pace, the queue and the budget, and samples it.

    `costs` gives what each of a candidate's jobs costs. It is asked only under a budget.
    """

    def __init__(
        self, settings: SamplingSettings, ledger: Ledger, costs: Callable[[Candidate], Sequence[JobCost]]
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._costs = costs
        self.budget = Budget(settings.budget_usd_per_day, ledger)
        self._latest_cost: JobCost | None = None

    def sample(self, candidates: Sequence[Candidate], now: float, room: QueueRoom) -> Batch:
        """Call inside the transaction that queues the jobs, with the ledger locked."""
        wanted = self._wanted(candidates, now)
        demand = sum(len(candidate.judges) * p for candidate, p in zip(candidates, wanted, strict=True))
        if not demand:
            return Batch([self._choose(c, p, p) for c, p in zip(candidates, wanted, strict=True)])
        limited = self.budget.is_limited
        idle = self.budget.seconds_since_demand(now) if limited else 0.0
        budget_share = self._budget_share(candidates, demand, now) if limited else 1.0
        all_fit = room.takes_all(sum(len(candidate.judges) for candidate in candidates))
        queue_share, choices = 1.0 if all_fit else room.share(demand * budget_share), []
        available = before = self.budget.available(now)
        for candidate, p in zip(candidates, wanted, strict=True):
            if not (candidate.judges and p):
                choice = self._choose(candidate, p, p)
            elif not (queue_share or candidate.earlier_chance):
                choice = Choice("shed", 0.0, p, queue_share=0)
            else:
                choice = self._choose(candidate, p, self._floored(p * budget_share), queue_share)
                if choice.decision == "sampled" and limited:
                    choice = self._reserving(candidate, choice, available)
                    available -= sum(choice.reserved_usd)
                if choice.decision == "sampled" and not all_fit:
                    room = room.after(len(candidate.judges))
                    if room.pending > room.limit / 2:
                        queue_share = min(queue_share, room.share(demand * budget_share))
            choices.append(choice)
        if limited:
            self.budget.reserve(before - available, now)
        is_dry = before == available and before < max(self._most_usd, 1e-12)
        return Batch(choices, idle if is_dry else 0.0)

    def _wanted(self, candidates: Sequence[Candidate], now: float) -> list[float]:
        """By the first rule that matches, else the fixed rate, else the pace of its service and agent."""
        rates = [self._fixed_rate(candidate) for candidate in candidates]
        streams = [(candidate.run.service, candidate.run.agent) for candidate in candidates]
        arrivals = Counter(stream for stream, rate in zip(streams, rates, strict=True) if rate is None)
        # The whole batch is counted before any draw, so a burst is paced from its first run.
        paced = {
            stream: self._settings.per_minute / self._ledger.raise_level(json.dumps(stream), count, 60, now)
            for stream, count in arrivals.items()
        }
        return [
            self._floored(min(1.0, paced[stream]) if rate is None else rate)
            for stream, rate in zip(streams, rates, strict=True)
        ]

    def _fixed_rate(self, candidate: Candidate) -> float | None:
        if candidate.wanted is not None:
            return candidate.wanted
        for rule in self._settings.rules:
            if rule.when.matches(candidate.run, check_failed=candidate.check_failed):
                return rule.rate
        return self._settings.rate

    def _floored(self, probability: float) -> float:
        """A rate of zero is an exclusion, which `min_rate` does not undo."""
        return probability and max(probability, self._settings.min_rate)

    def _choose(
        self, candidate: Candidate, wanted: float, affordable: float, queue_share: float = 1
    ) -> Choice:
        run, probability = candidate.run, max(affordable * queue_share, candidate.earlier_chance)
        ids = (candidate.name, "") if candidate.name else (run.trace_id or "", run.span_id or "")
        number = uniform(self._settings.salt, *ids)
        if number < probability:
            return Choice(run.unjudgeable or "sampled", probability, wanted, True, (), queue_share)
        decision: Decision = "over_budget" if affordable <= number < wanted else "unsampled"
        return Choice(decision, probability, wanted, queue_share=queue_share)

    def _reserving(self, candidate: Candidate, choice: Choice, available: float) -> Choice:
        """Whether it fits does not depend on its random number: a run that does not fit had no chance."""
        most = [cost.most_usd for cost in self._note_costs(candidate)]
        if sum(most) > available:
            return choice._replace(decision="over_budget")
        return choice._replace(reserved_usd=most)

    def _note_costs(self, candidate: Candidate) -> Sequence[JobCost]:
        costs = self._costs(candidate)
        # A cached verdict says nothing of what the next one will cost.
        self._latest_cost = max(costs) if max(costs).most_usd else self._latest_cost
        return costs

    @property
    def _most_usd(self) -> float:
        return self._latest_cost.most_usd if self._latest_cost else 0.0

    def _budget_share(self, candidates: Sequence[Candidate], demand: float, now: float) -> float:
        available = self.budget.available(now)
        if self._latest_cost is None or 0 < available < self._most_usd:
            judgeable = (each for each in candidates if each.judges and not each.run.unjudgeable)
            if first := next(judgeable, None):
                self._note_costs(first)
        job_cost = self.budget.usual_job_cost(now)
        if job_cost is None:
            job_cost = self._latest_cost.likely_usd if self._latest_cost else 0.0
        share = self.budget.affordable_share(demand, job_cost, now)
        if not self._most_usd:
            return share
        if available < self._most_usd:
            return 0.0
        # Reservations are larger than costs, and the end of a batch must not find them all taken.
        return min(share, max(available / self._most_usd / 2, _FEW_JOBS) / demand)
