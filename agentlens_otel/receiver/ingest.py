"""Taking an OTLP request, by either transport: commit it to the spool, then acknowledge."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs_service
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_service

from agentlens_otel.assembly.sections import SectionCutter
from agentlens_otel.assembly.spooled import TOMBSTONE_SECONDS
from agentlens_otel.assembly.structure import may_be_top
from agentlens_otel.config import Config
from agentlens_otel.dialects import Reader
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.errors import InputError, StoreError
from agentlens_otel.otlp.reading import attribute_names, parse_spans
from agentlens_otel.receiver.arrivals import arrival_of, unseen, without_repeats
from agentlens_otel.receiver.cutters import Cutters
from agentlens_otel.receiver.decoding import decode_request
from agentlens_otel.receiver.splitting import Group, SplitSpans, spans_request, split_logs, split_spans
from agentlens_otel.store.held import HeldSpans
from agentlens_otel.store.outbox import Outbox, Signal
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.spool import Arrival, Known, Spool

_MB = 2**20
_CHECKPOINT_BYTES = 4 * _MB
# Writing a smaller trace whole costs less than finding what it repeats.
_LARGE_TRACE_BYTES = _MB
# Exporters drop a batch at once if told to wait longer than their own timeout.
RETRY_SECONDS = 1
_OUTBOX = "limits.outbox_mb"


class OverloadedError(Exception):
    """Refuses a request for now: the sender should try again, and what was kept of it then counts once."""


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
        self._cutters = Cutters(spool.sections, reader.id_keys)
        # Measured now and then, and counted upwards in between.
        self._open_traces = self._open_bytes = self._outbox_bytes = 0
        self._fresh_bytes = 0
        self._store_failed = False

    @property
    def max_request_bytes(self) -> int:
        return int(self._config.limits.request_mb * _MB)

    def accept(self, signal: Signal, body: bytes, *, is_json: bool = False) -> Message:
        """The OTLP response. Raises InputError for a request that cannot be read, or OverloadedError."""
        if self._full() == _OUTBOX:
            raise self._overloaded(_OUTBOX)
        try:
            request, problems = decode_request(signal, body, is_json)
        except InputError:
            self.refused("malformed")
            raise
        if signal == "logs":
            return self._accept_logs(request, problems)
        split = split_spans(request, request.SerializeToString() if is_json else body)
        # It takes as much memory as the body, or more.
        del request
        return self._accept_spans(split, problems)

    def refused(self, reason: str) -> None:
        self._monitor.count("requests.refused", reason=reason)

    def _overloaded(self, reason: str) -> OverloadedError:
        self.refused("overload")
        self._monitor.notice("overload", f"requests are refused, for senders to retry: {reason} is reached")
        return OverloadedError(f"{reason} is reached")

    def _full(self) -> str | None:
        limits = self._config.limits
        if self._outbox_bytes >= limits.outbox_mb * _MB:
            return _OUTBOX
        if self._open_traces >= limits.open_traces:
            return "limits.open_traces"
        return "limits.spool_mb" if self._open_bytes >= limits.spool_mb * _MB else None

    def _has_reserve(self) -> bool:
        """Whether a full spool still takes more of the traces in it. Only their ends can empty it."""
        limits = self._config.limits
        return self._open_bytes < (limits.spool_mb + max(limits.spool_mb / 4, limits.request_mb)) * _MB

    def make_room(self) -> None:
        """Measure the spool, and remove expired tombstones. If space is short, empty younger ones."""
        self._open_traces, self._open_bytes, closed_bytes = self._spool.usage()
        if self._config.export.forward:
            self._outbox_bytes = self._outbox.backlog(acknowledged=True)[1]
        excess = self._open_bytes + closed_bytes - self._config.limits.spool_mb * _MB
        now = self._clock()
        while freed := self._spool.expire(now) or (self._spool.empty_oldest() if excess > 0 else 0):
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

    def _accept_spans(self, split: SplitSpans, problems: list[str]) -> Message:
        now, full = self._clock(), self._full()
        arrivals: list[Arrival] = []
        forwarded: list[tuple[str, bytes]] = []
        held: list[tuple[RunKey, bytes]] = []
        cutters: dict[str, SectionCutter] = {}
        is_refused = False
        with self._commit():
            # An exporter that timed out may have sent this batch to another replica as well.
            self._spool.db.lock(f"batch {min(split.traces, default='')}")
            known = self._spool.known(list(split.traces))
            for trace_id, groups in split.traces.items():
                before = known.get(trace_id)
                if not (groups := unseen(groups, before)):
                    continue
                arrival = arrival_of(trace_id, groups)
                if self._is_plain(arrival, before, split):
                    arrival = arrival._replace(is_plain=True)
                elif full and not (before and (self._has_reserve() or self._may_end_a_run(arrival))):
                    is_refused = True
                    continue
                elif self._is_large(arrival, before):
                    cutters[trace_id] = self._cutters.take(trace_id)
                    arrival = without_repeats(trace_id, groups, cutters[trace_id])
                arrivals.append(arrival)
                for group in groups if self._config.export.forward else ():
                    self._route(trace_id, group, forwarded, held)
            self._spool_them("traces", arrivals, list(known), now)
            if held:
                self._held.add(held, now + self._config.export.hold)
            self._outbox.put("traces", forwarded, now, acknowledged=True)
        for trace_id, cutter in cutters.items():
            self._cutters.put_back(trace_id, cutter)
        self._outbox_bytes += sum(len(body) for _, body in (*forwarded, *held))
        self._open_traces += sum(not (each.is_plain or each.trace_id in known) for each in arrivals)
        received = sum(len(arrival.span_ids) for arrival in arrivals)
        self._monitor.count("spans.received", received)
        self._monitor.count("traces.ignored", sum(arrival.is_plain for arrival in arrivals))
        if full and is_refused:
            raise self._overloaded(full)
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

    def _is_plain(self, arrival: Arrival, before: Known | None, split: SplitSpans) -> bool:
        """A forwarded root is held until its trace has been examined."""
        if before or arrival.trace_id not in split.rooted or self._config.export.forward:
            return False
        return not self._reader.may_be_genai(attribute_names(arrival.body))

    def _is_large(self, arrival: Arrival, before: Known | None) -> bool:
        limits = self._config.limits
        size = len(arrival.body) + (before.stored_bytes if before else 0)
        return size > min(_LARGE_TRACE_BYTES, min(limits.trace_mb, limits.spool_mb) * _MB / 16)

    def _may_end_a_run(self, arrival: Arrival) -> bool:
        return any(may_be_top(span, self._reader) for span in parse_spans(arrival.body))

    def _route(
        self,
        trace_id: str,
        group: Group,
        forwarded: list[tuple[str, bytes]],
        held: list[tuple[RunKey, bytes]],
    ) -> None:
        (origin, spans), at_once = group, []
        for span, view in zip(
            spans.values(), parse_spans(spans_request(origin, spans.values())), strict=True
        ):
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
        if (full := self._full()) and not (self._has_reserve() and self._are_known(list(bodies))):
            # Log records have no id, so a request of which some was kept would be forwarded twice.
            raise self._overloaded(full)
        with self._commit():
            arrivals = [Arrival(trace_id, (), b"".join(some)) for trace_id, some in bodies.items()]
            self._spool_them("logs", arrivals, list(bodies), now)
            if self._config.export.forward:
                self._outbox.put(
                    "logs", [(trace_id, body) for trace_id, _, body in pieces], now, acknowledged=True
                )
                self._outbox_bytes += sum(len(body) for _, _, body in pieces)
        self._monitor.count("logs.received", sum(count for _, count, _ in pieces))

        response = logs_service.ExportLogsServiceResponse()
        if problems:
            response.partial_success.rejected_log_records = len(problems)
            response.partial_success.error_message = problems[0]
            self._report_rejected("logs", len(problems), problems[0])
        return response

    def _are_known(self, trace_ids: Sequence[str]) -> bool:
        with self._commit():
            return len(self._spool.known(trace_ids)) == len(trace_ids)

    def _spool_them(
        self, signal: Signal, arrivals: Sequence[Arrival], growing: Sequence[str], now: float
    ) -> None:
        waits, limits = self._config.assembly, self._config.limits
        first_wait = min(waits.settle, waits.gap_timeout, waits.orphan_timeout)
        self._spool.add(
            signal,
            arrivals,
            now,
            due=now + first_wait,
            look_by=now + max(waits.gap_timeout, first_wait),
            keep_plain_until=now + max(TOMBSTONE_SECONDS, waits.orphan_timeout),
        )
        self._spool.hurry_oversized(growing, limits.trace_spans, int(limits.trace_mb * _MB), now)
        self._open_bytes += sum(arrival.size for arrival in arrivals if not arrival.is_plain)
        self._fresh_bytes += sum(len(arrival.body) for arrival in arrivals)

    def _report_rejected(self, what: str, count: int, message: str) -> None:
        # Python's exporters never read a partial success, so it is said on this side too.
        self._monitor.count(f"{what}.rejected", count)
        self._monitor.notice(f"{what}.rejected", f"some {what} were rejected: {message}")
