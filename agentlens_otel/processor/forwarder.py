"""Passing the host's spans on, in process, with results on those that turn out to be the top of a run."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Container, Mapping, Sequence

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan

from agentlens_otel.background import Pause
from agentlens_otel.config import ExportSettings
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.emit.release import ready_to_leave
from agentlens_otel.emit.senders import Sender, SendError
from agentlens_otel.errors import StoreError
from agentlens_otel.processor.sdk_senders import SpanExporterSender, scored_copy
from agentlens_otel.store.forgotten import Forgotten
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.store import Store

_MAX_HELD = 5_000
_MAX_QUEUED = 20_000
_BATCH = 512


class Forwarder:
    """Exports the host's spans at once, but for the top of a run, which waits a while for its results."""

    def __init__(
        self,
        settings: ExportSettings,
        sender: Sender,
        store: Store,
        monitor: Monitor,
        clock: Callable[[], float],
        unchecked: Container[RunKey],
    ) -> None:
        """`unchecked` holds, at any moment, the complete runs whose checks are still to come."""
        self._unchecked = unchecked
        self._settings = settings
        self._sender = sender
        self._store = store
        self._monitor = monitor
        self._clock = clock
        self._queue: deque[ReadableSpan] = deque()
        self._lock = threading.Lock()
        self._held: dict[RunKey, tuple[ReadableSpan, Pause]] = {}
        self._assembled: set[RunKey] = set()
        self._giving_up = False

    def pass_on(self, span: ReadableSpan) -> None:
        if len(self._queue) < _MAX_QUEUED:
            self._queue.append(span)
        else:
            self._monitor.count("spans.shed")
            self._monitor.notice("forward", "spans are being dropped: the exporter is not keeping up")

    def hold(self, key: RunKey, span: ReadableSpan) -> None:
        with self._lock:
            if len(self._held) < _MAX_HELD and key not in self._held:
                self._held[key] = span, Pause(self._clock(), self._settings.hold)
                return
        self.pass_on(span)

    def mark_assembled(self, waiting_tops: Mapping[str, Collection[str | None]]) -> None:
        with self._lock:
            self._assembled.update(
                key for key in self._held if key[0] in waiting_tops and key[1] not in waiting_tops[key[0]]
            )

    def give_up(self) -> None:
        self._giving_up = True

    def step(self) -> bool:
        """Send one batch. True if there is more."""
        self._release()
        batch = [self._queue.popleft() for _ in range(min(_BATCH, len(self._queue)))]
        if batch:
            self._send(batch)
        return bool(self._queue)

    def _release(self) -> None:
        with self._lock:
            now = self._clock()
            overdue = {key: self._giving_up or not hold.holds(now) for key, (_, hold) in self._held.items()}
            candidates = {
                key: late
                for key, late in overdue.items()
                if late or (key in self._assembled and key not in self._unchecked)
            }
        leaving = ready_to_leave(candidates, self._store.results, explain=self._settings.explanations)
        # An overdue span does not wait for the store, which may be what kept it.
        erased = self._erased({key[0] for key in leaving if not candidates[key]})
        with self._lock:
            self._assembled.difference_update(leaving)
            for key, scores in leaving.items():
                span, _ = self._held.pop(key)
                if key[0] not in erased:
                    self._queue.append(scored_copy(span, scores))

    def _erased(self, trace_ids: Collection[str]) -> set[str]:
        """`forget` cannot reach into this process's memory, so it leaves word in the store."""
        try:
            return Forgotten(self._store.db).among(trace_ids)
        except StoreError:
            return set()

    def _send(self, batch: Sequence[ReadableSpan]) -> None:
        """The host's exporter has done its own retrying; a batch for our own endpoint waits in the outbox."""
        try:
            if isinstance(self._sender, SpanExporterSender):
                self._sender.export(batch)
                self._monitor.succeeded(("export", "traces"))
            else:
                self._send_encoded(encode_spans(batch).SerializeToString())
        except SendError as error:
            self._monitor.count("export.failures", signal="traces")
            self._monitor.failed(("export", "traces"))
            self._monitor.count("spans.shed", len(batch))
            self._monitor.notice("forward", f"forwarded spans were lost: {error}")

    def _send_encoded(self, request: bytes) -> None:
        try:
            self._store.outbox.put("traces", [("", request)], self._clock())
        except StoreError:
            self._sender.send(request)
