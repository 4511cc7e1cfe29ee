"""Wires assembly and the pipeline behind the span processor, on threads of our own."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from opentelemetry import metrics
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter

from agentlens_otel.assembly.live import Assembled, LiveTraces
from agentlens_otel.assembly.structure import may_be_top
from agentlens_otel.config import Config, RetentionSettings
from agentlens_otel.emit.destinations import build_senders
from agentlens_otel.emit.endpoints import resolve_endpoints, score_endpoint, signals_on
from agentlens_otel.emit.names import SCOPE
from agentlens_otel.emit.senders import Sender
from agentlens_otel.errors import InputError, StoreError
from agentlens_otel.evaluators.base import Evaluator
from agentlens_otel.live.handler import interpreter_is_exiting
from agentlens_otel.live.pipeline import Pipeline
from agentlens_otel.model import Event
from agentlens_otel.otlp.sdk import read_sdk_span
from agentlens_otel.otlp.tracing import global_logger_provider
from agentlens_otel.processor.checking import Checking
from agentlens_otel.processor.forwarder import Forwarder
from agentlens_otel.processor.open_spans import OpenSpans, as_of_now
from agentlens_otel.processor.recent import RecentRuns
from agentlens_otel.processor.sdk_senders import LoggerSender, SpanExporterSender
from agentlens_otel.processor.span_queue import Item, SpanQueue
from agentlens_otel.store.connect import connect
from agentlens_otel.store.outbox import Signal
from agentlens_otel.store.store import Store

log = logging.getLogger("agentlens_otel")
_LIMITS_IN_MEMORY = {"outbox_mb": 32, "pending_jobs": 1_000}


@dataclass(frozen=True, slots=True)
class Setup:
    config: Config
    evaluators: Sequence[Evaluator] | None
    exporter: SpanExporter | None
    meter_provider: metrics.MeterProvider | None
    logger_provider: Any
    clock: Callable[[], float]


def _may_use(setup: Setup, signal: Signal, given: object) -> bool:
    """What the program handed us counts for more than a variable, but not for more than `export.signals`."""
    export = setup.config.export
    return signal in signals_on(export) or (given is not None and export.signals is None)


def _senders(setup: Setup) -> dict[str, Sender]:
    senders = build_senders(setup.config.export)
    if setup.exporter and _may_use(setup, "traces", setup.exporter):
        senders["traces"] = SpanExporterSender(setup.exporter)
    provider = setup.logger_provider or ("logs" not in senders and global_logger_provider())
    if provider and _may_use(setup, "logs", setup.logger_provider):
        senders["logs"] = LoggerSender(provider)
    if setup.config.export.forward and "traces" not in senders:
        raise InputError("export.forward needs an exporter or export.endpoint, or the spans would go nowhere")
    return senders


def _meter_provider(setup: Setup, senders: Mapping[str, Sender]) -> metrics.MeterProvider | None:
    if not _may_use(setup, "metrics", setup.meter_provider):
        return metrics.NoOpMeterProvider()
    return setup.meter_provider or (None if "metrics" in senders else metrics.get_meter_provider())


def _route(setup: Setup) -> str:
    """Equal for the processes, and the restarts, that export to one place."""
    export = setup.config.export
    endpoints = sorted(map(str, resolve_endpoints(export).values()))
    endpoints += [f"{each.backend}={score_endpoint(each, None)}" for each in export.scores]
    return " ".join([type(setup.exporter).__name__, *endpoints])


def _open_store(setup: Setup) -> tuple[Store, Config]:
    """A store that cannot be opened must not stop the agent, nor cost it its spans."""
    config, clock = setup.config, setup.clock
    try:
        return Store(connect(config.store, lazy=True), clock, _route(setup)), config
    except StoreError as error:
        log.warning("agentlens-otel: %s. Results are kept in memory only, until this process ends", error)
        limits = config.limits.model_copy(update=_LIMITS_IN_MEMORY)
        small = {"retention": RetentionSettings(max_mb=32), "limits": limits}
        return Store(connect(":memory:"), clock), config.model_copy(update=small)


class InProcess:
    """Assembles the spans that the processor queues into runs for the pipeline."""

    def __init__(self, setup: Setup, queue: SpanQueue) -> None:
        senders = _senders(setup)
        self.store, config = _open_store(setup)
        self.pipeline = pipeline = Pipeline(
            config,
            self.store,
            senders,
            evaluators=setup.evaluators,
            meter_provider=_meter_provider(setup, senders),
            clock=setup.clock,
        )
        self._queue = queue
        self._clock = setup.clock
        self._open = OpenSpans()
        self._monitor = pipeline.monitor
        self._traces = LiveTraces(config, pipeline.reader)
        self._checking = Checking(pipeline, setup.clock)
        self.kept = self._checking.kept
        self._forwarder = None
        if config.export.forward:
            self._forwarder = Forwarder(
                config.export,
                senders["traces"],
                self.store,
                self._monitor,
                setup.clock,
                self._checking.unchecked,
            )
            pipeline.exports.forward_with(self._forwarder.step)
        self._assembly = pipeline.loop("assembly", self._assemble, 0.1)
        self._recent = RecentRuns(pipeline.reader)
        self._complaints = pipeline.complaints(self._recent.of_trace)
        self._flushes = 0
        self._counted_shed = 0
        self._monitor.metrics.gauge(
            "agentlens.traces.open", "Traces waiting to be complete", lambda: [({}, len(self._traces))]
        )
        pipeline.start()
        self._checking.loop.start()
        self._assembly.start()
        self._complaints.start()

    def _assemble(self) -> None:
        now, flush = self._clock(), self._flushes > 0
        self._take(self._queue.drain(), now)
        self._note_shed()
        still_open = self._open.by_trace()
        assembled = self._traces.assemble(
            still_open, lambda trace_id: [as_of_now(span) for span in still_open[trace_id]], now, flush=flush
        )
        self._hand_on(assembled)
        self._recent.add(assembled.completed, now)

    def _take(self, items: Sequence[Item], now: float) -> None:
        spans = 0
        for item in items:
            if isinstance(item, tuple):
                self._open.started(item)
            elif isinstance(item, Event):
                self._traces.add(item, now)
            elif context := item.context:
                is_ours = self._open.ended(context.span_id)
                # A span that is recorded but not sampled is exported by nobody.
                if context.trace_flags.sampled:
                    spans += self._take_span(item, is_ours, now)
        self._monitor.count("spans.received", spans)

    def _take_span(self, ended: ReadableSpan, is_ours: bool, now: float) -> bool:
        """Whether it is the agent's."""
        span = read_sdk_span(ended)
        is_agents = not is_ours and span.scope != SCOPE
        if is_agents:
            self._traces.add(span, now)
        if self._forwarder and is_agents and may_be_top(span, self.pipeline.reader):
            self._forwarder.hold((span.trace_id, span.span_id), ended)
        elif self._forwarder:
            self._forwarder.pass_on(ended)
        return is_agents

    def _note_shed(self) -> None:
        queue = self._queue
        if not queue.shed_traces:
            return
        while queue.shed_traces:
            self._traces.mark_damaged(queue.shed_traces.popleft())
        self._open.forget_ended()
        newly = queue.shed_spans - self._counted_shed
        self._counted_shed += newly
        self._monitor.count("spans.shed", newly)
        self._monitor.notice("shed", "spans end faster than they are read, and some are dropped")

    def _hand_on(self, assembled: Assembled) -> None:
        self._monitor.count("spans.late", assembled.late_spans)
        self._monitor.count("spans.shed", assembled.shed_spans)
        self._monitor.count("traces.ignored", assembled.ignored_traces)
        for run in assembled.shed:
            self.pipeline.count_shed(run.service or "")
        for trace_id, limit in assembled.too_large.items():
            self._monitor.notice(
                "trace.dropped",
                f"the unfinished runs of trace {trace_id} are left out and counted as shed: {limit}",
            )
        self._checking.add(assembled.completed)
        if self._forwarder:
            self._forwarder.mark_assembled(assembled.waiting_tops)
            if assembled.waiting_tops:
                self.pipeline.exports.wake()

    def _unjudged(self) -> int:
        kept = set(self.kept.copy())
        awaiting = self.store.results.awaiting(trace_id for trace_id, _ in kept)
        return sum(1 for key, jobs in awaiting.items() if jobs and key in kept)

    def flush(self, deadline: float, verdicts_by: float, *, is_final: bool = False) -> bool:
        """Times are on the monotonic clock."""
        self._flushes += 1
        try:
            done = self._assembly.catch_up(deadline)
        finally:
            self._flushes -= 1
        done = self._checking.loop.catch_up(deadline) and done
        try:
            # At shutdown they stay open, as their next turn may reach another process.
            if not is_final:
                self.kept += self.pipeline.flush_conversations()
            unjudged = set(self.kept.copy())
            while unjudged := {(job.trace_id, job.span_id) for job in self.store.jobs.of_runs(unjudged)}:
                if self.pipeline.is_stuck or time.monotonic() >= verdicts_by:
                    break
                self.pipeline.wait_for_result(min(0.5, verdicts_by - time.monotonic()))
                # Looking again after each one of many results would cost as much as judging.
                time.sleep(min(0.1, len(unjudged) / 1000))
        except StoreError:
            done, unjudged = False, set()
        exported = self.pipeline.exports.flush(deadline) and not self.pipeline.exports.is_failing
        return exported and done and not unjudged

    def stop(self, deadline: float) -> None:
        flushed_by = deadline - (deadline - time.monotonic()) * 0.4
        # At exit no judge call can be made, so there is no verdict to wait for.
        self.flush(flushed_by, 0 if interpreter_is_exiting() else flushed_by, is_final=True)
        self._complaints.stop(deadline - 1)
        self._assembly.stop(deadline - 1)
        if lost := self._checking.give_up():
            log.warning(
                "agentlens-otel: %d run(s) were not checked and stored in time; "
                "force_flush() before exit waits for them",
                lost,
            )
        self._checking.loop.stop(0)
        self.pipeline.stop_judging(deadline - 0.5)
        if self._forwarder:
            self._forwarder.give_up()
        self.pipeline.stop(deadline)
        with suppress(StoreError):
            if unjudged := self._unjudged():
                where = self.store.db.location
                queued = f"stay queued in {where} for the next start with the same evaluators"
                log.warning(
                    "agentlens-otel: %d run(s) not judged yet %s. To wait for them, call force_flush() "
                    "before exit, or in a pool at the end of each task",
                    unjudged,
                    "are lost" if where == ":memory:" else f"{queued}, or `agentlens-otel worker`",
                )
