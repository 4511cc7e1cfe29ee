"""Sampling runs or conversations for the judges, queuing their jobs, and accounting for those left over."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.evaluators.base import OverBudgetError
from agentlens_otel.evaluators.evaluator_set import Checked
from agentlens_otel.evaluators.judges.model_judge import SKIP_REASONS
from agentlens_otel.live.account import BUDGET_NOTICE
from agentlens_otel.live.policy import Policy, job_costs
from agentlens_otel.live.recorder import AfterCommit, Recorder
from agentlens_otel.model import OVER_BUDGET, EvalResult, Scope
from agentlens_otel.sampling.queue_room import QueueRoom
from agentlens_otel.sampling.sampler import Candidate, Choice
from agentlens_otel.store.hourly import HourlySums, the_sample
from agentlens_otel.store.jobs import Job
from agentlens_otel.store.results import StoredRun
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.store import Store


class Scheduler:
    """Gets judges to what is sampled, within the queue and the budget. Call it inside a transaction."""

    def __init__(
        self, store: Store, recorder: Recorder, monitor: Monitor, job_limit: Callable[[Policy], int]
    ) -> None:
        self._store = store
        self._recorder = recorder
        self._monitor = monitor
        self._job_limit = job_limit

    def sample(
        self, policy: Policy, candidates: Sequence[Candidate], now: float, after: AfterCommit
    ) -> list[Choice]:
        # Also at a fixed rate: it makes admissions take turns, and each writes many rows in its own order.
        self._store.ledger.lock()
        self._recorder.versions(policy.evaluators.all, now)
        room = QueueRoom(self._store.jobs.pending_live([*policy.evaluators.judges]), self._job_limit(policy))
        choices, uncovered_seconds = policy.sampler.sample(candidates, now, room)
        if uncovered_seconds:
            after.append(partial(self._monitor.tally, "uncovered_seconds", uncovered_seconds))
        if any(choice.queue_share < 1 for choice in choices):
            effect = "fewer runs are sampled" if room.free > 0 else "new runs get checks only"
            self._monitor.notice(
                "queue",
                f"the judges are not keeping up with the queue (limits.pending_jobs, "
                f"retention.max_mb), so {effect}",
            )
        if any(choice.decision == "over_budget" for choice in choices):
            self._monitor.notice(BUDGET_NOTICE, _budget_notice(policy, choices))
        return choices

    def schedule(
        self,
        policy: Policy,
        stored: StoredRun,
        checked: Checked,
        choice: Choice,
        chance: float,
        now: float,
        after: AfterCommit,
    ) -> None:
        """For what was sampled and is now stored: a job or a result for each of its judges."""

        def job(name: str, version: str, usd: float = 0) -> Job:
            return Job(*stored.key, name, version, chance, usd, now, queue_share=choice.queue_share or 1)

        results, judges = [*checked.judge_errors], checked.judges
        if choice.decision == "sampled":
            reserved = choice.reserved_usd or [0.0] * len(judges)
            self._queue(
                stored,
                [job(each.name, each.version, usd) for each, usd in zip(judges, reserved, strict=True)],
                after,
            )
        else:
            result = (
                EvalResult.skipped("", SKIP_REASONS[choice.decision])
                if choice.decision in SKIP_REASONS
                else EvalResult.errored("", OVER_BUDGET, str(OverBudgetError()))
            )
            results += [judge.stamped(result, stored.run, None) for judge in judges]
        for result in results:
            self._recorder.verdict(
                policy, stored, job(result.evaluator, result.version), result, (now, now), after
            )

    def schedule_outside_rates(
        self, policy: Policy, stored: StoredRun, candidate: Candidate, now: float, after: AfterCommit
    ) -> None:
        """For what a user has complained of, if the money allows."""
        budget, judges = policy.sampler.budget, policy.evaluators.judges
        reserved = [0.0] * len(candidate.judges)
        if budget.is_limited:
            reserved = [cost.most_usd for cost in job_costs(policy.evaluators, candidate)]
        if not candidate.run.unjudgeable and sum(reserved) <= budget.available(now):
            budget.reserve(sum(reserved), now)
            jobs = [
                Job(*stored.key, name, judges[name].version, None, usd, now)
                for name, usd in zip(candidate.judges, reserved, strict=True)
            ]
            self._queue(stored, jobs, after)

    def _queue(self, stored: StoredRun, jobs: Sequence[Job], after: AfterCommit) -> None:
        if jobs:
            self._store.results.change_awaiting(stored.key, len(jobs))
            self._store.jobs.put(jobs)
            after.append(self._store.jobs.wake)


class Gaps:
    """Gathers, for one batch, what its rates will lack."""

    def __init__(self, scope: Scope, sums: HourlySums, at: float) -> None:
        self._scope = scope
        self._sums = sums
        self._at = at
        self.left_out = Counter[tuple[Slice, str, str]]()

    def add(self, part: Slice, checked: Checked, choice: Choice, upstream: float | None = None) -> None:
        for each in checked.left_out:
            self.left_out[part, each.name, each.version] += 1
        chance = choice.probability
        if chance >= choice.wanted:
            return
        reach = 1 / (upstream or 1)
        for version in (the_sample(self._scope), *((judge.name, judge.version) for judge in checked.judges)):
            if chance:
                unseen = reach**2 * (1 / chance - choice.is_hit / chance**2)
                self._sums.add_gap(self._at, version, part, "thinned", 1, weight_squared=unseen)
            else:
                self._sums.add_gap(self._at, version, part, "no_chance", 1, weight=reach)


def _budget_notice(policy: Policy, choices: Sequence[Choice]) -> str:
    budget = f"sampling.budget_usd_per_day (${policy.config.sampling.budget_usd_per_day:g})"
    if any(choice.decision == "sampled" or (choice.probability and not choice.is_hit) for choice in choices):
        return f"fewer runs are sampled for the judges, so that {budget} lasts the day"
    return (
        f"what is left of {budget} does not cover the most that a run's judge calls may cost, so runs get "
        "checks only. Raise it, or lower judge.params.max_tokens"
    )
