"""Wires the stages that follow assembly, for the receiver, the span processor and the worker alike."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader

from agentlens_otel.background import Loop, start_thread
from agentlens_otel.config import Config
from agentlens_otel.dialects import Reader
from agentlens_otel.emit import names
from agentlens_otel.emit.exporter import OutboxExporter
from agentlens_otel.emit.meters import MetricPusher, own_meter_provider
from agentlens_otel.emit.metrics import Metrics
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.emit.publisher import Publisher
from agentlens_otel.emit.senders import Sender
from agentlens_otel.evaluators import bind_all, build_evaluators
from agentlens_otel.evaluators.base import Evaluator, Judge
from agentlens_otel.live.admission import Admission
from agentlens_otel.live.gauges import register_store_gauges
from agentlens_otel.live.handler import JudgeHandler
from agentlens_otel.live.verdicts import Verdicts
from agentlens_otel.store.clock_steps import pull_back
from agentlens_otel.store.outbox import Outbox, Signal
from agentlens_otel.store.retention import Retention
from agentlens_otel.store.store import Store

# At shutdown, how long a backend that is known to be failing gets to answer.
_LAST_TRY_SECONDS = 1


class Pipeline:
    """Metrics go to `meter_provider` if one is given, else to `readers` and the sender for metrics."""

    def __init__(
        self,
        config: Config,
        store: Store,
        senders: Mapping[Signal, Sender],
        *,
        evaluators: Sequence[Evaluator] | None = None,
        meter_provider: MeterProvider | None = None,
        readers: Sequence[MetricReader] = (),
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.config, self.store, self.clock = config, store, clock
        self._senders = senders
        self.reader = Reader(config.fields)
        self.evaluators = (
            build_evaluators(config, store.cache)
            if evaluators is None
            else bind_all(evaluators, config.judge, store.cache)
        )
        self._pusher = (
            MetricPusher(senders["metrics"]) if "metrics" in senders and not meter_provider else None
        )
        meter_provider = meter_provider or own_meter_provider(
            [*readers, self._pusher.reader] if self._pusher else readers
        )
        metrics = Metrics(meter_provider.get_meter(names.SCOPE), config.limits.label_values)
        self.monitor = Monitor(metrics, store.health, clock)
        register_store_gauges(metrics, store, config, clock)

        publisher = Publisher(store.outbox, senders.keys() - {"metrics"}, explain=config.export.explanations)
        verdicts = Verdicts(config, store, publisher, self.monitor)
        self.admission = Admission(
            config, self.evaluators, store, publisher, verdicts, self.monitor, self.reader.capture_hint
        )
        self._judges = [each for each in self.evaluators if isinstance(each, Judge)]
        self.handler = JudgeHandler(
            self._judges,
            store,
            verdicts,
            self.admission.sampler.budget,
            self.monitor,
            clock,
            self.wake_exports,
        )
        self._stop_judging = threading.Event()
        self._judging: threading.Thread | None = None
        # Woken whenever there are new results, and emptied in this order by `flush_exports`.
        self.exports: list[Loop] = []
        self._exporters: list[OutboxExporter] = []
        self._outboxes: list[Outbox] = []
        self.export_from(store.outbox)
        self._max_pending_jobs = config.limits.pending_jobs
        self._last_upkeep = math.inf
        self._upkeeping = self.loop("upkeep", self._upkeep, 1)
        self._retention = Retention(store.db)
        self.retention = self.loop("retention", self._keep_within_limits, 30)
        self._push = self.loop("metric export", self._push_metrics, config.export.metrics_interval)

    def loop(self, name: str, step: Callable[[], object], interval: float) -> Loop:
        return Loop(name, step, interval, self.monitor.notice)

    def export_from(self, outbox: Outbox) -> None:
        self._outboxes.append(outbox)
        for signal, sender in self._senders.items():
            if signal != "metrics":
                exporter = OutboxExporter(signal, outbox, sender, self.monitor, self.clock)
                self._exporters.append(exporter)
                self.exports.append(self.loop(f"export of {signal}", exporter.deliver, 0.25))

    @property
    def export_is_failing(self) -> bool:
        return any(exporter.is_failing for exporter in self._exporters)

    def wake_exports(self) -> None:
        for loop in self.exports:
            loop.wake()

    def _upkeep(self) -> bool:
        now = self.clock()
        # True at the start as well, as the clock may have been set back while nothing ran.
        if now < self._last_upkeep:
            for outbox in self._outboxes:
                pull_back(outbox.db, now, self.config.export.hold)
        self._last_upkeep = now
        self.monitor.save()
        self.admission.queue_is_full = self.store.jobs.pending() >= self._max_pending_jobs
        return self.handler.expire(self.config.judge.max_age)

    def _keep_within_limits(self) -> bool:
        # Runs that wait for a judge cannot be removed, so they too must fit in `retention.max_mb`.
        fitting = self._retention.runs_that_fit(self.config.retention)
        self._max_pending_jobs = min(self.config.limits.pending_jobs, fitting * max(1, len(self._judges)))
        if dropped := self.store.outbox.trim(self.config.limits.outbox_mb * 2**20):
            self.monitor.count("export.dropped", dropped, signal="backlog")
            self.monitor.notice(
                "backlog", "limits.outbox_mb is reached: the oldest unsent telemetry is dropped"
            )
            return True
        removed = self._retention.apply(self.config.retention, self.clock())
        if removed.notice:
            self.monitor.notice("retention", removed.notice)
        return removed.more

    def _push_metrics(self) -> None:
        if self._pusher:
            self._pusher.push(self.monitor)

    def start(self) -> None:
        self.handler.report_missing_models()
        if self._judges:
            work = partial(
                self.store.jobs.work, self.handler, self.config.judge.concurrency, self._stop_judging
            )
            self._judging = start_thread("judges", lambda: asyncio.run(work()))
        for loop in self._loops():
            loop.start()

    def _loops(self) -> list[Loop]:
        return [*self.exports, self._push, self._upkeeping, self.retention]

    def flush_exports(self, deadline: float) -> bool:
        """Deadlines are on the monotonic clock."""
        # One that hangs must not keep the others from starting.
        self.wake_exports()
        caught_up = [loop.catch_up(deadline) for loop in (*self.exports, self._push)]
        return all(caught_up)

    def stop_judging(self, deadline: float) -> None:
        """Unfinished jobs go back to the queue."""
        self._stop_judging.set()
        self.store.jobs.wake()
        if self._judging:
            self._judging.join(max(0.0, min(1.0, deadline - time.monotonic())))

    def stop(self, deadline: float) -> None:
        self.stop_judging(deadline)
        self._upkeeping.wake()
        if self.export_is_failing:
            deadline = min(deadline, time.monotonic() + _LAST_TRY_SECONDS)
        for exporter in self._exporters:
            exporter.end_pause()
        self.flush_exports(deadline)
        self._upkeeping.catch_up(deadline)
        for loop in self._loops():
            loop.stop(deadline)
