"""Fixing each run's probability of being judged, then drawing."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from agentlens_otel.config import SamplingSettings
from agentlens_otel.model import Run
from agentlens_otel.sampling.budget import Budget
from agentlens_otel.sampling.randomness import uniform
from agentlens_otel.store.ledger import Ledger

Decision = Literal["sampled", "unsampled", "no_content", "no_answer", "over_budget", "shed"]
DECISIONS: tuple[Decision, ...] = ("sampled", "unsampled", "no_content", "no_answer", "over_budget", "shed")


@dataclass(slots=True)
class Candidate:
    run: Run
    check_failed: bool = False
    # How many judges apply to it.
    jobs: int = 1


class Draw(NamedTuple):
    decision: Decision
    probability: float
    # What is reserved for each of its jobs.
    reserved_usd: Sequence[float] = ()


class Batch(NamedTuple):
    draws: list[Draw]
    # Time just past in which there was no money to judge anything.
    uncovered_seconds: float = 0.0


class Sampler:
    """`estimate` gives the most each of a candidate's jobs may cost. It is asked only under a budget."""

    def __init__(
        self, settings: SamplingSettings, ledger: Ledger, estimate: Callable[[Candidate], Sequence[float]]
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._estimate = estimate
        self.budget = Budget(settings.budget_usd_per_day, ledger)
        self._last_estimate: float | None = None

    def sample(self, candidates: Sequence[Candidate], now: float) -> Batch:
        """Call inside the transaction that queues the jobs."""
        # Also at a fixed rate: it makes admissions take turns, and each writes many rows in its own order.
        self._ledger.lock()
        wanted = self._wanted(candidates, now)
        if not self.budget.is_limited or not any(
            c.jobs and p for c, p in zip(candidates, wanted, strict=True)
        ):
            return Batch([self._draw(c, p, p) for c, p in zip(candidates, wanted, strict=True)])
        return self._within_budget(candidates, wanted, now)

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
        for rule in self._settings.rules:
            if rule.when.matches(candidate.run, check_failed=candidate.check_failed):
                return rule.rate
        return self._settings.rate

    def _floored(self, probability: float) -> float:
        """A rate of zero is an exclusion, which `min_rate` does not undo."""
        return probability and max(probability, self._settings.min_rate)

    def _draw(self, candidate: Candidate, wanted: float, probability: float) -> Draw:
        run = candidate.run
        number = uniform(self._settings.salt, run.trace_id or "", run.span_id or "")
        if number >= probability:
            return Draw("over_budget" if number < wanted else "unsampled", probability)
        return Draw(run.unjudgeable or "sampled", probability)

    def _within_budget(self, candidates: Sequence[Candidate], wanted: Sequence[float], now: float) -> Batch:
        idle = self.budget.seconds_since_demand(now)
        demand = sum(candidate.jobs * p for candidate, p in zip(candidates, wanted, strict=True))
        job_cost = self.budget.usual_job_cost(now)
        if job_cost is None:
            job_cost = self._first_estimate(candidates)
        share = self.budget.affordable_share(demand, job_cost, now)
        available = before = self.budget.available(now)
        draws = []
        for candidate, p in zip(candidates, wanted, strict=True):
            draw = self._draw(candidate, p, self._floored(p * share) if candidate.jobs else p)
            if draw.decision == "sampled" and candidate.jobs:
                costs = self._estimate(candidate)
                self._last_estimate = max(costs)
                # Whether it fits does not depend on its draw: a run that does not fit had no chance at all.
                if sum(costs) > available:
                    draw = Draw("over_budget", 0.0)
                else:
                    draw = draw._replace(reserved_usd=costs)
                    available -= sum(costs)
            draws.append(draw)
        self.budget.reserve(before - available, now)
        dry = before == available and before < max(self._last_estimate or 0.0, job_cost, 1e-12)
        return Batch(draws, idle if dry else 0.0)

    def _first_estimate(self, candidates: Sequence[Candidate]) -> float:
        """Stands in for the usual cost of a job until one has finished."""
        if self._last_estimate is None:
            for candidate in candidates:
                if candidate.jobs and not candidate.run.unjudgeable:
                    self._last_estimate = max(self._estimate(candidate))
                    break
        return self._last_estimate or 0.0
