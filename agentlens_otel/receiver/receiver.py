"""Wires the spool and assembly in front of the pipeline. It knows nothing of sockets."""

import hashlib
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from opentelemetry.sdk.metrics.export import MetricReader

from agentlens_otel.config import Config
from agentlens_otel.emit.records import with_attributes
from agentlens_otel.emit.release import ready_to_leave
from agentlens_otel.emit.senders import Sender
from agentlens_otel.errors import InputError
from agentlens_otel.live.pipeline import Pipeline
from agentlens_otel.receiver.assembler import Assembler
from agentlens_otel.receiver.ingest import Ingest
from agentlens_otel.store.connect import connect, connect_despite_outage
from agentlens_otel.store.held import HeldSpans
from agentlens_otel.store.outbox import Outbox
from agentlens_otel.store.spool import Spool
from agentlens_otel.store.store import Store


def _spool_name(path: str | None) -> str:
    """Equal on replicas that share a spool, so that a dashboard can count each spool once."""
    if not path:
        return "store"
    return hashlib.sha256(f"{socket.gethostname()}:{Path(path).resolve()}".encode()).hexdigest()[:8]


class Receiver:
    """Spools what `ingest` is given, and assembles it into runs for the pipeline."""

    def __init__(
        self,
        config: Config,
        senders: Mapping[str, Sender],
        *,
        readers: Sequence[MetricReader] = (),
        clock: Callable[[], float] = time.time,
    ) -> None:
        if config.export.forward and "traces" not in senders:
            raise InputError("export.forward needs export.endpoint, or the spans would go nowhere")
        self.store = Store(connect_despite_outage(config.store), clock)
        self.pipeline = pipeline = Pipeline(config, self.store, senders, readers=readers, clock=clock)
        self._clock = clock
        self.spool = Spool(connect(config.spool) if config.spool else self.store.db)
        self._outbox = Outbox(self.spool.db)
        self._held = HeldSpans(self.spool.db)
        self.ingest = Ingest(
            config, self.spool, self._held, self._outbox, pipeline.reader, pipeline.monitor, clock
        )
        self.assembler = Assembler(config, self.spool, self._held, pipeline, clock)
        if config.spool:
            pipeline.exports.send_from(self._outbox)
        self._assembly = pipeline.loop("assembly", self._assemble, 0.1)
        self._complaints = pipeline.complaints(self.assembler.handled_runs)
        self._loops = [
            self._assembly,
            self._complaints,
            pipeline.loop("spool upkeep", self.ingest.make_room, 2),
            pipeline.loop("checkpoint", self.ingest.checkpoint, 0.1),
        ]
        if config.export.forward:
            pipeline.exports.forward_with(self._release_held)
        else:
            # An earlier start may have left spans held.
            self._loops.append(pipeline.loop("forwarding", self._release_held, 5))
        labels = {"spool": _spool_name(config.spool)}
        pipeline.monitor.metrics.gauge(
            "agentlens.traces.open",
            "Traces waiting to be complete",
            lambda: [(labels, self.spool.open_traces())],
        )

    def _assemble(self) -> bool:
        found = self.assembler.step()
        if found:
            self.pipeline.exports.wake()
        return found

    def _release_held(self) -> None:
        now, explain = self._clock(), self.pipeline.config.export.explanations
        if leaving := ready_to_leave(self._held.candidates(now), self.store.results, explain=explain):
            with self.spool.db.transaction():
                for key, attributes in sorted(leaving.items()):
                    if body := self._held.remove(key):
                        scored = with_attributes(body, attributes) if attributes else body
                        self._outbox.put("traces", [(key[0], scored)], now, acknowledged=True)
            self.pipeline.exports.wake()

    def start(self) -> None:
        self.pipeline.start()
        for loop in self._loops:
            loop.start()

    def catch_up(self, deadline: float) -> bool:
        """Wait until all that is due now is assembled. The deadline is on the monotonic clock."""
        return (
            self._assembly.catch_up(deadline)
            and self._complaints.catch_up(deadline)
            and self.pipeline.close_idle_conversations(deadline)
        )

    def stop(self, deadline: float) -> None:
        """Open traces and unfinished jobs stay in the store for the next start. Held spans leave now."""
        for loop in self._loops:
            loop.stop(deadline)
        self.pipeline.stop_judging(deadline)
        self.assembler.give_up_held()
        self.pipeline.stop(deadline)
