"""Sampling runs or conversations for the judges, queuing their jobs, and accounting for those left over."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.evaluators.base import OverBudgetError
from agentlens_otel.evaluators.evaluator_set import Checked
from agentlens_otel.evaluators.judges.run_judge import SKIP_REASONS
from agentlens_otel.live.account import BUDGET_NOTICE
from agentlens_otel.live.policy import Policy, job_costs
from agentlens_otel.live.recorder import AfterCommit, Recorder
from agentlens_otel.model import OVER_BUDGET, EvalResult, Scope
from agentlens_otel.sampling.choices import Candidate, Chance, Choice
from agentlens_otel.sampling.queue_room import QueueRoom
from agentlens_otel.store.hourly import HourlySums, the_sample
from agentlens_otel.store.jobs import Job, JobKind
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
        room = QueueRoom()
        if not policy.is_import:
            room = QueueRoom(
                self._store.jobs.pending_live([*policy.evaluators.judges]), self._job_limit(policy)
            )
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
        chances = [chance for choice in choices for chance in choice.samples.values() if chance.judges]
        if any(chance.decision == "over_budget" for chance in chances):
            self._monitor.notice(BUDGET_NOTICE, _budget_notice(policy, chances))
        return choices

    def schedule(
        self,
        policy: Policy,
        stored: StoredRun,
        checked: Checked,
        choice: Choice,
        upstream: float,
        now: float,
        after: AfterCommit,
    ) -> None:
        """For what was sampled and is now stored: a job or a result for each judge whose sample it is in."""

        kind: JobKind = "rejudge" if policy.is_import else "live"

        def job(name: str, version: str, probability: float, usd: float = 0) -> Job:
            share = choice.queue_share or 1
            return Job(*stored.key, name, version, probability * upstream, usd, now, 0, kind, share)

        judges, jobs = policy.evaluators.judges, list[Job]()
        results = [(result, choice.probability) for result in checked.judge_errors]
        for chance in (each for each in choice.samples.values() if each.is_hit):
            if chance.decision == "sampled":
                reserved = chance.reserved_usd or [0.0] * len(chance.judges)
                jobs += [
                    job(name, judges[name].version, chance.probability, usd)
                    for name, usd in zip(chance.judges, reserved, strict=True)
                ]
            else:
                result = (
                    EvalResult.skipped("", SKIP_REASONS[chance.decision])
                    if chance.decision in SKIP_REASONS
                    else EvalResult.errored("", OVER_BUDGET, str(OverBudgetError()))
                )
                stamped = (judges[name].stamped(result, stored.run, None) for name in chance.judges)
                results += [(each, chance.probability) for each in stamped]
        self._queue(stored, jobs, after)
        for result, probability in results:
            ended = job(result.evaluator, result.version, probability)
            self._recorder.verdict(policy, stored, ended, result, (now, now), after)

    def yet_to_see(self, stored: StoredRun, judges: Sequence[str]) -> list[str]:
        """Those of these judges that have neither a result nor a job for the run."""
        taken = {each.evaluator for each in self._store.results.of_run(stored.key)}
        taken |= {job.evaluator for job in self._store.jobs.of_runs([stored.key])}
        return [name for name in judges if name not in taken]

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
        if len(choice.samples) == 1 and not choice.is_lacking:
            return
        versions = {judge.name: (judge.name, judge.version) for judge in checked.judges}
        reach = 1 / (upstream or 1)
        self._lowered(the_sample(self._scope), part, choice.shared, reach)
        widest = Chance((), choice.decision, choice.probability, choice.widest_wanted, choice.is_hit)
        self._lowered(the_sample(self._scope, widest=True), part, widest, reach)
        for chance in choice.samples.values():
            for name in chance.judges:
                self._lowered(versions[name], part, chance, reach)
                had_its_chance = chance.probability or not chance.wanted
                if choice.decision == "sampled" and had_its_chance and not chance.is_hit:
                    self._sums.add_gap(self._at, versions[name], part, "unsampled", 1)

    def _lowered(self, version: tuple[str, str], part: Slice, chance: Chance, reach: float) -> None:
        probability = chance.probability
        if 0 < probability < chance.wanted:
            unseen = reach**2 * (1 / probability - chance.is_hit / probability**2)
            self._sums.add_gap(self._at, version, part, "thinned", 1, weight_squared=unseen)
        elif probability < chance.wanted:
            self._sums.add_gap(self._at, version, part, "no_chance", 1, weight=reach)


def _budget_notice(policy: Policy, chances: Sequence[Chance]) -> str:
    budget = f"sampling.budget_usd_per_day (${policy.config.sampling.budget_usd_per_day:g})"
    if any(each.decision == "sampled" or (each.probability and not each.is_hit) for each in chances):
        return f"fewer runs are sampled for the judges, so that {budget} lasts the day"
    return (
        f"what is left of {budget} does not cover the most that a run's judge calls may cost, so runs get "
        "checks only. Raise it, or lower judge.params.max_tokens"
    )
