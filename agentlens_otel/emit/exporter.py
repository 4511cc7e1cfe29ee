"""Emptying an outbox into a sender, at least once, backing off while the backend is down."""

from collections.abc import Callable

from agentlens_otel.background import Pause
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.emit.senders import Sender, SendError
from agentlens_otel.store.outbox import LEASE_SECONDS, Outbox

_MAX_BACKOFF_SECONDS = 10
_MAX_RETRY_AFTER_SECONDS = 300


class OutboxExporter:
    """Sends what waits in an outbox, at least once, and backs off while the backend is down."""

    def __init__(
        self, destination: str, outbox: Outbox, sender: Sender, monitor: Monitor, clock: Callable[[], float]
    ) -> None:
        self._destination = destination
        self._outbox = outbox
        self._sender = sender
        self._monitor = monitor
        self._clock = clock
        self._lease = max(LEASE_SECONDS, sender.timeout + 2)
        self._backoff = 0.0
        self._pause = Pause()

    @property
    def is_failing(self) -> bool:
        return self._backoff > 0

    def end_pause(self) -> None:
        self._pause = Pause()

    def deliver(self) -> bool:
        """Send one batch. True if there may be more."""
        if self._pause.holds(self._clock()):
            return False
        batch = self._outbox.take(self._destination, self._clock(), self._sender.batch, self._lease)
        if not batch:
            self._backoff = 0.0
            return False
        try:
            self._send(batch, list(batch))
        except SendError as error:
            self._backoff = min(_MAX_BACKOFF_SECONDS, self._backoff * 2 or 0.5)
            self._pause = Pause(
                self._clock(), min(error.retry_after or self._backoff, _MAX_RETRY_AFTER_SECONDS)
            )
            self._outbox.put_off(list(batch), 0 if self._sender.keeps_order else self._clock())
            report_failure(self._monitor, self._destination, error, "is kept for another try")
            return False
        self._backoff = 0.0
        return True

    def _send(self, batch: dict[int, bytes], leased: list[int]) -> None:
        """A batch that is refused for good is halved, so that one bad request costs only itself."""
        try:
            report_rejected(self._monitor, self._destination, self._sender.send(b"".join(batch.values())))
        except SendError as error:
            if not error.permanent:
                raise
            if len(batch) > 1 and not error.unsupported:
                items = list(batch.items())
                for half in (items[: len(items) // 2], items[len(items) // 2 :]):
                    # A lease covers one attempt. If it ran out, another process would send the rest too.
                    self._outbox.put_off(leased, self._clock() + self._lease)
                    self._send(dict(half), leased)
                return
            self._monitor.count("export.dropped", len(batch), signal=self._destination)
            report_failure(self._monitor, self._destination, error, "is dropped")
        self._outbox.remove(list(batch))


def report_failure(monitor: Monitor, destination: str, error: SendError, fate: str) -> None:
    monitor.count("export.failures", signal=destination)
    monitor.failed(("export", destination))
    message = f"export of {destination} failed, and what was sent {fate}: {error}"
    monitor.notice(f"export.{destination}", message, once=error.once)


def report_rejected(monitor: Monitor, destination: str, items: int | None) -> None:
    """Call it for every request that was taken."""
    monitor.succeeded(("export", destination))
    if items:
        monitor.count("export.rejected", items, signal=destination)
        monitor.notice(
            f"export.{destination}.rejected",
            f"the backend took only part of an export of {destination}, and left out {items:,} item(s); "
            "its own log should say why",
        )
