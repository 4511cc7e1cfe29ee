"""Doing one job, and the retry policy. Every queue engine calls this same code."""

import random
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from agentlens_otel.background import Pause
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.evaluators.base import Judge, JudgeBusyError, JudgeSetupError, OverBudgetError
from agentlens_otel.live.account import LiveAccount
from agentlens_otel.live.explaining import ExplanationJobs
from agentlens_otel.live.policy import Policy
from agentlens_otel.live.recorder import Recorder, committing
from agentlens_otel.live.sorting import ProblemSorter
from agentlens_otel.model import EXPIRED, EvalResult
from agentlens_otel.store.clock_steps import LONGEST_JOB_WAIT
from agentlens_otel.store.jobs import Job, JobKind, Lane
from agentlens_otel.store.rates import versions
from agentlens_otel.store.results import StoredRun
from agentlens_otel.store.store import Store

_MAX_BACKOFF_SECONDS = 60
_SETUP_RETRY_SECONDS = 30
_EXPIRED_AT_ONCE = 200


def interpreter_is_exiting() -> bool:
    """From then on Python starts no executor work, so litellm would pay for a call and then fail."""
    return not threading.main_thread().is_alive()


class JobRunner:
    """Takes a job to its judge and its result to the recorder, and says when to try a failed one again."""

    def __init__(
        self,
        policy: Callable[[], Policy],
        kinds: Sequence[JobKind],
        store: Store,
        recorder: Recorder,
        sorter: ProblemSorter,
        monitor: Monitor,
        clock: Callable[[], float],
        on_result: Callable[[], object],
    ) -> None:
        self._policy = policy
        self._kinds = kinds
        self._store = store
        self._recorder = recorder
        self._sorter = sorter
        self.explanations = ExplanationJobs(store, recorder, monitor, clock)
        self._monitor = monitor
        self._clock = clock
        self._on_result = on_result
        self._random = random.Random()
        self._progress = threading.Event()
        self.forget_failures()

    def forget_failures(self) -> None:
        """A new configuration may have mended them."""
        # A model that is rate-limited or down is left alone, not asked once for every waiting job.
        self._pauses: defaultdict[str | None, Pause] = defaultdict(Pause)
        self._failures_in_a_row: dict[str | None, int] = {}
        self._misconfigured: set[str] = set()
        self.last_failure: str | None = None

    @property
    def is_stuck(self) -> bool:
        """Whether no job can finish until the user acts."""
        judges = self._policy().evaluators.judges
        return all(name in self._misconfigured or not each.model_name for name, each in judges.items())

    @property
    def is_unreachable(self) -> bool:
        """Whether a model has failed several times in a row, so that nobody should sit waiting for it."""
        return any(failures > 3 for failures in self._failures_in_a_row.copy().values())

    def has_given_up_on(self, judge: Judge) -> bool:
        return judge.name in self._misconfigured or self._failures_in_a_row.get(judge.model_name, 0) > 3

    @property
    def lanes(self) -> list[Lane]:
        now = self._clock()
        sorting = self._sorter.lanes(self._policy()) if "sort" in self._kinds else []
        explaining = self.explanations.lanes(self._policy()) if "explain" in self._kinds else []
        return (
            sorting
            + explaining
            + [
                Lane(name, judge.version, kind)
                for name, judge in self._policy().evaluators.judges.items()
                if judge.model_name and not self._pauses[judge.model_name].holds(now)
                for kind in self._kinds
                if kind not in ("sort", "explain")
            ]
        )

    def wait_for_result(self, seconds: float) -> None:
        self._progress.wait(seconds)
        self._progress.clear()

    async def handle(self, job: Job) -> float | None:
        policy, start = self._policy(), self._clock()
        if job.kind == "sort":
            await self._sort(policy, job)
            return None
        judge = policy.evaluators.judges.get(job.evaluator)
        if judge is None or judge.version != job.version:
            # The configuration has changed since the job was taken.
            return 0
        if job.kind == "explain":
            return await self._explain(policy, job)
        stored = self._store.turns.stored_subject((job.trace_id, job.span_id), judge.scope)
        if stored is None:
            self._finish(policy, job, None, None, start)
            return None
        if interpreter_is_exiting():
            return _SETUP_RETRY_SECONDS
        budget = policy.sampler.budget if job.kind != "rejudge" else None
        account = LiveAccount(
            self._store,
            self._monitor,
            self._clock,
            budget,
            judge.name,
            judge.model_name,
            has_reserved=job.is_awaited,
        )
        try:
            if job.kind == "blame":
                await self._blame(policy, job, judge, stored, account)
                return None
            result = await policy.evaluators.attempt(judge, stored.run, account)
        except OverBudgetError:
            # Money comes back as other calls end, and at midnight.
            return _backoff(job.attempts)
        except JudgeBusyError as error:
            return self._back_off(job, judge, error)
        except JudgeSetupError as error:
            self.last_failure = str(error)
            self._misconfigured.add(judge.name)
            self._pauses[judge.model_name] = Pause(self._clock(), _SETUP_RETRY_SECONDS)
            self._monitor.count("judge.errors", evaluator=judge.name, error_type="setup")
            self._monitor.failed(("judge", judge.name), "its key or settings were refused", needs_person=True)
            self._monitor.notice("judge.setup", f"{error}. Judge jobs wait in the store")
            return _SETUP_RETRY_SECONDS
        if result.error and interpreter_is_exiting():
            return _SETUP_RETRY_SECONDS
        self._misconfigured.discard(judge.name)
        self._failures_in_a_row.pop(judge.model_name, None)
        self._count(judge, result, self._clock() - start)
        self._finish(policy, job, stored, result, start)
        return None

    async def _sort(self, policy: Policy, job: Job) -> None:
        if not interpreter_is_exiting() and (failure := await self._sorter.work(policy, job.evaluator)):
            self._monitor.notice(
                "problems",
                f"failures of {job.evaluator} could not be sorted into problems ({failure}), and "
                f"will be tried "
                "again later. `problems.model` names another model for this, and `problems: false` "
                "turns it off",
            )
        with self._store.db.transaction():
            self._store.jobs.finish(job)
            self._sorter.queue(policy)
        self._progress.set()

    async def _explain(self, policy: Policy, job: Job) -> float | None:
        if interpreter_is_exiting():
            return _SETUP_RETRY_SECONDS
        delay = await self.explanations.work(policy, job)
        self._progress.set()
        self._on_result()
        return delay

    async def _blame(
        self, policy: Policy, job: Job, judge: Judge, stored: StoredRun, account: LiveAccount
    ) -> None:
        results = self._store.results.of_run(stored.key)
        failed = next((each for each in results if (each.evaluator, each.version) == job.key[2:]), None)
        span_id = None
        # The verdict stands without it, so it does not wait for money.
        with suppress(OverBudgetError):
            if failed and policy.config.blame:
                span_id = await policy.evaluators.blame(judge, stored.run, failed, account)
        with self._store.db.transaction():
            if self._store.jobs.finish(job) and failed and span_id:
                self._recorder.blame(stored, replace(failed, blamed_span_id=span_id), self._clock())
        self._progress.set()
        self._on_result()

    def _back_off(self, job: Job, judge: Judge, error: JudgeBusyError) -> float:
        model, now = judge.model_name, self._clock()
        asked = min(error.retry_after or 0, LONGEST_JOB_WAIT)
        self.last_failure = str(error)
        # Calls that were in flight together fail together, and count as one failure.
        if not self._pauses[model].holds(now):
            failures = self._failures_in_a_row[model] = self._failures_in_a_row.get(model, 0) + 1
            self._pauses[model] = Pause(now, asked or _backoff(failures - 1) / 2)
        self._monitor.count("judge.errors", evaluator=judge.name, error_type=error.error_type)
        self._monitor.failed(("judge", judge.name), f"its model does not answer ({error.error_type})")
        self._monitor.notice(
            "judge.busy", f"{model} did not answer ({error.error_type}); its jobs are retried"
        )
        return asked or _backoff(job.attempts) * self._random.uniform(0.5, 1)

    def expire(self) -> bool:
        """End, as errors, jobs that have waited too long, also those of versions that no process has."""
        policy, now = self._policy(), self._clock()
        max_age = policy.config.judge.max_age
        jobs = self._store.jobs.older_than(now - max_age, _EXPIRED_AT_ONCE)
        scopes = {each[:2]: each.scope for each in versions(self._store.db)} if jobs else {}
        for job in jobs:
            if job.kind == "explain":
                self._recorder.explanation(job, None, None, now)
                continue
            message = f"no verdict within judge.max_age ({max_age:g} s), after {job.attempts} attempts"
            scope = scopes.get(job.key[2:], "run")
            result = replace(
                EvalResult.errored(job.evaluator, EXPIRED, message), version=job.version, scope=scope
            )
            stored = self._store.results.run((job.trace_id, job.span_id))
            self._finish(policy, job, stored, result if job.is_awaited else None, now)
        return len(jobs) == _EXPIRED_AT_ONCE

    def _finish(
        self, policy: Policy, job: Job, stored: StoredRun | None, result: EvalResult | None, start: float
    ) -> None:
        now, is_live = self._clock(), job.kind == "live"
        with committing() as after, self._store.db.transaction():
            ours = self._store.jobs.finish(job)
            cost = result.cost_usd if result and is_live else None
            policy.sampler.budget.release(job.evaluator, job.reserved_usd if ours else 0, cost, now)
            if not (ours and stored and result and self._store.results.change_awaiting(stored.key, -1)):
                return
            if not self._recorder.verdict(policy, stored, job, result, (start, now), after):
                return
        if is_live:
            self._monitor.metrics.time("verdict.delay", now - job.created, {"evaluator": job.evaluator})
        self._progress.set()
        self._on_result()

    def _count(self, judge: Judge, result: EvalResult, seconds: float) -> None:
        labels = {"evaluator": judge.name, "judge_model": judge.model_name or ""}
        if result.usage.cached:
            self._monitor.count("judge.cache_hits", 1, **labels)
        elif result.usage.calls:
            self._monitor.metrics.time("judge.duration", seconds, labels)
        if not (result.error or result.outcome == "skipped" or result.usage.cached):
            self._monitor.succeeded(("judge", judge.name))
        if error := result.error:
            self._monitor.failed(("judge", judge.name), f"every try ends in an error ({error.type})")
            self._monitor.count("judge.errors", evaluator=judge.name, error_type=error.type)
            self._monitor.notice(
                "judge.error", f"{judge.name} gave no verdict ({error.type}); `results` shows why"
            )


def _backoff(failures: int) -> float:
    return float(min(_MAX_BACKOFF_SECONDS, 2 ** min(failures, 10)))
