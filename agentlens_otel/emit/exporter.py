"""Emptying an outbox into a sender, at least once, backing off while the backend is down."""

from collections.abc import Callable

from agentlens_otel.background import Pause
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.emit.senders import Sender, SendError
from agentlens_otel.store.outbox import Outbox, Signal

_MAX_BACKOFF_SECONDS = 10
_MAX_RETRY_AFTER_SECONDS = 300


class OutboxExporter:
    """Sends what waits in an outbox, at least once, and backs off while the backend is down."""

    def __init__(
        self, signal: Signal, outbox: Outbox, sender: Sender, monitor: Monitor, clock: Callable[[], float]
    ) -> None:
        self._signal = signal
        self._outbox = outbox
        self._sender = sender
        self._monitor = monitor
        self._clock = clock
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
        batch = self._outbox.take(self._signal, self._clock())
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
            self._outbox.give_back(list(batch), self._clock())
            self._report(error, "it stays in the store and is tried again")
            return False
        self._backoff = 0.0
        return True

    def _send(self, batch: dict[int, bytes], leased: list[int]) -> None:
        """A batch that is refused for good is halved, so that one bad request costs only itself."""
        try:
            # Serialised protobuf messages, joined, are one message with all their entries.
            self._sender.send(b"".join(batch.values()))
        except SendError as error:
            if not error.permanent:
                raise
            if len(batch) > 1 and not error.unsupported:
                items = list(batch.items())
                for half in (items[: len(items) // 2], items[len(items) // 2 :]):
                    # A lease covers one attempt. If it ran out, another process would send the rest too.
                    self._outbox.renew(leased, self._clock())
                    self._send(dict(half), leased)
                return
            self._monitor.count("export.dropped", len(batch), signal=self._signal)
            self._report(error, "what it refuses is dropped")
        self._outbox.remove(list(batch))

    def _report(self, error: SendError, consequence: str) -> None:
        self._monitor.count("export.failures", signal=self._signal)
        self._monitor.notice(
            f"export.{self._signal}", f"export of {self._signal} failed: {error}; {consequence}"
        )
