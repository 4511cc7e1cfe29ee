"""Wires the stages that follow assembly, for the receiver, the span processor and the worker alike."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader

from agentlens_otel.background import Loop, describe, own_call
from agentlens_otel.config import Config
from agentlens_otel.dialects import Reader
from agentlens_otel.emit import names
from agentlens_otel.emit.meters import MetricPusher, own_meter_provider
from agentlens_otel.emit.metrics import Metrics
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.emit.notifications import build_destinations
from agentlens_otel.emit.publisher import Publisher
from agentlens_otel.emit.senders import Sender
from agentlens_otel.errors import StoreError
from agentlens_otel.evaluators.background import in_thread
from agentlens_otel.evaluators.base import Evaluator, Judge
from agentlens_otel.evaluators.llm.litellm_client import preload_litellm
from agentlens_otel.live.account import LiveAccount
from agentlens_otel.live.admission import Admission
from agentlens_otel.live.alarm_feed import AlarmFeed
from agentlens_otel.live.conversations import ConversationTracker
from agentlens_otel.live.deciding import Decided, decide
from agentlens_otel.live.exports import Exports
from agentlens_otel.live.feedback import Complaints
from agentlens_otel.live.gauges import register_store_gauges
from agentlens_otel.live.grouping import group_failures
from agentlens_otel.live.handler import JobRunner
from agentlens_otel.live.handover import Handover
from agentlens_otel.live.notifying.notifier import Notifier
from agentlens_otel.live.policy import build_policy
from agentlens_otel.live.recorder import AfterCommit, Recorder, committing
from agentlens_otel.live.reload import Reloader
from agentlens_otel.live.scheduling import Scheduler
from agentlens_otel.live.sorting import ProblemSorter
from agentlens_otel.live.upkeep import Upkeep
from agentlens_otel.model import Run
from agentlens_otel.store.feedback import Feedbacks
from agentlens_otel.store.jobs import JOB_KINDS, JobKind
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.store import Store

_COMMAND_STOP_SECONDS = 30


class Pipeline:
    """Takes complete runs through checks, sampling, judges, the store and export.

    Its callers use its methods, and `reader`, `monitor`, `exports` and `notifier`. Metrics go to
    `meter_provider` if one is given, else to `readers` and the sender for metrics. Deadlines are monotonic.
    """

    def __init__(
        self,
        config: Config,
        store: Store,
        senders: Mapping[str, Sender],
        *,
        evaluators: Sequence[Evaluator] | None = None,
        kinds: Sequence[JobKind] = JOB_KINDS,
        meter_provider: MeterProvider | None = None,
        readers: Sequence[MetricReader] = (),
        clock: Callable[[], float] = time.time,
        is_import: bool = False,
    ) -> None:
        self._store, self._clock, self._kinds = store, clock, kinds
        self._policy = build_policy(config, store, evaluators, is_import=is_import)
        self.reader = Reader(config.fields)
        pusher = MetricPusher(senders["metrics"]) if "metrics" in senders and not meter_provider else None
        meter_provider = meter_provider or own_meter_provider(
            [*readers, pusher.reader] if pusher else readers
        )
        metrics = Metrics(meter_provider.get_meter(names.SCOPE), config.limits.label_values)
        self.monitor = monitor = Monitor(metrics, store.health, clock)
        register_store_gauges(metrics, store, lambda: self.config, clock)
        self.exports = Exports(senders, pusher, config.export.metrics_interval, monitor, clock)
        self.exports.send_from(store.outbox)
        publisher = Publisher(store.outbox, senders.keys() - {"metrics"}, explain=config.export.explanations)
        self.notifier = Notifier(store, lambda: self._policy, monitor, clock)
        self._alarms = AlarmFeed(store, publisher, monitor, clock)
        self._recorder = recorder = Recorder(store, publisher, monitor, self._alarms)
        self._upkeep = upkeep = Upkeep(store, self.exports.outboxes, monitor, clock)
        scheduler = Scheduler(store, recorder, monitor, upkeep.job_limit)
        self._conversations = ConversationTracker(store, scheduler, recorder, monitor)
        self._admission = Admission(
            store, recorder, monitor, self.reader.capture_hint, scheduler, self._conversations
        )
        self._sorter = ProblemSorter(store, monitor, clock)
        self._jobs = JobRunner(
            lambda: self._policy, kinds, store, recorder, self._sorter, monitor, clock, self.exports.wake
        )
        self._handover = Handover(store, recorder, clock, owns_names=not store.route)
        self._stop_judging = threading.Event()
        self._judging: Future[None] | None = None
        self._upkeeping = self.loop("upkeep", self._each_second, 1)
        self._retention = self.loop("retention", self._keep_within_limits, 30)
        self._closing = self.loop(
            "conversations", lambda: self._conversations.close_idle(self._policy, clock()), 1
        )
        self._loops = [
            self._closing,
            self._upkeeping,
            self._retention,
            self.loop("model check", self._check_models, 6 * 3600),
        ]

    @property
    def config(self) -> Config:
        """As of the latest reload."""
        return self._policy.config

    @property
    def evaluators(self) -> Sequence[Evaluator]:
        return self._policy.evaluators.all

    def loop(self, name: str, step: Callable[[], object], interval: float) -> Loop:
        return Loop(name, step, interval, self.monitor.notice)

    def decide(
        self, runs: Sequence[Run], while_waiting: Callable[[], object] = lambda: None
    ) -> list[Decided]:
        """Check runs, outside any transaction. One that trips our own code is shed, and costs only itself."""
        policy = self._policy
        account_of = partial(LiveAccount, self._store, self.monitor, self._clock, policy.budget)
        try:
            return decide(policy, runs, account_of, while_waiting)
        except StoreError:
            raise
        except Exception as error:
            if len(runs) > 1:
                return [one for run in runs for one in self.decide([run], while_waiting)]
            self.monitor.notice(
                "admission", f"a run of trace {runs[0].trace_id} was left out: {describe(error)}"
            )
            self.count_shed("")
            return []

    def committing(self) -> AbstractContextManager[AfterCommit]:
        """Open it around `commit`, and around any transaction that holds that."""
        return committing()

    def commit(self, decided: Sequence[Decided], now: float, after: AfterCommit) -> list[RunKey]:
        """Gives the runs that were stored."""
        return self._admission.commit(decided, now, after)

    def count_shed(self, service: str) -> None:
        self._recorder.count_runs(service, "shed")

    def complaints(self, handled_runs: Callable[[str], Sequence[Run]]) -> Loop:
        """A loop that has runs judged after a thumbs-down. `handled_runs` gives a trace's recent ones."""

        def keep(run: Run, now: float) -> None:
            for one in self.decide([run]):
                self._admission.keep_outside_rates(one, now)

        def keep_conversation(trace_id: str, now: float) -> bool:
            return self._conversations.complain(self._policy, trace_id, now)

        complaints = Complaints(Feedbacks(self._store.db), handled_runs, keep, keep_conversation, self._clock)
        return self.loop("feedback", complaints.step, 1)

    @property
    def is_stuck(self) -> bool:
        """Whether no job can finish until the user acts."""
        return self._jobs.is_stuck

    @property
    def is_unreachable(self) -> bool:
        return self._jobs.is_unreachable

    @property
    def last_judge_failure(self) -> str | None:
        return self._jobs.last_failure

    def has_given_up_on(self, judge: Judge) -> bool:
        return self._jobs.has_given_up_on(judge)

    def has_problems_to_sort(self) -> bool:
        return self._sorter.has_work(self._policy)

    def wait_for_result(self, seconds: float) -> None:
        self._jobs.wait_for_result(seconds)

    def reconfigure(self, config: Config) -> None:
        """Raises InputError, and then nothing has changed. Work under way ends as it began."""
        destinations = build_destinations(config.notify, self._clock)
        self._policy = build_policy(config, self._store)
        self.notifier.send_to(destinations)
        self._jobs.forget_failures()
        self._check_models()
        self._start_judging()
        self._upkeeping.wake()

    def follow(self, path: Path, store: str | None = None) -> Callable[[], None]:
        """Take up the changes in this file from now on. Gives a function that has it read at once."""
        reloader = Reloader(path, self.config, self.reconfigure, self.monitor, store)
        loop = self.loop("reload", reloader.step, 1)
        self._loops.append(loop)
        loop.start()

        def read_now() -> None:
            reloader.ask()
            loop.wake()

        return read_now

    def catch_up(self, deadline: float) -> bool:
        """Wait for a round of upkeep: handing jobs over, ending old ones, and retention."""
        return self._upkeeping.catch_up(deadline) and self._retention.catch_up(deadline)

    def close_idle_conversations(self, deadline: float) -> bool:
        return self._closing.catch_up(deadline)

    def flush_conversations(self) -> list[RunKey]:
        """Judge this process's conversations as they stand. Gives the last runs of those that are kept."""
        return self._conversations.flush(self._policy, self._clock())

    def close_imported(self, threads: Sequence[str]) -> list[RunKey]:
        """Judge these conversations of an import. Gives the last runs of those that are kept."""
        return self._conversations.close_imported(self._policy, threads, self._clock())

    def sort_failures(self) -> bool:
        """For a command: put the stored failures under problems. True while a model has more to sort."""
        while group_failures(self._store, self._clock()):
            pass
        # What sorting may spend is a share of what the judges have.
        self.monitor.save()
        self._sorter.queue(self._policy)
        return self._sorter.is_busy(self._policy)

    def _keep_within_limits(self) -> bool:
        self._conversations.keep_within_limits(self._policy, self._clock())
        return self._upkeep.keep_within_limits(self._policy)

    def _check_models(self) -> None:
        self._upkeep.check_models(self._policy)
        self._upkeep.check_floors(self._policy)
        # `rejudge` makes none of the new calls, and leaves the news for the process that does.
        if "live" in self._kinds:
            self._upkeep.tell_of_upgrade(self._policy)

    def _each_second(self) -> bool:
        self._alarms.flush(self._policy)
        self._upkeep.each_second(self._policy)
        if (
            self._handover.step(self._policy)
            or self._jobs.expire()
            or self._jobs.explanations.end_unwanted(self._policy)
            or group_failures(self._store, self._clock())
        ):
            return True
        self._sorter.queue(self._policy)
        return False

    def start(self) -> None:
        """Raises InputError. Only a started pipeline raises alarms and notifies."""
        self.notifier.send_to(build_destinations(self.config.notify, self._clock))
        self._alarms.is_live = True
        self._start_judging()
        self.exports.start()
        for loop in self._loops:
            loop.start()

    @contextmanager
    def judging(self) -> Iterator[None]:
        """For a command: do jobs and export their results, and leave the store's upkeep to others."""
        self._start_judging()
        self.exports.start()
        try:
            yield
        finally:
            deadline = time.monotonic() + _COMMAND_STOP_SECONDS
            self.stop_judging(deadline)
            self.exports.stop(self.exports.last_deadline(deadline))

    def _start_judging(self) -> None:
        if self.config.judge.preload:
            preload_litellm()
        if (self._policy.evaluators.judges or self._sorter.lanes(self._policy)) and not self._judging:
            work = partial(
                self._store.jobs.work, self._jobs, self.config.judge.concurrency, self._stop_judging
            )
            # Not on the judges' own loop: a job waits for the store, and may run the user's code.
            with own_call():
                self._judging = in_thread(lambda: asyncio.run(work()))
            self._judging.add_done_callback(Future.result)

    def stop_judging(self, deadline: float) -> None:
        """Unfinished jobs go back to the queue."""
        self._stop_judging.set()
        self._store.jobs.wake()
        if self._judging:
            wait([self._judging], max(0.0, min(1.0, deadline - time.monotonic())))

    def stop(self, deadline: float) -> None:
        self.stop_judging(deadline)
        self._upkeeping.wake()
        deadline = self.exports.last_deadline(deadline)
        self.exports.stop(deadline)
        self._upkeeping.catch_up(deadline)
        self.notifier.stop(deadline)
        for loop in self._loops:
            loop.stop(deadline)
        with suppress(StoreError):
            self._handover.leave()
