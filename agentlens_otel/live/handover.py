"""Queued jobs follow their judge: those of a version that no process has go to the present version."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from agentlens_otel.evaluators.base import Judge
from agentlens_otel.live.policy import Policy
from agentlens_otel.live.recorder import Recorder, committing
from agentlens_otel.review.judges import applies_to_stored
from agentlens_otel.store.hourly import HourlySums
from agentlens_otel.store.jobs import Job, Lane
from agentlens_otel.store.running_judges import RunningJudges
from agentlens_otel.store.sample import inherit_gaps
from agentlens_otel.store.store import Store
from agentlens_otel.store.windows import Window

_AT_ONCE = 200
_ANNOUNCE_EVERY_SECONDS = 3


class Handover:
    """Says which versions this process has, and takes over the live jobs that other versions have left.

    With `owns_names`, a name means the same judge throughout the store, as it does for receivers and
    workers. Going back to an older version then also takes over what was queued before that.
    """

    def __init__(
        self, store: Store, recorder: Recorder, clock: Callable[[], float], *, owns_names: bool
    ) -> None:
        self._store = store
        self._recorder = recorder
        self._clock = clock
        self._owns_names = owns_names
        self._running = RunningJudges(store.db)
        self._announced = 0.0
        # When this process took up each of its versions.
        self._since: dict[tuple[str, str], float] = {}

    def step(self, policy: Policy) -> bool:
        """True if there may be more to do."""
        now, moved = self._clock(), False
        judges = [judge for judge in policy.evaluators.judges.values() if judge.model_name]
        self._announce(judges, now)
        for judge in judges:
            for version, is_older, scope in self._running.abandoned(judge.name, judge.version, now):
                if is_older or self._owns_names:
                    until = 2.0**40 if is_older else self._since[judge.name, judge.version]
                    jobs = self._store.jobs.in_lane(Lane(judge.name, version), _AT_ONCE, created_by=until)
                    self._take_over(judge, jobs, scope == judge.scope, now)
                    moved |= bool(jobs)
                    # Only the version that gave a verdict can say which step it blames.
                    for job in self._store.jobs.in_lane(Lane(judge.name, version, "blame"), _AT_ONCE):
                        self._store.jobs.finish(job)
                    for job in self._store.jobs.in_lane(Lane(judge.name, version, "explain"), _AT_ONCE):
                        self._recorder.explanation(job, None, None, now)
        return moved

    def leave(self) -> None:
        if self._since:
            self._running.announce([], self._clock())

    def _announce(self, judges: Sequence[Judge], now: float) -> None:
        since = {key: self._since.get(key, now) for key in ((each.name, each.version) for each in judges)}
        if since != self._since or (since and abs(now - self._announced) >= _ANNOUNCE_EVERY_SECONDS):
            with self._store.db.transaction():
                self._recorder.versions(judges, now)
                self._running.announce(since, now)
            self._since, self._announced = since, now

    def _take_over(self, judge: Judge, jobs: Sequence[Job], same_scope: bool, now: float) -> None:
        store = self._store
        for job in jobs:
            stored = (
                store.turns.stored_subject((job.trace_id, job.span_id), judge.scope) if same_scope else None
            )
            applies = stored and applies_to_stored(judge, stored, judged_before=True)
            new = replace(job, version=judge.version, attempts=0)
            with committing() as after, store.db.transaction():
                if applies and not store.jobs.holds(new):
                    if store.jobs.finish(job):
                        store.jobs.put([new])
                elif store.cancel(job, now) and stored and not applies:
                    sums = HourlySums()
                    left_out = Counter([(stored.slice, judge.name, judge.version)])
                    self._recorder.count_left_out(left_out, sums, stored.at, after)
                    sums.write(store.db)
        if jobs and same_scope:
            since = Window(min(job.created for job in jobs))
            inherit_gaps(
                store.db, judge.name, judge.version, since, jobs[0].key[2:], has_when=judge.when is not None
            )
            store.jobs.wake()
