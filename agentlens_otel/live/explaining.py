"""The `explain` jobs, which follow a decision model's failures."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from agentlens_otel.background import Pause
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.evaluators.base import JudgeBusyError, JudgeSetupError, OverBudgetError
from agentlens_otel.evaluators.explaining import Explainer, UnexplainedError
from agentlens_otel.evaluators.llm.accounting import Calls, accounting
from agentlens_otel.live.account import LiveAccount
from agentlens_otel.live.policy import Policy
from agentlens_otel.live.recorder import Recorder
from agentlens_otel.model import EvalResult
from agentlens_otel.store.jobs import Job, Lane
from agentlens_otel.store.results import StoredRun
from agentlens_otel.store.store import Store

_ATTEMPTS = 3
_PAUSE_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 60
_NOTICE = "explain"


class ExplanationJobs:
    """Does them so that trouble with the chat model never holds up a verdict, nor a failure's grouping."""

    def __init__(
        self, store: Store, recorder: Recorder, monitor: Monitor, clock: Callable[[], float]
    ) -> None:
        self._store = store
        self._recorder = recorder
        self._monitor = monitor
        self._clock = clock
        self._pause = Pause()

    def lanes(self, policy: Policy) -> list[Lane]:
        if not policy.explainer or self._pause.holds(self._clock()):
            return []
        return [Lane(name, judge.version, "explain") for name, judge in policy.evaluators.judges.items()]

    def end_unwanted(self, policy: Policy) -> bool:
        """Those that were queued before explanations were turned off. True if there may be more."""
        judges = () if policy.explainer else policy.evaluators.judges.values()
        lanes = (Lane(judge.name, judge.version, "explain") for judge in judges if judge.decides)
        jobs = [job for lane in lanes for job in self._store.jobs.in_lane(lane, 200)]
        for job in jobs:
            self._recorder.explanation(job, None, None, self._clock())
        return bool(jobs)

    async def work(self, policy: Policy, job: Job) -> float | None:
        """As `JobHandler.handle`."""
        judge, results = policy.evaluators.judges.get(job.evaluator), self._store.results
        stored = self._store.turns.stored_subject(job.key[:2], judge.scope) if judge else None
        found = (
            each for each in results.of_run(job.key[:2]) if (each.evaluator, each.version) == job.key[2:]
        )
        failed, explained = next(found, None), None
        if policy.explainer and stored and failed and failed.passed is False:
            try:
                explained = await self._explain(policy, policy.explainer, stored, failed)
            except OverBudgetError:
                self._monitor.notice(
                    _NOTICE, "some failures go unexplained, so that the day's budget lasts for verdicts"
                )
            except JudgeBusyError as error:
                seconds = min(error.retry_after or _PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
                if job.attempts + 1 < _ATTEMPTS:
                    self._pause = Pause(self._clock(), seconds)
                    return seconds
                self._gave_up(job, error)
            except (JudgeSetupError, UnexplainedError) as error:
                self._gave_up(job, error)
        self._recorder.explanation(job, stored, explained, self._clock())
        return None

    async def _explain(
        self, policy: Policy, explainer: Explainer, stored: StoredRun, failed: EvalResult
    ) -> EvalResult:
        judge, budget = policy.evaluators.judges[failed.evaluator], policy.sampler.budget
        # One explanation may cost as much as a thousand verdicts.
        if not budget.has_spare(self._clock()):
            raise OverBudgetError
        account = LiveAccount(
            self._store, self._monitor, self._clock, budget, judge.name, explainer.model_name
        )
        with accounting(Calls(account)):
            result = await explainer.explain(judge, stored.run, failed)
            has_step = result.blamed_span_id or not stored.run.timeline
            if policy.config.blame and not (has_step or result.lacks_reasoning):
                with suppress(JudgeBusyError, JudgeSetupError):
                    result = replace(result, blamed_span_id=await explainer.blame(judge, stored.run, result))
        return result

    def _gave_up(self, job: Job, error: Exception) -> None:
        self._monitor.notice(
            _NOTICE,
            f"a failure of {job.evaluator} could not be explained ({error}). Its verdict stands. "
            "`explain.model` names another chat model for this",
        )
