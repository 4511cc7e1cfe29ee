"""Feeding past runs to the pipeline no faster than the judges take them, and seeing it all through."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from agentlens_otel.calibration.asking import Cost, total
from agentlens_otel.config import Config
from agentlens_otel.emit.senders import Sender
from agentlens_otel.evaluators import Judge, build_evaluators
from agentlens_otel.live.deciding import Decided
from agentlens_otel.live.importing.history import History
from agentlens_otel.live.importing.survey import at_fixed_rate, ended, forecast, survey, usual_rate
from agentlens_otel.live.pipeline import Pipeline
from agentlens_otel.live.policy import build_policy
from agentlens_otel.live.rejudge import Rejudged, Rejudging
from agentlens_otel.model import Run, Trace
from agentlens_otel.otlp.files import Progress
from agentlens_otel.store.conversations import thread_of
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.search import SearchIndex
from agentlens_otel.store.store import Store
from agentlens_otel.store.windows import Window

# Enough to keep the judges busy. Jobs that waited behind a whole file would pass `judge.max_age`.
_JOBS_AHEAD = 100
_WAIT_SECONDS = 0.25


class Import:
    """One import. Making it reads the traces and changes nothing; `run` does the work.

    Each batch commits with the record of which runs were counted, so it can be stopped at any moment, and
    the same import goes on from there.
    """

    def __init__(
        self,
        traces: Sequence[Trace],
        config: Config,
        store: Store,
        clock: Callable[[], float],
        progress: Progress,
        *,
        rate: float | None = None,
        service: str | None = None,
    ) -> None:
        self._store, self._clock = store, clock
        self._evaluators = build_evaluators(config, store.cache)
        judges = [each for each in self._evaluators if isinstance(each, Judge)]
        self._has_conversations = any(judge.scope == "conversation" for judge in judges)
        self._history = History(traces, config, store.db, clock(), service)
        self.found = survey(self._history, config, clock(), progress, conversations=self._has_conversations)
        self.rate = usual_rate(config, self.found) if rate is None else rate
        self._config = at_fixed_rate(config, self.rate)
        # An earlier try may have stored sampled runs, and left them queued, failed or to another version.
        window = self.found.window if self.found.statuses["counted"] else None
        self._work = [
            Rejudging(store, judge, window or Window(0, 0), "import", self.rate) for judge in judges
        ]
        self.counts = Counter[str]()

    @property
    def has_judges(self) -> bool:
        return bool(self._work)

    def cost(self) -> Cost:
        ours = [each for each in self._evaluators if isinstance(each, Judge) or not each.runs_user_code]
        policy = build_policy(self._config, self._store, ours, is_import=True)
        new = forecast(self._history, self.found, policy, self.rate, self._clock())
        return total([new, *(each.cost() for each in self._work)])

    def run(self, senders: Mapping[str, Sender], progress: Progress) -> list[Rejudged]:
        """Raises InputError if a judge gives no verdicts."""
        pipeline = Pipeline(
            self._config,
            self._store,
            senders,
            evaluators=self._evaluators,
            kinds=["rejudge", "sort"],
            clock=self._clock,
            is_import=True,
        )
        for each in self._work:
            each.queue(self._clock())
        threads, traces = set[str](), self._history.traces
        with pipeline.judging():
            for place, batch in self._history.batches():
                self._admit(pipeline, [run for _, run in batch], threads)
                last = math.inf if place + 1 == traces else place
                over = ended(threads, self.found.last_turns, last)
                self._expect(pipeline.close_imported(over))
                threads.difference_update(over)
                self._wait(pipeline, _JOBS_AHEAD, progress, place + 1)
            self._wait(pipeline, 0, progress, traces)
            outcomes = [each.outcome() for each in self._work]
            while pipeline.sort_failures():
                pipeline.wait_for_result(_WAIT_SECONDS)
        while SearchIndex(self._store.db).catch_up():
            pass
        return outcomes

    def _admit(self, pipeline: Pipeline, runs: Sequence[Run], threads: set[str]) -> None:
        statuses = self._history.statuses(runs)
        decided = pipeline.decide(
            [run for run, status in zip(runs, statuses, strict=True) if status == "new"]
        )
        self._keep_from_alarms(decided)
        if self._has_conversations:
            # Also of runs that are counted: an earlier try may have stopped before it closed theirs.
            threads.update(thread_of(run) for run in runs)
        with pipeline.committing() as after, self._store.db.transaction():
            self._store.ledger.lock()
            # The checks ran with no lock held, and another process may have counted some of these meanwhile.
            statuses = self._history.statuses([one.run for one in decided])
            decided = [one for one, status in zip(decided, statuses, strict=True) if status == "new"]
            kept = pipeline.commit(decided, self._clock(), after)
        self._expect(kept)
        self.counts.update(runs=len(decided), failed_a_check=sum(one.checked.check_failed for one in decided))
        pipeline.monitor.save()

    def _keep_from_alarms(self, batch: Sequence[Decided]) -> None:
        """Otherwise the next live verdict, even a pass, would raise an alarm about these runs."""
        now, latest = self._clock(), dict[str, float]()
        for one in batch:
            latest[one.slice.service] = max(latest.get(one.slice.service, 0), one.past_time(now) or 0)
        for service, until in latest.items():
            policy = batch[0].policy
            for judge in policy.evaluators.judges.values():
                if self.rate and judge.gives_verdicts and judge.rate != 0:
                    policy.alarms.note_import((judge.name, judge.version, service), until, now)

    def _expect(self, keys: Sequence[RunKey]) -> None:
        for each in self._work:
            each.expect(keys)

    def _wait(self, pipeline: Pipeline, most: int, progress: Progress, traces_done: int) -> None:
        """Until at most this many jobs are left."""
        while True:
            for each in self._work:
                each.stop_if_hopeless(pipeline)
            left = sum(each.waiting() for each in self._work)
            # A job that is left counts as one more trace to do.
            progress(traces_done, self._history.traces + left)
            if left <= most:
                return
            pipeline.wait_for_result(_WAIT_SECONDS)
