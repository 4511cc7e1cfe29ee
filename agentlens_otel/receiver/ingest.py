"""Taking an OTLP request, by either transport: commit it to the spool, then acknowledge."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import orjson
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs_service
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_service

from agentlens_otel.assembly.structure import may_be_top
from agentlens_otel.config import Config
from agentlens_otel.dialects import Reader
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.errors import InputError, StoreError
from agentlens_otel.otlp.decoded_size import most_decoded_bytes
from agentlens_otel.otlp.from_json import logs_from_json, parse_json, traces_from_json
from agentlens_otel.otlp.reading import parse_spans
from agentlens_otel.receiver.splitting import Origin, spans_request, split_logs, split_spans
from agentlens_otel.store.held import HeldSpans
from agentlens_otel.store.outbox import Outbox, Signal
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.spool import Arrival, Spool

_MB = 2**20
_CHECKPOINT_BYTES = 4 * _MB
# Real requests decode to at most about 7 times their size. Small ones cannot take much, whatever they hold.
_MAX_GROWTH = 12
_ALWAYS_DECODED_BYTES = _MB
# Exporters drop a batch at once if told to wait longer than their own timeout.
RETRY_SECONDS = 1


class OverloadedError(Exception):
    """Refuses a request for now: nothing of it was kept, and the sender should try again."""


class Ingest:
    """Commits each OTLP request to the spool before it is acknowledged, or refuses it at a limit."""

    def __init__(
        self,
        config: Config,
        spool: Spool,
        held: HeldSpans,
        outbox: Outbox,
        reader: Reader,
        monitor: Monitor,
        clock: Callable[[], float],
    ) -> None:
        self._config = config
        self._spool = spool
        self._held = held
        self._outbox = outbox
        self._reader = reader
        self._monitor = monitor
        self._clock = clock
        # Measured now and then, and counted upwards in between.
        self._open_traces = self._open_bytes = self._outbox_bytes = 0
        self._fresh_bytes = 0
        self._store_failed = False

    @property
    def max_request_bytes(self) -> int:
        return int(self._config.limits.request_mb * _MB)

    def accept(self, signal: Signal, body: bytes, *, is_json: bool = False) -> Message:
        """The OTLP response. Raises InputError for a request that cannot be read, or OverloadedError."""
        if reason := self._full():
            self.refused("overload")
            self._monitor.notice(
                "overload", f"requests are refused, for senders to retry: {reason} is reached"
            )
            raise OverloadedError(f"{reason} is reached")
        try:
            request, problems = _decode(signal, body, is_json)
        except InputError:
            self.refused("malformed")
            raise
        return (
            self._accept_spans(request, problems)
            if signal == "traces"
            else self._accept_logs(request, problems)
        )

    def refused(self, reason: str) -> None:
        self._monitor.count("requests.refused", reason=reason)

    def _full(self) -> str | None:
        limits = self._config.limits
        if self._open_traces >= limits.open_traces:
            return "limits.open_traces"
        if self._open_bytes >= limits.spool_mb * _MB:
            return "limits.spool_mb"
        return "limits.outbox_mb" if self._outbox_bytes >= limits.outbox_mb * _MB else None

    def make_room(self) -> None:
        """Measure the spool, and remove expired tombstones, and younger ones if space is short."""
        self._open_traces, self._open_bytes, closed_bytes = self._spool.usage()
        if self._config.export.forward:
            self._outbox_bytes = self._outbox.backlog(acknowledged=True)[1]
        excess = self._open_bytes + closed_bytes - self._config.limits.spool_mb * _MB
        now = self._clock()
        while freed := self._spool.expire(now if excess <= 0 else math.inf):
            excess -= freed

    def checkpoint(self) -> None:
        """Left to a commit, writing a heavy load through to disk would hold up every verdict meanwhile."""
        if self._fresh_bytes > _CHECKPOINT_BYTES:
            self._fresh_bytes = 0
            self._spool.db.checkpoint()

    def problem(self) -> str | None:
        """Why spans cannot be accepted now, if so."""
        try:
            if self._store_failed:
                self._spool.probe()
                self._store_failed = False
            self._spool.db.query("SELECT 1")
        except StoreError:
            return "the store cannot be written"
        return (reason := self._full()) and f"{reason} is reached"

    @contextmanager
    def _commit(self) -> Iterator[None]:
        try:
            with self._spool.db.transaction():
                yield
        except StoreError as error:
            self._store_failed = True
            self.refused("store")
            self._monitor.notice("store", f"requests are refused, for senders to retry: {error}")
            raise OverloadedError("the store cannot be written") from error
        self._store_failed = False

    def _accept_spans(self, request: Any, problems: list[str]) -> Message:
        split, now = split_spans(request), self._clock()
        arrivals: list[Arrival] = []
        forwarded: list[tuple[str, bytes]] = []
        held: list[tuple[RunKey, bytes]] = []
        with self._commit():
            # An exporter that timed out may have sent this batch to another replica as well.
            self._spool.db.lock(f"batch {min(split.traces, default='')}")
            known = self._spool.seen(list(split.traces))
            for trace_id, groups in split.traces.items():
                seen = known.get(trace_id, set())
                ids, bodies = list[str](), list[bytes]()
                for origin, spans in groups:
                    if not seen.isdisjoint(spans):
                        spans = {span_id: span for span_id, span in spans.items() if span_id not in seen}
                    if spans:
                        seen.update(spans)
                        ids += spans
                        bodies.append(spans_request(origin, list(spans.values())))
                        if self._config.export.forward:
                            self._route(trace_id, origin, list(spans.values()), bodies[-1], forwarded, held)
                if ids:
                    arrivals.append(Arrival(trace_id, ids, b"".join(bodies)))
            self._spool_them("traces", arrivals, list(known), now)
            if held:
                self._held.add(held, now + self._config.export.hold)
            self._outbox.put("traces", forwarded, now, acknowledged=True)
        self._open_traces += len(split.traces) - len(known)
        received = sum(len(arrival.span_ids) for arrival in arrivals)
        self._monitor.count("spans.received", received)
        self._monitor.count("spans.duplicate", split.total - split.rejected - received)

        response = trace_service.ExportTraceServiceResponse()
        if rejected := split.rejected + len(problems):
            message = (
                problems[0]
                if problems
                else "a span needs a trace id of 16 bytes and a span id of 8, not zero"
            )
            response.partial_success.rejected_spans = rejected
            response.partial_success.error_message = message
            self._report_rejected("spans", rejected, message)
        return response

    def _route(
        self,
        trace_id: str,
        origin: Origin,
        spans: Sequence[Any],
        body: bytes,
        forwarded: list[tuple[str, bytes]],
        held: list[tuple[RunKey, bytes]],
    ) -> None:
        at_once = []
        for span, view in zip(spans, parse_spans(body), strict=True):
            if may_be_top(view, self._reader):
                held.append(((trace_id, view.span_id), spans_request(origin, [span])))
            else:
                at_once.append(span)
        if at_once:
            forwarded.append((trace_id, spans_request(origin, at_once)))

    def _accept_logs(self, request: Any, problems: list[str]) -> Message:
        pieces, now = list(split_logs(request)), self._clock()
        bodies = defaultdict(list)
        for trace_id, _, body in pieces:
            if trace_id:
                bodies[trace_id].append(body)
        with self._commit():
            arrivals = [Arrival(trace_id, (), b"".join(some)) for trace_id, some in bodies.items()]
            self._spool_them("logs", arrivals, list(bodies), now)
            if self._config.export.forward:
                self._outbox.put(
                    "logs", [(trace_id, body) for trace_id, _, body in pieces], now, acknowledged=True
                )
        self._monitor.count("logs.received", sum(count for _, count, _ in pieces))

        response = logs_service.ExportLogsServiceResponse()
        if problems:
            response.partial_success.rejected_log_records = len(problems)
            response.partial_success.error_message = problems[0]
            self._report_rejected("logs", len(problems), problems[0])
        return response

    def _spool_them(
        self, signal: Signal, arrivals: Sequence[Arrival], growing: Sequence[str], now: float
    ) -> None:
        waits, limits = self._config.assembly, self._config.limits
        first_wait = min(waits.settle, waits.gap_timeout, waits.orphan_timeout)
        self._spool.add(
            signal, arrivals, now, due=now + first_wait, look_by=now + max(waits.gap_timeout, first_wait)
        )
        self._spool.hurry_oversized(growing, limits.trace_spans, int(limits.trace_mb * _MB), now)
        size = sum(len(arrival.body) for arrival in arrivals)
        self._open_bytes += size
        self._fresh_bytes += size
        if self._config.export.forward:
            self._outbox_bytes += size

    def _report_rejected(self, what: str, count: int, message: str) -> None:
        # Python's exporters never read a partial success, so it is said on this side too.
        self._monitor.count(f"{what}.rejected", count)
        self._monitor.notice(f"{what}.rejected", f"some {what} were rejected: {message}")


def _decode(signal: Signal, body: bytes, is_json: bool) -> tuple[Message, list[str]]:
    spans = signal == "traces"
    if len(body) > _ALWAYS_DECODED_BYTES:
        allowed = max(_MAX_GROWTH * len(body), 128 * _MB)
        if most_decoded_bytes(body, is_json=is_json) > allowed:
            raise InputError("the request holds too many small entries for its size; send smaller batches")
    try:
        if is_json:
            document = parse_json(body or b"{}")
            return traces_from_json(document) if spans else logs_from_json(document)
        request_type = (
            trace_service.ExportTraceServiceRequest if spans else logs_service.ExportLogsServiceRequest
        )
        return request_type.FromString(body), []
    except orjson.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error}") from None
    except DecodeError:
        raise InputError(f"not an OTLP protobuf request for {signal}") from None
