"""Fixing each run's probability of being judged, then sampling it."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from agentlens_otel.config import SamplingSettings
from agentlens_otel.sampling.affording import Affording, Demand, JobCost
from agentlens_otel.sampling.budget import Budget
from agentlens_otel.sampling.choices import SHARED, Candidate, Chance, Choice, Decision
from agentlens_otel.sampling.queue_room import QueueRoom
from agentlens_otel.sampling.randomness import uniform
from agentlens_otel.store.chances import TargetProbabilities
from agentlens_otel.store.ledger import Ledger


class Batch(NamedTuple):
    choices: list[Choice]
    # Time just past in which there was no money to judge anything.
    uncovered_seconds: float = 0.0


class _Wish(NamedTuple):
    """A run's place in one sample, before the queue and the budget have had their say."""

    judges: Sequence[str]
    probability: float


class Sampler:
    """Gives each run its probabilities from the rules, the rates, the queue and the budget, and samples it.

    `costs` gives what each of a candidate's jobs costs. It is asked only under a budget. `rates` are those of
    the judges that have their own.
    """

    def __init__(
        self,
        settings: SamplingSettings,
        ledger: Ledger,
        costs: Callable[[Candidate], Sequence[JobCost]],
        rates: Mapping[str, float] | None = None,
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self.rates = rates or {}
        self.budget = Budget(settings.budget_usd_per_day, ledger)
        self._affording = Affording(self.budget, costs, [SHARED, *self.rates])

    def sample(self, candidates: Sequence[Candidate], now: float, room: QueueRoom) -> Batch:
        """Call inside the transaction that queues the jobs, with the ledger locked."""
        wanted = self._wanted(candidates, now)
        wishes = [self._wishes(*pair) for pair in zip(candidates, wanted, strict=True)]
        demand = _demand(wishes)
        limited = self.budget.is_limited and bool(demand)
        idle = self.budget.seconds_since_demand(now) if limited else 0.0
        shares = self._affording.shares(candidates, demand, now) if limited else dict.fromkeys(demand, 1.0)
        jobs = sum(shares[key] * sum(counts.values()) for key, counts in demand.items())
        all_fit = not demand or room.takes_all(sum(len(candidate.judges) for candidate in candidates))
        queue_share, choices = 1.0 if all_fit else room.share(jobs), []
        available = before = self.budget.available(now) if limited else 0.0
        for candidate, wants, wish in zip(candidates, wanted, wishes, strict=True):
            # The shares change only between runs, so no probability of a run depends on its own number.
            choice = self._choose(candidate, wants, wish, shares, queue_share)
            if limited and choice.is_hit:
                choice = self._reserving(candidate, choice, available)
                available -= choice.reserved_usd
            if not all_fit and choice.decision == "sampled":
                queued = (each.judges for each in choice.samples.values() if each.decision == "sampled")
                room = room.after(sum(map(len, queued)))
                if room.pending > room.limit / 2:
                    queue_share = min(queue_share, room.share(jobs))
            choices.append(choice)
        if limited:
            self.budget.reserve(before - available, now)
        is_dry = before == available and not any(shares.values())
        return Batch(choices, idle if is_dry else 0.0)

    def _wanted(self, candidates: Sequence[Candidate], now: float) -> list[TargetProbabilities]:
        """By the first rule that matches, else the fixed rate, else the pace of its service and agent."""
        fixed = [self._fixed(candidate) for candidate in candidates]
        streams = [(candidate.run.service, candidate.run.agent) for candidate in candidates]
        arrivals = Counter(stream for stream, each in zip(streams, fixed, strict=True) if each is None)
        # The whole batch is counted before any draw, so a burst is paced from its first run.
        paced = {
            stream: self._settings.per_minute / self._ledger.raise_level(json.dumps(stream), count, 60, now)
            for stream, count in arrivals.items()
        }
        return [
            each or TargetProbabilities(self._floored(min(1.0, paced[stream])), takes_rate=True)
            for stream, each in zip(streams, fixed, strict=True)
        ]

    def _fixed(self, candidate: Candidate) -> TargetProbabilities | None:
        if candidate.wanted is not None:
            return candidate.wanted
        for rule in self._settings.rules:
            if rule.when.matches(candidate.run, check_failed=candidate.check_failed):
                return TargetProbabilities(self._floored(rule.rate), self._floored(rule.rate))
        rate = self._settings.rate
        return None if rate is None else TargetProbabilities(self._floored(rate), takes_rate=True)

    def _floored(self, probability: float) -> float:
        """A rate of zero is an exclusion, which `min_rate` does not undo."""
        return probability and max(probability, self._settings.min_rate)

    def _wishes(self, candidate: Candidate, wanted: TargetProbabilities) -> dict[str, _Wish]:
        """The shared sample is taken even if it has no judge, for one that is added later."""
        own = {
            name: _Wish([name], wanted.at_rate(self._floored(self.rates[name])))
            for name in candidate.judges
            if name in self.rates
        }
        return {SHARED: _Wish([name for name in candidate.judges if name not in own], wanted.shared)} | own

    def _choose(
        self,
        candidate: Candidate,
        wanted: TargetProbabilities,
        wishes: Mapping[str, _Wish],
        shares: Mapping[str, float],
        queue_share: float,
    ) -> Choice:
        run, samples, is_queued = candidate.run, {}, False
        ids = (candidate.name, "") if candidate.name else (run.trace_id or "", run.span_id or "")
        number = uniform(self._settings.salt, *ids)
        for key, (judges, wish) in wishes.items():
            brings_jobs = bool(judges and wish)
            affordable = self._floored(wish * shares[key]) if brings_jobs else wish
            room = queue_share if brings_jobs else 1.0
            probability = max(affordable * room, candidate.earlier_chances.get(key, 0.0))
            decision: Decision
            if number < probability:
                decision = run.unjudgeable or "sampled"
            elif not (room or probability):
                decision = "shed"
            else:
                decision = "over_budget" if affordable <= number < wish else "unsampled"
            samples[key] = Chance(judges, decision, probability, wish, number < probability)
            is_queued |= brings_jobs
        return Choice(number, wanted, samples, queue_share if is_queued else 1.0)

    def _reserving(self, candidate: Candidate, choice: Choice, available: float) -> Choice:
        """Whether it fits does not depend on its random number: a run that does not fit had no chance."""
        samples = dict(choice.samples)
        # The likelier samples first: what is left for each then depends only on those that it lies inside.
        for key, chance in sorted(samples.items(), key=lambda pair: -pair[1].probability):
            if chance.decision == "sampled" and chance.judges:
                most = self._affording.most_costs(candidate, chance.judges)
                if sum(most) > available:
                    samples[key] = chance._replace(decision="over_budget")
                else:
                    samples[key], available = chance._replace(reserved_usd=most), available - sum(most)
        return choice._replace(samples=samples)


def _demand(wishes: Sequence[Mapping[str, _Wish]]) -> Demand:
    demand: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for wish in wishes:
        for key, (judges, probability) in wish.items():
            for name in judges if probability else ():
                demand[key][name] += probability
    return dict(demand)
