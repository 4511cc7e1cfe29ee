"""Doing one judge job, and the retry policy. Every queue engine calls this same code."""

import random
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentlens_otel.background import Pause, describe
from agentlens_otel.config import SUGGESTED_MODEL
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.emit.records import error_type
from agentlens_otel.errors import StoreError
from agentlens_otel.evaluators.base import Judge, JudgeBusyError, JudgeSetupError
from agentlens_otel.evaluators.llm.spending import Spending, collecting_receipts
from agentlens_otel.live.verdicts import Verdicts
from agentlens_otel.model import EvalResult
from agentlens_otel.sampling.budget import Budget
from agentlens_otel.store.clock_steps import LONGEST_JOB_WAIT
from agentlens_otel.store.jobs import Job
from agentlens_otel.store.ledger import DAY
from agentlens_otel.store.results import StoredRun
from agentlens_otel.store.store import Store

_MAX_BACKOFF_SECONDS = 60
_SETUP_RETRY_SECONDS = 30


def interpreter_is_exiting() -> bool:
    """From then on Python starts no executor work, so litellm would pay for a call and then fail."""
    return not threading.main_thread().is_alive()


class JudgeHandler:
    def __init__(
        self,
        judges: Sequence[Judge],
        store: Store,
        verdicts: Verdicts,
        budget: Budget,
        monitor: Monitor,
        clock: Callable[[], float],
        on_result: Callable[[], object],
    ) -> None:
        self._judges = {judge.name: judge for judge in judges}
        self._store = store
        self._verdicts = verdicts
        self._budget = budget
        self._monitor = monitor
        self._clock = clock
        self._on_result = on_result
        # A model that is rate-limited or down is left alone, not asked once for every waiting job.
        self._pauses: defaultdict[str | None, Pause] = defaultdict(Pause)
        self._failures_in_a_row: dict[str | None, int] = {}
        self._misconfigured: set[str] = set()
        self._random = random.Random()
        self._progress = threading.Event()

    @property
    def is_stuck(self) -> bool:
        """Whether no job can finish until the user acts."""
        return all(name in self._misconfigured or not each.model_name for name, each in self._judges.items())

    @property
    def is_unreachable(self) -> bool:
        """Whether a model has failed several times in a row, so that nobody should sit waiting for it."""
        return any(failures > 3 for failures in self._failures_in_a_row.copy().values())

    @property
    def versions(self) -> list[tuple[str, str]]:
        now = self._clock()
        return [
            (name, version)
            for name, judge in self._judges.items()
            if judge.model_name and not self._pauses[judge.model_name].holds(now)
            for version in dict.fromkeys((judge.version, judge.modelless_version))
        ]

    def wait_for_result(self, seconds: float) -> None:
        self._progress.wait(seconds)
        self._progress.clear()

    def report_missing_models(self) -> None:
        if names := [name for name, judge in self._judges.items() if not judge.model_name]:
            self._monitor.notice(
                "judge.model",
                f"no judge model is set, so jobs for {', '.join(names)} wait in the store. "
                f"Set judge.model or $AGENTLENS_JUDGE_MODEL, for example to {SUGGESTED_MODEL}",
            )

    async def handle(self, job: Job) -> float | None:
        judge, start = self._judges[job.evaluator], self._clock()
        stored = self._store.results.run((job.trace_id, job.span_id))
        if stored is None:
            self._finish(job, None, None, start)
            return None
        if interpreter_is_exiting():
            return _SETUP_RETRY_SECONDS
        if job.reserved_usd and self._budget.is_spent(start):
            return min(LONGEST_JOB_WAIT, DAY - start % DAY)
        try:
            result = await self._attempt(judge, stored)
        except JudgeBusyError as error:
            return self._back_off(job, judge, error)
        except JudgeSetupError as error:
            self._misconfigured.add(judge.name)
            self._pauses[judge.model_name] = Pause(self._clock(), _SETUP_RETRY_SECONDS)
            self._monitor.count("judge.errors", evaluator=judge.name, error_type="setup")
            self._monitor.notice("judge.setup", f"{error}. Judge jobs wait in the store")
            return _SETUP_RETRY_SECONDS
        except StoreError:
            raise
        except Exception as error:
            result = EvalResult.errored(judge.name, type(error).__name__, describe(error))
        if result.outcome == "error" and interpreter_is_exiting():
            return _SETUP_RETRY_SECONDS
        self._misconfigured.discard(judge.name)
        self._failures_in_a_row.pop(judge.model_name, None)
        self._count_call(judge, result, self._clock() - start)
        self._finish(job, stored, replace(result, version=judge.version), start)
        return None

    async def _attempt(self, judge: Judge, stored: StoredRun) -> EvalResult:
        with collecting_receipts() as receipts:
            try:
                return await judge.attempt(stored.run)
            except Exception:
                # The retry finds these answers in the cache, for nothing, so they are charged now.
                if receipts:
                    paid = sum(receipts, Spending())
                    self._count_spending(judge, paid.details, paid.cost_usd)
                    self._store.ledger.book(self._clock(), spent=paid.cost_usd or 0.0)
                raise

    def _back_off(self, job: Job, judge: Judge, error: JudgeBusyError) -> float:
        model, now = judge.model_name, self._clock()
        asked = min(error.retry_after or 0, LONGEST_JOB_WAIT)
        # Calls that were in flight together fail together, and count as one failure.
        if not self._pauses[model].holds(now):
            failures = self._failures_in_a_row[model] = self._failures_in_a_row.get(model, 0) + 1
            self._pauses[model] = Pause(now, asked or _backoff(failures - 1) / 2)
        self._monitor.count("judge.errors", evaluator=judge.name, error_type=error.error_type)
        self._monitor.notice(
            "judge.busy", f"{model} did not answer ({error.error_type}); its jobs are retried"
        )
        return asked or _backoff(job.attempts) * self._random.uniform(0.5, 1)

    def expire(self, max_age: float) -> bool:
        """End, as errors, jobs that have waited too long, also those of versions that no process has."""
        now = self._clock()
        jobs = self._store.jobs.older_than(now - max_age, 200)
        for job in jobs:
            message = f"no verdict within judge.max_age ({max_age:g} s), after {job.attempts} attempts"
            result = replace(EvalResult.errored(job.evaluator, "Expired", message), version=job.version)
            self._finish(job, self._store.results.run((job.trace_id, job.span_id)), result, now)
        return len(jobs) == 200

    def _finish(self, job: Job, stored: StoredRun | None, result: EvalResult | None, start: float) -> None:
        now, key = self._clock(), (job.trace_id, job.span_id)
        judge = self._judges.get(job.evaluator)
        model = judge.model_name if judge and result and result.version == judge.version else None
        with self._store.db.transaction():
            ours = self._store.jobs.finish(job)
            self._budget.settle(job.reserved_usd if ours else 0, result.cost_usd if result else None, now)
            if not (ours and stored and result):
                return
            if not self._store.results.change_awaiting(key, -1):
                # The run was forgotten while its judge was thinking, and the reply has just been cached.
                self._store.cache.forget("trace_id", [job.trace_id])
                return
            result = replace(result, probability=job.probability)
            if not self._verdicts.store(stored, result, model, start, now):
                return
        self._verdicts.count(stored, result, model)
        self._monitor.metrics.time("verdict.delay", now - job.created, {"evaluator": job.evaluator})
        self._progress.set()
        self._on_result()

    def _count_spending(self, judge: Judge, details: Mapping[str, Any], cost_usd: float | None) -> None:
        count, labels = self._monitor.count, _labels(judge)
        count("judge.calls", details["calls"], **labels)
        count("judge.cost_usd", cost_usd or 0, **labels)
        for direction in ("input", "output"):
            count("judge.tokens", details.get(f"{direction}_tokens") or 0, direction=direction, **labels)

    def _count_call(self, judge: Judge, result: EvalResult, seconds: float) -> None:
        count, details = self._monitor.count, result.details
        labels = _labels(judge)
        if details.get("cached"):
            count("judge.cache_hits", 1, **labels)
        elif details.get("calls"):
            self._count_spending(judge, details, result.cost_usd)
            self._monitor.metrics.time("judge.duration", seconds, labels)
        if result.outcome == "error":
            count("judge.errors", evaluator=judge.name, error_type=error_type(result))
            self._monitor.notice(
                "judge.error", f"{judge.name} gave no verdict ({error_type(result)}); `results` shows why"
            )


def _labels(judge: Judge) -> dict[str, str]:
    return {"evaluator": judge.name, "judge_model": judge.model_name or ""}


def _backoff(failures: int) -> float:
    return float(min(_MAX_BACKOFF_SECONDS, 2 ** min(failures, 10)))
