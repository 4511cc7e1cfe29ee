"""Taking due traces from the spool and handing their complete runs on, in one transaction."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from agentlens_otel.assembly.spooled import TOMBSTONE_SECONDS, Examined, Examiner, runs_in
from agentlens_otel.background import describe
from agentlens_otel.config import Config
from agentlens_otel.errors import StoreError
from agentlens_otel.evaluators.guard import CHECKS_AT_ONCE
from agentlens_otel.live.deciding import Decided
from agentlens_otel.live.pipeline import Pipeline
from agentlens_otel.model import Run
from agentlens_otel.store.database import chunks
from agentlens_otel.store.held import HeldSpans
from agentlens_otel.store.spool import OpenTrace, Spool, TraceUpdate

# With slow checks, a batch ends, or renews its lease, after this long.
_BATCH_SECONDS = 2
_BEHIND_SECONDS = 30


class Assembler:
    """Turns the spool's due traces into runs for the pipeline, each exactly once."""

    def __init__(
        self,
        config: Config,
        spool: Spool,
        held: HeldSpans,
        pipeline: Pipeline,
        clock: Callable[[], float],
    ) -> None:
        self._forwarding = config.export.forward
        self._has_own_spool = bool(config.spool)
        self._renewed = 0.0
        self._examiner = Examiner(config, pipeline.reader)
        self._spool = spool
        self._held = held
        self._reader = pipeline.reader
        self._pipeline = pipeline
        self._monitor = pipeline.monitor
        self._clock = clock

    def step(self) -> bool:
        """One batch. False if nothing was due."""
        now, stop_at = self._clock(), time.monotonic() + _BATCH_SECONDS
        traces = self._spool.take_due(now)
        if not traces:
            return False
        done: list[Examined] = []
        decided: list[Decided] = []
        unchecked: list[Run] = []
        self._renewed = now
        for trace in traces:
            done.append(self._examine(trace, now))
            unchecked += done[-1].complete
            if len(unchecked) >= CHECKS_AT_ONCE:
                decided += self._decide(unchecked, traces)
                unchecked = []
            if time.monotonic() > stop_at:
                break
        decided += self._decide(unchecked, traces)
        if self._has_own_spool:
            # The store commits first, and outside the spool's lock, so that it cannot slow ingest. A crash
            # between the two repeats the batch, and the store then knows the runs that it kept.
            with self._pipeline.committing() as after:
                self._pipeline.commit(decided, now, after)
        with self._pipeline.committing() as after, self._spool.db.transaction():
            ours = self._spool.still_leased(traces)
            self._spool.give_back([trace for trace in traces[len(done) :] if trace.trace_id in ours])
            done = [each for each in done if each.update.trace.trace_id in ours]
            self._record(done, now)
            if not self._has_own_spool:
                self._pipeline.commit([one for one in decided if one.run.trace_id in ours], now, after)
        self._report(done)
        return True

    def _report(self, done: Sequence[Examined]) -> None:
        self._monitor.count("spans.late", sum(examined.late_spans for examined in done))
        self._monitor.count("traces.ignored", sum(examined.has_no_genai for examined in done))
        overdue = self._clock() - _BEHIND_SECONDS
        if behind := sum(len(each.complete) for each in done if each.update.trace.due < overdue):
            self._monitor.count("runs.behind", behind)
            self._monitor.notice(
                "behind",
                f"runs are checked more than {_BEHIND_SECONDS} s after they are complete. If this lasts,"
                " make your own checks quicker, or add a replica",
            )
        for each in done:
            if each.cut_by:
                self._monitor.count("runs.cut", sum(run.incomplete for run in each.complete))
                self._monitor.notice(
                    "cut",
                    f"trace {each.update.trace.trace_id} passed {each.cut_by} before its run ended, so the"
                    " run is checked as it is and marked incomplete. Raise that limit",
                )

    def _examine(self, trace: OpenTrace, now: float) -> Examined:
        try:
            return self._examiner.examine(trace, now)
        except Exception as error:
            # One trace that we cannot read must not come back for ever and block the others.
            self._monitor.notice("assembly", f"trace {trace.trace_id} could not be read: {describe(error)}")
            self._pipeline.count_shed("")
            parts = [part.id for part in trace.parts]
            return Examined(TraceUpdate(trace, False, now + TOMBSTONE_SECONDS, now, done_parts=parts))

    def _decide(self, runs: Sequence[Run], batch: Sequence[OpenTrace]) -> list[Decided]:
        """Without a renewed lease, two replicas would take a slow trace from each other for ever."""

        def renew() -> None:
            if (now := self._clock()) - self._renewed > _BATCH_SECONDS:
                self._spool.renew(batch, now)
                self._renewed = now

        decided = []
        for some in chunks(runs, CHECKS_AT_ONCE):
            renew()
            decided += self._pipeline.decide(some, renew)
        return decided

    def _record(self, batch: Sequence[Examined], now: float) -> None:
        self._spool.record([examined.update for examined in batch])
        for examined in batch:
            if examined.update.trace.looks:
                self._spool.drop_done_parts(examined.update.trace.trace_id, now - TOMBSTONE_SECONDS)
        if self._forwarding:
            waiting = {each.update.trace.trace_id: each.waiting_tops for each in batch}
            # A span that came in during this batch is not examined yet.
            held = self._held.unassembled(self._spool.unchanged([each.update.trace for each in batch]))
            self._held.mark_assembled([key for key in held if key[1] not in waiting[key[0]]])

    def handled_runs(self, trace_id: str) -> list[Run]:
        """The runs of a trace that were handled in the last ten minutes, sampled or not."""
        handled = self._spool.handled(trace_id)
        parts = self._spool.parts_of(trace_id) if handled else ()
        sections = self._spool.sections.of([trace_id]).get(trace_id, [])
        return [run for run in runs_in(trace_id, parts, sections, self._reader) if run.span_id in handled]

    def give_up_held(self) -> None:
        # If the store is failing they stay held, and leave after the next start.
        with suppress(StoreError):
            if self._forwarding:
                self._held.give_up_own()
