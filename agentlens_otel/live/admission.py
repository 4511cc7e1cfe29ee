"""Committing checked runs: sampling them, keeping some, queuing their jobs, and accounting for the rest."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

from agentlens_otel.background import describe
from agentlens_otel.emit.metrics import OTHER
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.errors import StoreError
from agentlens_otel.evaluators.base import OverBudgetError
from agentlens_otel.evaluators.judges.model_judge import SKIP_REASONS
from agentlens_otel.live.account import BUDGET_NOTICE
from agentlens_otel.live.deciding import Decided
from agentlens_otel.live.policy import Policy, job_costs
from agentlens_otel.live.recorder import AfterCommit, Recorder, committing
from agentlens_otel.model import OVER_BUDGET, EvalResult, Run
from agentlens_otel.sampling.queue_room import QueueRoom
from agentlens_otel.sampling.sampler import Batch, Choice
from agentlens_otel.store.hourly import THE_SAMPLE, HourlySums
from agentlens_otel.store.jobs import Job
from agentlens_otel.store.results import Kept, RunKey
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.store import Store

_MAX_SLICES_AN_HOUR = 1000


class Admission:
    """Commits checked runs to the store, so that every run is accounted for under every evaluator."""

    def __init__(
        self,
        store: Store,
        recorder: Recorder,
        monitor: Monitor,
        capture_hint: Callable[[Run], str],
        job_limit: Callable[[Policy], int],
    ) -> None:
        self._store = store
        self._recorder = recorder
        self._monitor = monitor
        self._capture_hint = capture_hint
        self._job_limit = job_limit
        self._slices_hour, self._slices = 0.0, set[Slice]()

    def commit(self, decided: Sequence[Decided], now: float, after: AfterCommit) -> list[RunKey]:
        """Gives the runs that were stored. One that trips our own code is shed, and costs only itself."""
        batches = (list(same) for _, same in groupby(decided, lambda one: id(one.policy)))
        return [key for batch in batches for key in self._commit_or_shed(batch, now, after)]

    def _commit_or_shed(self, batch: Sequence[Decided], now: float, after: AfterCommit) -> list[RunKey]:
        actions: AfterCommit = []
        try:
            with self._store.db.savepoint():
                kept = self._commit(batch, now, actions)
        except StoreError:
            raise
        except Exception as error:
            if len(batch) > 1:
                return [key for one in batch for key in self._commit_or_shed([one], now, after)]
            trace_id = batch[0].run.trace_id
            self._monitor.notice("admission", f"a run of trace {trace_id} was left out: {describe(error)}")
            after.append(partial(self._recorder.count_runs, batch[0].slice.service, "shed"))
            return []
        after += actions
        return kept

    def _commit(self, batch: Sequence[Decided], now: float, after: AfterCommit) -> list[RunKey]:
        policy, kept, new, sums = batch[0].policy, list[RunKey](), list[Decided](), HourlySums()
        decisions: Counter[tuple[str, str]] = Counter()
        sampled = self._sample(batch, now, after)
        self._recorder.versions(policy.evaluators.all, now)
        for one, choice in zip(batch, sampled.choices, strict=True):
            one.slice = self._bounded(one.slice, now)
            if choice.is_hit or one.checked.check_failed:
                if not self._keep(one, choice, now, after):
                    policy.sampler.budget.reserve(-sum(choice.reserved_usd), now)
                    continue
                kept.append((one.run.trace_id or "", one.run.span_id or ""))
            new.append(one)
            decisions[one.slice.service, choice.decision] += 1
            if choice.probability < choice.wanted:
                _add_gaps(one, choice, sums, now)
        results = ((one.slice, result) for one in new for result in one.checked.results)
        self._recorder.count_checks(results, sums, now, after)
        left_out = Counter(
            (one.slice, each.name, each.version) for one in new for each in one.checked.left_out
        )
        self._recorder.count_left_out(left_out, sums, now, after)
        sums.write(self._store.db)
        after += [partial(self._recorder.count_runs, *key, count) for key, count in decisions.items()]
        return kept

    def _sample(self, batch: Sequence[Decided], now: float, after: AfterCommit) -> Batch:
        policy = batch[0].policy
        # Also at a fixed rate: it makes admissions take turns, and each writes many rows in its own order.
        self._store.ledger.lock()
        room = QueueRoom(self._store.jobs.pending_live([*policy.evaluators.judges]), self._job_limit(policy))
        sampled = policy.sampler.sample([one.candidate for one in batch], now, room)
        if sampled.uncovered_seconds:
            after.append(partial(self._monitor.tally, "uncovered_seconds", sampled.uncovered_seconds))
        if any(choice.queue_share < 1 for choice in sampled.choices):
            effect = "fewer runs are sampled" if room.free > 0 else "new runs get checks only"
            self._monitor.notice(
                "queue",
                f"the judges are not keeping up with the queue (limits.pending_jobs, "
                f"retention.max_mb), so {effect}",
            )
        if any(choice.decision == "over_budget" for choice in sampled.choices):
            self._monitor.notice(BUDGET_NOTICE, _budget_notice(policy, sampled.choices))
        return sampled

    def _bounded(self, part: Slice, now: float) -> Slice:
        """An id used as an agent's name would add rows to the hourly sums with every run."""
        if self._slices_hour != now // 3600:
            self._slices_hour, self._slices = now // 3600, set()
        if len(self._slices) < _MAX_SLICES_AN_HOUR:
            self._slices.add(part)
        if part in self._slices:
            return part
        return Slice(OTHER, OTHER, tuple((name, OTHER) for name, _ in part.dimensions))

    def _keep(self, one: Decided, choice: Choice, now: float, after: AfterCommit) -> bool:
        """False if the run was handled before."""
        checked, upstream = one.checked, one.upstream
        chance = choice.probability * (upstream or 1)
        kept = Kept(
            "sampled" if choice.is_hit else "check_failed",
            # A run that fails a check is certain to be kept.
            (upstream or 1) if checked.check_failed else chance,
            chance if choice.is_hit else None,
            checked.check_failed,
        )
        stored = one.stored(kept, now)
        judges = checked.judges if choice.decision == "sampled" else ()
        if not self._store.results.add_run(stored, awaiting=len(judges)):
            return False
        if upstream is None:
            after.append(partial(self._monitor.tally, "runs.upstream_unknown", 1))
        self._recorder.keep_checks(stored, checked.results, now)

        def job(name: str, version: str, usd: float = 0) -> Job:
            return Job(*stored.key, name, version, chance, usd, now, queue_share=choice.queue_share or 1)

        reserved = choice.reserved_usd or [0.0] * len(judges)
        self._queue(
            [job(each.name, each.version, usd) for each, usd in zip(judges, reserved, strict=True)], after
        )
        for result in self._without_a_call(one, choice) if choice.is_hit else ():
            self._recorder.verdict(
                one.policy, stored, job(result.evaluator, result.version), result, (now, now), after
            )
        return True

    def _without_a_call(self, one: Decided, choice: Choice) -> list[EvalResult]:
        """The results of the judges that a sampled run gets no job for."""
        if choice.decision == "no_content":
            hint = self._capture_hint(one.run)
            self._monitor.notice(
                "no_content", f"content capture is off, so there is nothing to judge. {hint}"
            )
        if choice.decision in SKIP_REASONS:
            result = EvalResult.skipped("", SKIP_REASONS[choice.decision])
        elif choice.decision == "over_budget":
            result = EvalResult.errored("", OVER_BUDGET, str(OverBudgetError()))
        else:
            return one.checked.judge_errors
        return [
            *(judge.stamped(result, one.run, None) for judge in one.checked.judges),
            *one.checked.judge_errors,
        ]

    def keep_outside_rates(self, one: Decided, now: float) -> None:
        """Keep and judge a handled run whether it was sampled or not, as after a user's complaint."""
        evaluators, budget, results = one.policy.evaluators, one.policy.sampler.budget, self._store.results
        stored = one.stored(Kept("feedback", check_failed=one.checked.check_failed), now)
        with committing() as after, self._store.db.transaction():
            self._store.ledger.lock()
            if results.add_run(stored):
                self._recorder.keep_checks(stored, one.checked.results, now)
            if one.run.unjudgeable or results.awaiting([stored.key[0]])[stored.key]:
                return
            candidate, judged = one.candidate, {result.evaluator for result in results.of_run(stored.key)}
            candidate.judges = [name for name in candidate.judges if name not in judged]
            reserved = [0.0] * len(candidate.judges)
            if budget.is_limited:
                reserved = [cost.most_usd for cost in job_costs(evaluators, candidate)]
            if sum(reserved) <= budget.available(now):
                budget.reserve(sum(reserved), now)
                results.change_awaiting(stored.key, len(reserved))
                jobs = [
                    Job(*stored.key, name, evaluators.judges[name].version, None, usd, now)
                    for name, usd in zip(candidate.judges, reserved, strict=True)
                ]
                self._queue(jobs, after)

    def _queue(self, jobs: Sequence[Job], after: AfterCommit) -> None:
        if jobs:
            self._store.jobs.put(jobs)
            after.append(self._store.jobs.wake)


def _add_gaps(one: Decided, choice: Choice, sums: HourlySums, now: float) -> None:
    """For a run that the queue or the budget gave less than its due chance."""
    reach, chance = 1 / (one.upstream or 1), choice.probability
    own = [(judge.name, judge.version) for judge in one.checked.judges]
    for version in (THE_SAMPLE, *own):
        if not chance:
            sums.add_gap(now, version, one.slice, "no_chance", 1, weight=reach)
        elif chance < choice.wanted:
            unseen = reach**2 * (1 / chance - choice.is_hit / chance**2)
            sums.add_gap(now, version, one.slice, "thinned", 1, weight_squared=unseen)


def _budget_notice(policy: Policy, choices: Sequence[Choice]) -> str:
    budget = f"sampling.budget_usd_per_day (${policy.config.sampling.budget_usd_per_day:g})"
    if any(choice.decision == "sampled" or (choice.probability and not choice.is_hit) for choice in choices):
        return f"fewer runs are sampled for the judges, so that {budget} lasts the day"
    return (
        f"what is left of {budget} does not cover the most that a run's judge calls may cost, so runs get "
        "checks only. Raise it, or lower judge.params.max_tokens"
    )
