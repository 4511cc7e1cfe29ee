"""A running pipeline's upkeep: saving its counts, noticing the clock, and keeping the store in bounds."""

import math
from collections.abc import Callable, Sequence

from agentlens_otel.config import SUGGESTED_MODEL
from agentlens_otel.config.settings import unknown_name
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.live.policy import Policy
from agentlens_otel.store.clock_steps import pull_back
from agentlens_otel.store.notifications import expire_notifications
from agentlens_otel.store.outbox import Outbox
from agentlens_otel.store.retention import Retention
from agentlens_otel.store.store import Store


class Upkeep:
    """Does the work that no run or job asks for."""

    def __init__(
        self, store: Store, outboxes: Sequence[Outbox], monitor: Monitor, clock: Callable[[], float]
    ) -> None:
        self._store = store
        self._outboxes = outboxes
        self._monitor = monitor
        self._clock = clock
        self._retention = Retention(store.db)
        self._last_time = math.inf
        self._runs_that_fit: int | None = None

    def job_limit(self, policy: Policy) -> int:
        """Runs that wait for a judge cannot be removed, so they too must fit in `retention.max_mb`."""
        limit = policy.config.limits.pending_jobs
        return min(limit, (self._runs_that_fit or limit) * max(1, len(policy.evaluators.judges)))

    def each_second(self, policy: Policy) -> None:
        now = self._clock()
        # True at the start as well, as the clock may have been set back while nothing ran.
        if now < self._last_time:
            for outbox in self._outboxes:
                pull_back(outbox.db, now, policy.config.export.hold)
        self._last_time = now
        self._monitor.save()

    def keep_within_limits(self, policy: Policy) -> bool:
        """True if there is more to remove."""
        config, monitor = policy.config, self._monitor
        self._runs_that_fit = self._retention.runs_that_fit(config.retention)
        if dropped := self._store.outbox.trim(config.limits.outbox_mb * 2**20):
            monitor.count("export.dropped", dropped, signal="backlog")
            monitor.notice("backlog", "limits.outbox_mb is reached: the oldest unsent telemetry is dropped")
            return True
        expire_notifications(self._store.db, self._clock())
        removed = self._retention.apply(config.retention, self._clock())
        if removed.notice:
            monitor.notice("retention", removed.notice)
        return removed.more

    def check_models(self, policy: Policy) -> None:
        """Say if a judge has no model, or one that is about to be shut down."""
        judges, now = policy.evaluators.judges, self._clock()
        missing = ", ".join(name for name, judge in judges.items() if not judge.model_name)
        warnings = {warning for judge in judges.values() for warning in judge.shutdown_warnings(now)}
        problems = {
            "judge.model": missing
            and f"no judge model is set, so jobs for {missing} wait in the store. "
            f"Set judge.model or $AGENTLENS_JUDGE_MODEL, for example to {SUGGESTED_MODEL}",
            "judge.shutdown": " ".join(sorted(warnings)),
        }
        for kind, problem in problems.items():
            if problem:
                self._monitor.notice(kind, problem)
            elif judges:
                self._monitor.clear(kind)

    def check_floors(self, policy: Policy) -> None:
        """Say if a floor is set for a name that no evaluator has, as it would watch nothing."""
        floors, known = policy.config.alarm.floor, [each.name for each in policy.evaluators.all]
        unknown = [name for name in floors if name not in known] if isinstance(floors, dict) else []
        if unknown:
            self._monitor.notice("floors", f"alarm.floor: {unknown_name('evaluator', unknown[0], known)}")
        elif floors:
            self._monitor.clear("floors")

    def tell_of_upgrade(self, policy: Policy) -> None:
        """Once for a store whose judges were those of an earlier release."""
        if not (policy.evaluators.judges and self._store.health.is_untold("upgrade")):
            return
        config = policy.config
        calls = {
            "`task_completion` is now a default judge (list `evaluators` to do without it)": (
                config.evaluators is None
            ),
            "a judge is asked which step was at fault after each failure (`blame: false` turns that off)": (
                config.blame
            ),
            "failures are sorted into problems (`problems: false` turns that off)": config.problems,
        }
        new = "; ".join(call for call, is_made in calls.items() if is_made)
        self._monitor.notice(
            "upgrade",
            "the judges' prompts have changed with this release, so each judge has a new version and its "
            "rate starts afresh; `agentlens-otel rejudge` gives it the past runs"
            + (new and f". Some model calls are new: {new}"),
        )
