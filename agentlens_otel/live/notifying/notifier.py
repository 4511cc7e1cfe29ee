"""The loops that look for events and deliver messages, apart from all other work."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from agentlens_otel.background import Loop
from agentlens_otel.emit.exporter import OutboxExporter
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.emit.notifications import AppriseSender
from agentlens_otel.live.notifying.teller import Teller
from agentlens_otel.live.policy import Policy
from agentlens_otel.store.store import Store

_LOOK_EVERY_SECONDS = 2
_LAST_TRY_SECONDS = 1


class _Running(NamedTuple):
    teller: Teller
    exporter: OutboxExporter
    loop: Loop


class Notifier:
    """Runs one loop for each destination, so that a dead one holds up nothing else."""

    def __init__(
        self, store: Store, policy: Callable[[], Policy], monitor: Monitor, clock: Callable[[], float]
    ) -> None:
        self._store = store
        self._policy = policy
        self._monitor = monitor
        self._clock = clock
        self._running: dict[str, _Running] = {}
        # Where this process serves the pages, for links if `ui.public_url` is not set.
        self.own_pages_url: str | None = None

    def send_to(self, senders: Mapping[str, AppriseSender]) -> None:
        """From now on to these, and no others."""
        before, running = self._running, {}
        for name, sender in senders.items():
            running[name] = before[name] if name in before else self._start(sender)
            running[name].teller.sender = sender
        self._running = running
        for name in before.keys() - running.keys():
            before[name].loop.stop(0)
            self._monitor.clear(f"export.{name}")

    def _start(self, sender: AppriseSender) -> _Running:
        teller = Teller(sender, self._store, self._monitor, self._clock)
        exporter = OutboxExporter(sender.name, teller.outbox, sender, self._monitor, self._clock)

        def step() -> bool:
            policy = self._policy()
            teller.tell(policy, policy.config.ui.public_url or self.own_pages_url)
            return exporter.deliver()

        loop = Loop(f"export of {sender.name}", step, _LOOK_EVERY_SECONDS, self._monitor.notice)
        loop.start()
        return _Running(teller, exporter, loop)

    def catch_up(self, deadline: float) -> bool:
        """Wait until each destination has been tried with all that there is to tell. Monotonic deadline."""
        return all([each.loop.catch_up(deadline) for each in self._running.values()])  # noqa: C419

    def stop(self, deadline: float) -> None:
        """What is not delivered in a moment is left to the next process."""
        deadline = min(deadline, time.monotonic() + _LAST_TRY_SECONDS)
        working = [each.loop for each in self._running.values() if not each.exporter.is_failing]
        for loop in working:
            loop.wake()
        for loop in working:
            loop.catch_up(deadline)
        for each in self._running.values():
            each.loop.stop(deadline if each.loop in working else 0)
