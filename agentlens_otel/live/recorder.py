"""All that follows from a result on a live run: its row, the sums, the export, the alarm and the metrics."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.emit.publisher import Publisher
from agentlens_otel.errors import StoreError
from agentlens_otel.evaluators.base import Evaluator, Judge
from agentlens_otel.live.alarm_feed import AlarmFeed
from agentlens_otel.live.deciding import Decided
from agentlens_otel.live.grouping import group_failures
from agentlens_otel.live.policy import Policy
from agentlens_otel.model import EvalResult
from agentlens_otel.review.rubrics import record_rubrics
from agentlens_otel.sampling.choices import DECISIONS
from agentlens_otel.store.hourly import HourlySums
from agentlens_otel.store.jobs import Job, JobKind
from agentlens_otel.store.notifications import note_past_failure
from agentlens_otel.store.results import StoredRun
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.store import Store

AfterCommit = list[Callable[[], object]]


@contextmanager
def committing() -> Iterator[AfterCommit]:
    """Open it around the outermost transaction: metrics must count only what was committed."""
    after: AfterCommit = []
    yield after
    for action in after:
        action()


class Recorder:
    """Records results, whoever made them. Call it inside a transaction, and that inside `committing`."""

    def __init__(self, store: Store, publisher: Publisher, monitor: Monitor, alarms: AlarmFeed) -> None:
        self._alarms = alarms
        self._store = store
        self._publisher = publisher
        self._monitor = monitor

    def versions(self, evaluators: Iterable[Evaluator], now: float) -> None:
        for each in evaluators:
            is_judge, model = (True, each.model_name) if isinstance(each, Judge) else (False, None)
            self._store.results.add_version(
                each.name, each.version, is_judge=is_judge, model=model, now=now, scope=each.scope
            )
            record_rubrics(self._store.db, [each])

    def keep_checks(self, stored: StoredRun, results: Sequence[EvalResult], now: float) -> None:
        """Store and export the checks of a kept run. `count_checks` counts those of every run."""
        for result in results:
            result = replace(result, probability=stored.kept.probability)
            self._store.results.add_result(stored, result, now)
            self._publisher.result(stored, result, now, now)
            if result.passed is False and self._alarms.is_past(stored.at):
                note_past_failure(self._store.db, result.evaluator, stored.at)

    def count_checks(
        self, results: Iterable[tuple[Slice, EvalResult]], sums: HourlySums, now: float, after: AfterCommit
    ) -> None:
        # Equal results are counted together, which is much cheaper than one by one.
        alike: defaultdict[tuple[Slice, object], list[EvalResult]] = defaultdict(list)
        for part, result in results:
            is_plain = not (result.cost_usd or "criteria" in result.details or "error" in result.details)
            likeness = (
                (result.evaluator, result.passed, result.score, result.category) if is_plain else id(result)
            )
            alike[part, likeness].append(result)
        for (part, _), equal in alike.items():
            sums.add(now, part, equal[0], 1, times=len(equal))
            after.append(partial(self._monitor.metrics.evaluations, part, equal[0], times=len(equal)))

    def watch_checks(self, policy: Policy, batch: Sequence[Decided], now: float, after: AfterCommit) -> None:
        after.append(partial(self._alarms.checks, policy, batch, now))

    def count_left_out(
        self, left_out: Counter[tuple[Slice, str, str]], sums: HourlySums, at: float, after: AfterCommit
    ) -> None:
        """For each slice, evaluator and version, the runs for which its `when` did not hold."""
        for (part, name, version), runs in left_out.items():
            sums.add_gap(at, (name, version), part, "left_out", runs)
            labels = {"service": part.service, "evaluator": name}
            after.append(partial(self._monitor.metrics.add, "evaluations.left_out", runs, labels))

    def group_failures(self, now: float) -> None:
        """Call it once they are committed. What is missed here is grouped by the next upkeep."""
        with suppress(StoreError):
            group_failures(self._store, now)

    def count_runs(self, service: str, decision: str, count: int = 1, at: float | None = None) -> None:
        """Call it once the decision is committed."""
        labels = {"service": service, "decision": decision}
        self._monitor.metrics.add_one_of("runs", count, labels, "decision", DECISIONS)
        self._monitor.tally(f"runs.{decision}", count, at)

    def verdict(
        self,
        policy: Policy,
        stored: StoredRun,
        job: Job,
        result: EvalResult,
        times: tuple[float, float],
        after: AfterCommit,
    ) -> bool:
        """A judge's result, with when it was begun and ended. False if the run already had it."""
        now, judge = times[1], policy.evaluators.judges.get(job.evaluator)
        model = judge.model_name if judge and judge.version == result.version else None
        self._store.results.add_version(
            result.evaluator, result.version, is_judge=True, model=model, now=now, scope=result.scope
        )
        is_repeat = result.scope == "conversation" and self._store.conversations.was_judged(
            stored.key, result.evaluator, result.version
        )
        kept = self._store.results.add_verdict(stored, replace(result, probability=job.probability), now)
        if kept is None:
            return False
        self._publisher.result(stored, kept, *times)
        if kept.passed is False and self._alarms.is_about_past(policy, stored, job):
            note_past_failure(self._store.db, kept.evaluator, stored.at)
        if kept.outcome in ("fail", "error"):
            after.append(partial(self.group_failures, now))
        if job.kind == "live" and judge and (kind := _follow_up(policy, judge, stored, kept)):
            self._store.jobs.put([Job(*job.key, None, 0, now, kind=kind)])
        if not job.probability:
            return True
        if not (is_repeat and job.kind == "live"):
            # Bets cannot take a conversation's first verdict back, so they keep it.
            self._alarms.verdict(policy, stored, job, kept, now, after)
        if job.kind == "rejudge":
            # Counters and the day's spot check are about the present, and this run is in the past.
            return True
        policy.spot_check.consider(stored, kept, now)
        if is_repeat:
            # So do the counters.
            return True
        after.append(
            partial(
                self._monitor.metrics.evaluations,
                stored.slice,
                kept,
                judge_model=model or "",
                weight=1 / job.probability,
            )
        )
        return True

    def blame(self, stored: StoredRun, result: EvalResult, now: float) -> None:
        """The step at fault, found after the result was recorded."""
        self._store.results.blame(stored, result)
        self._publisher.blame(stored, result, now)

    def explanation(self, job: Job, stored: StoredRun | None, result: EvalResult | None, now: float) -> None:
        """End an `explain` job, with or without an explained result, and have its failure grouped."""
        store = self._store
        with store.db.transaction():
            store.problems.lock()
            if store.jobs.finish(job):
                if stored and result:
                    store.results.explain(stored, result)
                    if result.blamed_span_id and not result.steps:
                        self.blame(stored, result, now)
                store.problems.ungroup(*job.key)
        self.group_failures(now)


def _follow_up(policy: Policy, judge: Judge, stored: StoredRun, result: EvalResult) -> JobKind | None:
    if result.passed is not False or judge.runs_user_code:
        return None
    if result.lacks_reasoning:
        return "explain" if policy.explainer else None
    return "blame" if policy.config.blame and stored.run.timeline and not result.blamed_span_id else None
