"""When a run is complete inside the agent's own process, where the spans still open are known."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from agentlens_otel.assembly.repeats import TRACE_BYTES, Repeats
from agentlens_otel.assembly.structure import ancestors, split_off_late, tombstone_of
from agentlens_otel.config import Config
from agentlens_otel.dialects import Reader
from agentlens_otel.model import Event, Run, Span, Trace

_MAX_BYTES = 128 * 2**20
# About what the objects for one span take, beside its text.
_SPAN_BYTES = 1000
# A trace with more spans is measured, and rid of its repeats, even if it is complete at once.
_FEW_SPANS = 32
_MAX_TOMBSTONES = 10_000
_MAX_TOMBSTONE_IDS = 20_000
# After an agent ends under an open parent, a handoff to another would start within this many seconds.
_HANDOFF_SECONDS = 1
# These libraries set a span's attributes as it ends: until then the real top of a run looks plain.
_LATE_ATTRIBUTE_SCOPES = (
    "openinference.instrumentation",
    "opentelemetry.instrumentation",
    "opentelemetry.util.genai",
)


def _approximate_bytes(item: Span | Event) -> int:
    body = len(str(item.body)) if isinstance(item, Event) else sum(map(_approximate_bytes, item.events))
    return _SPAN_BYTES + body + sum(map(len, map(str, item.attributes.values())))


@dataclass(slots=True)
class _Buffered:
    last_change: float
    spans: list[Span] = field(default_factory=list)
    logs: list[Event] = field(default_factory=list)
    # When to look again while spans are open: soon after a change, then seldom.
    next_look: float = 0
    looked: float = 0
    is_changed: bool = False
    # Nothing is open, but more may start.
    is_settling: bool = False
    # When each finished run under an open parent was first seen so.
    finished_at: dict[str | None, float] = field(default_factory=dict)
    # The bytes of each span that has been measured, and how many log records have.
    sizes: list[int] = field(default_factory=list)
    measured_logs: int = 0
    measured_bytes: int = 0
    # Set once the trace is large. Its spans then hold what they repeat only once.
    repeats: Repeats | None = None

    def size(self) -> int:
        """Measures each span once, and takes out what it repeats."""
        for index in range(len(self.sizes), len(self.spans)):
            if self.repeats is None and self.measured_bytes > TRACE_BYTES:
                self.repeats = Repeats()
            if self.repeats is None:
                size = _approximate_bytes(self.spans[index])
            else:
                self.spans[index], size = self.repeats.without(self.spans[index])
                size += _SPAN_BYTES
            self.sizes.append(size)
            self.measured_bytes += size
        self.measured_bytes += sum(map(_approximate_bytes, self.logs[self.measured_logs :]))
        self.measured_logs = len(self.logs)
        return self.measured_bytes + (self.repeats.size if self.repeats else 0)

    def keep_only(self, spans: Sequence[Span], gone: Collection[str]) -> None:
        """Keep these spans, but for those that are gone, and their log records."""
        sizes = {id(span): size for span, size in zip(self.spans, self.sizes, strict=False)}
        self.spans = [span for span in spans if span.span_id not in gone]
        self.sizes = [sizes.get(id(span)) or _approximate_bytes(span) for span in self.spans]
        self.logs = [log for log in self.logs if log.span_id not in gone]
        self.measured_logs, self.measured_bytes = 0, sum(self.sizes)
        if gone:
            # Or each turn of a long session would keep those before it alive.
            self.repeats = None


@dataclass(slots=True)
class Completed:
    """The runs of one trace that have just become complete, with all that they were read from."""

    runs: list[Run]
    source: Trace
    # Set for a large trace, whose spans rebuild what they repeat each time that they are read.
    compact_bytes: int | None

    def size(self) -> int:
        items: list[Span | Event] = [*self.source.spans, *self.source.logs]
        return self.compact_bytes or sum(map(_approximate_bytes, items))


@dataclass(slots=True)
class Assembled:
    completed: list[Completed] = field(default_factory=list)
    shed: list[Run] = field(default_factory=list)
    # For each trace whose spans were dropped, the limit that it met, in words.
    too_large: dict[str, str] = field(default_factory=dict)
    # For each trace that was looked at, the top spans of its runs that are still waiting.
    waiting_tops: dict[str, set[str | None]] = field(default_factory=dict)
    late_spans: int = 0
    shed_spans: int = 0
    ignored_traces: int = 0

    @property
    def complete(self) -> list[Run]:
        return [run for each in self.completed for run in each.runs]


class LiveTraces:
    """Holds ended spans and log records until the runs that they belong to are complete."""

    def __init__(self, config: Config, reader: Reader) -> None:
        self._waits = config.assembly
        self._max_trace_spans = config.limits.trace_spans
        self._reader = reader
        self._traces: dict[str, _Buffered] = {}
        self._handled: OrderedDict[str, list[str]] = OrderedDict()
        # Traces that lost a span to a full buffer: their runs would be judged on half the story.
        self._damaged: OrderedDict[str, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._traces)

    def add(self, item: Span | Event, now: float) -> None:
        trace = self._traces.get(item.trace_id) or self._traces.setdefault(
            item.trace_id, _Buffered(now, looked=now)
        )
        if isinstance(item, Span):
            trace.spans.append(item)
        else:
            trace.logs.append(item)
        if trace.is_changed and trace.last_change == now:
            return
        trace.last_change, trace.is_changed = now, True
        pause = min(self._waits.settle, _HANDOFF_SECONDS)
        # A trace that never pauses is looked at all the same.
        trace.next_look = min(now + pause, trace.looked + max(pause, self._waits.gap_timeout / 4))

    def mark_damaged(self, trace_id: str) -> None:
        self._damaged[trace_id] = None
        if len(self._damaged) > _MAX_TOMBSTONES:
            self._damaged.popitem(last=False)

    def assemble(
        self,
        open_traces: Collection[str],
        open_spans: Callable[[str], Sequence[Span]],
        now: float,
        *,
        flush: bool,
    ) -> Assembled:
        """A flush waives the waits for spans that might yet start."""
        assembled = Assembled()
        for trace_id, trace in list(self._traces.items()):
            due = flush or now >= trace.next_look or len(trace.spans) > self._max_trace_spans
            if trace_id in open_traces:
                if due:
                    self._examine(trace_id, trace, open_spans(trace_id), now, flush, assembled)
            elif due or not trace.is_settling:
                self._examine(trace_id, trace, (), now, flush, assembled)
        self._shed_excess(assembled)
        return assembled

    def _examine(
        self,
        trace_id: str,
        trace: _Buffered,
        still_open: Sequence[Span],
        now: float,
        flush: bool,
        assembled: Assembled,
    ) -> None:
        if trace.sizes or len(trace.spans) > _FEW_SPANS:
            trace.size()
        handled = set(self._handled.get(trace_id, ()))
        spans, late = split_off_late(trace.spans, handled, self._reader)
        everything = [*spans, *still_open]
        source = Trace(trace_id, everything, trace.logs)
        runs = self._reader.runs(source) if spans else []
        quiet = now - trace.last_change
        if still_open:
            complete = list(self._finished(runs, everything, still_open, trace, now))
        else:
            # More model calls may follow under a parent that has already ended.
            complete = [run for run in runs if not run.incomplete or flush or quiet >= self._waits.settle]
        done = late + [span_id for run in complete for span_id in tombstone_of(run, self._reader)]
        if trace_id in self._damaged:
            assembled.shed += complete
        elif complete:
            compact_bytes = trace.measured_bytes if trace.measured_bytes > TRACE_BYTES else None
            assembled.completed.append(Completed(complete, source, compact_bytes))
        assembled.late_spans += len(late)
        waiting = {run.span_id for run in runs} - {run.span_id for run in complete}
        assembled.waiting_tops[trace_id] = waiting
        self._remember(trace_id, done)
        if still_open or waiting:
            trace.looked, trace.is_changed, trace.is_settling = now, False, not still_open
            trace.keep_only(spans, set(done))
            trace.next_look = now + (
                self._waits.gap_timeout / 4 if still_open else self._waits.settle - quiet
            )
        else:
            del self._traces[trace_id]
            assembled.ignored_traces += bool(spans) and not runs and not handled

    def _finished(
        self,
        runs: Sequence[Run],
        spans: Sequence[Span],
        still_open: Sequence[Span],
        trace: _Buffered,
        now: float,
    ) -> Iterator[Run]:
        """The runs that are over although their trace is not, like the turns of a websocket."""
        by_id = {span.span_id: span for span in spans}
        open_ids = {span.span_id for span in still_open}
        for run in runs:
            top = by_id.get(run.span_id or "")
            if top is None or any(span.span_id in open_ids for span in run.spans):
                continue
            above = [span for span in ancestors(top, by_id) if span.span_id in open_ids]
            if top.scope.startswith(_LATE_ATTRIBUTE_SCOPES) and any(
                span.scope == top.scope for span in above
            ):
                continue
            waited = now - trace.finished_at.setdefault(run.span_id, now)
            maybe_handoff = any(span.start_ns >= top.end_ns for span in still_open)
            if not maybe_handoff or waited >= self._waits.gap_timeout or len(spans) > self._max_trace_spans:
                del trace.finished_at[run.span_id]
                yield run

    def _remember(self, trace_id: str, span_ids: list[str]) -> None:
        if span_ids:
            self._handled[trace_id] = (self._handled.pop(trace_id, []) + span_ids)[-_MAX_TOMBSTONE_IDS:]
            if len(self._handled) > _MAX_TOMBSTONES:
                self._handled.popitem(last=False)

    def _shed_excess(self, assembled: Assembled) -> None:
        """Empty the traces that are over the limit, then the oldest until the rest fit."""
        total = sum(trace.size() for trace in self._traces.values())
        for trace_id, trace in list(self._traces.items()):
            if total > _MAX_BYTES or len(trace.spans) > self._max_trace_spans:
                total -= trace.size()
                if any(map(self._reader.role, trace.spans)):
                    assembled.shed_spans += len(trace.spans)
                    self.mark_damaged(trace_id)
                    assembled.too_large[trace_id] = (
                        f"it has more than limits.trace_spans ({self._max_trace_spans:,}) spans"
                        if len(trace.spans) > self._max_trace_spans
                        else f"unfinished runs hold more than {_MAX_BYTES / 2**20:.0f} MB"
                    )
                assembled.waiting_tops[trace_id] = set()
                del self._traces[trace_id]
