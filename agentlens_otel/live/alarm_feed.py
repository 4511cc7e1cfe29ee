"""Which results reach the alarms, and how much each counts."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from agentlens_otel.emit import names
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.emit.publisher import Publisher
from agentlens_otel.errors import StoreError
from agentlens_otel.live.deciding import Decided
from agentlens_otel.live.policy import Policy
from agentlens_otel.model import EvalResult
from agentlens_otel.reporting.alarms import Alarm
from agentlens_otel.reporting.watching import Streak
from agentlens_otel.store.jobs import Job, Lane
from agentlens_otel.store.ledger import DAY
from agentlens_otel.store.results import RunKey, StoredRun
from agentlens_otel.store.store import Store
from agentlens_otel.store.windows import HOUR
from agentlens_otel.trust.turns import TurnShares

_Key = tuple[str, str, str]


class AlarmFeed:
    """Hands live verdicts to the alarms, and keeps those on past runs from raising any.

    Checks see every run, so their passes are only added up in memory until a fail or the next `flush`.
    """

    def __init__(
        self, store: Store, publisher: Publisher, monitor: Monitor, clock: Callable[[], float]
    ) -> None:
        self._store = store
        self._publisher = publisher
        self._monitor = monitor
        self._clock = clock
        # False in a command, which has only past runs.
        self.is_live = False
        self._lock = threading.Lock()
        self._flushing = threading.Lock()
        self._shares = TurnShares()
        self._waiting: defaultdict[_Key, list[Streak]] = defaultdict(lambda: [Streak()])
        self._last_failed: dict[_Key, RunKey] = {}

    def is_past(self, at: float) -> bool:
        """Whether a run that is committed now, and dated so, is history."""
        return not self.is_live or self._clock() - at > HOUR

    def is_about_past(self, policy: Policy, stored: StoredRun, job: Job) -> bool:
        """A live job is made as its run arrives, or as its conversation ends."""
        is_dated_back = job.created - stored.at > policy.config.assembly.conversation_idle + HOUR
        return job.kind != "live" or is_dated_back or not self.is_live or self._clock() - stored.at > DAY

    def verdict(
        self,
        policy: Policy,
        stored: StoredRun,
        job: Job,
        result: EvalResult,
        now: float,
        after: list[Callable[[], object]],
    ) -> None:
        """A judge's. Call it inside the transaction that stores it."""
        if self.is_about_past(policy, stored, job):
            policy.alarms.note_history((result.evaluator, result.version, stored.slice.service), now)
            after.append(partial(self._catch_up, policy, job))
        elif result.passed is not None:
            # The queue thins all runs alike, so among those that are judged it changes no run's weight.
            chance = job.probability and job.probability / job.queue_share
            self._observe(policy, stored, replace(result, probability=chance), now)

    def _observe(self, policy: Policy, stored: StoredRun, result: EvalResult, now: float) -> None:
        conversation = stored.run.session_id if result.scope == "run" else None
        with self._lock:
            share = self._shares.next(
                (result.evaluator, stored.slice.service), conversation, policy.alarms.processes
            )
        if alarm := policy.alarms.observe(stored, result, now, share):
            self._tell(alarm, stored, now)

    def _catch_up(self, policy: Policy, job: Job) -> None:
        """Once the last of the verdicts on past runs is in."""
        if not self._store.jobs.in_lane(Lane(job.evaluator, job.version, job.kind), 1):
            # Otherwise the next live verdict does it.
            with suppress(StoreError):
                policy.alarms.catch_up(job.evaluator, job.version, self._clock())

    def checks(self, policy: Policy, batch: Iterable[Decided], at: float) -> None:
        """Call it once the runs are committed."""
        if not policy.config.alarm.checks or self.is_past(at):
            return
        with self._lock:
            for one in batch:
                run, service = one.run, one.slice.service
                share = self._shares.next(service, run.session_id, policy.alarms.processes)
                for result in one.checked.results:
                    if result.passed is None:
                        continue
                    key = result.evaluator, result.version, service
                    streaks = self._waiting[key]
                    if result.passed:
                        streaks[-1].verdicts += 1
                        streaks[-1].shares += share
                    else:
                        streaks += Streak(False, 1, share), Streak()
                        self._last_failed[key] = run.trace_id or "", run.span_id or ""
        if self._last_failed:
            with suppress(StoreError):
                self.flush(policy)

    def flush(self, policy: Policy) -> None:
        """What a failing store loses here is only evidence, of passes and fails alike."""
        with self._flushing:
            with self._lock:
                waiting, failed = dict(self._waiting), self._last_failed
                self._waiting.clear()
                self._last_failed = {}
            if not waiting:
                return
            now = self._clock()
            with self._store.db.transaction():
                # Sorted, so that processes take the alarms' locks in one order.
                for key, streaks in sorted(waiting.items()):
                    if alarm := policy.alarms.observe_check(key, streaks, now):
                        self._tell(alarm, self._store.results.run(failed[key]), now)

    def _tell(self, alarm: Alarm, stored: StoredRun | None, now: float) -> None:
        attributes = {
            f"{names.ALARM_EVENT}.{key}": getattr(alarm, key)
            for key in ("evaluator", "version", "service", "floor", "evidence")
        }
        if stored:
            self._publisher.event(stored, names.ALARM_EVENT, attributes, now)
        self._monitor.notice(
            f"alarm.{alarm.evaluator}",
            f"the pass rate of {alarm.evaluator} has fallen below {alarm.floor:.0%}; see `report`",
        )
