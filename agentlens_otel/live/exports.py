"""The loops that carry what is in the outboxes, and our metrics, to the user's backend."""

import time
from collections.abc import Callable, Mapping

from agentlens_otel.background import Loop
from agentlens_otel.emit.exporter import OutboxExporter
from agentlens_otel.emit.meters import MetricPusher
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.emit.senders import Sender
from agentlens_otel.store.outbox import Outbox

# At shutdown, how long a backend that is known to be failing gets to answer.
_LAST_TRY_SECONDS = 1


class Exports:
    """Runs a loop for each outbox and destination. Deadlines are on the monotonic clock."""

    def __init__(
        self,
        senders: Mapping[str, Sender],
        pusher: MetricPusher | None,
        metrics_interval: float,
        monitor: Monitor,
        clock: Callable[[], float],
    ) -> None:
        self._senders = senders
        self._monitor = monitor
        self._clock = clock
        for destination in senders:
            # `increase()` misses the first step of a series that did not start at zero.
            monitor.metrics.add("export.rejected", 0, {"signal": destination})
        self.outboxes: list[Outbox] = []
        self._exporters: list[OutboxExporter] = []
        # Woken whenever there are new results, and emptied in this order by `flush`.
        self._loops: list[Loop] = []
        self._push = Loop(
            "metric export",
            lambda: pusher.push(monitor) if pusher else None,
            metrics_interval,
            monitor.notice,
        )

    def send_from(self, outbox: Outbox) -> None:
        self.outboxes.append(outbox)
        for destination, sender in self._senders.items():
            if destination != "metrics":
                exporter = OutboxExporter(destination, outbox, sender, self._monitor, self._clock)
                self._exporters.append(exporter)
                self._loops.append(
                    Loop(f"export of {destination}", exporter.deliver, 0.25, self._monitor.notice)
                )

    def forward_with(self, step: Callable[[], object]) -> None:
        """It may fill an outbox, so it goes first."""
        self._loops.insert(0, Loop("forwarding", step, 0.25, self._monitor.notice))

    @property
    def is_failing(self) -> bool:
        return any(exporter.is_failing for exporter in self._exporters)

    def wake(self) -> None:
        for loop in self._loops:
            loop.wake()

    def start(self) -> None:
        for loop in (*self._loops, self._push):
            loop.start()

    def flush(self, deadline: float) -> bool:
        # One that hangs must not keep the others from starting.
        self.wake()
        caught_up = [loop.catch_up(deadline) for loop in (*self._loops, self._push)]
        return all(caught_up)

    def last_deadline(self, deadline: float) -> float:
        return min(deadline, time.monotonic() + _LAST_TRY_SECONDS) if self.is_failing else deadline

    def stop(self, deadline: float) -> None:
        for exporter in self._exporters:
            exporter.end_pause()
        self.flush(deadline)
        for loop in (*self._loops, self._push):
            loop.stop(deadline)
        for sender in self._senders.values():
            sender.close()
