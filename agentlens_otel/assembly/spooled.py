"""When a run in the receiver's spool is complete: by structure, with a timer only for what is missing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from agentlens_otel.assembly.sections import restore_sections
from agentlens_otel.assembly.structure import Shape, shape_of, split_off_late, tombstone_of
from agentlens_otel.config import Config
from agentlens_otel.dialects import Reader, Role
from agentlens_otel.model import Event, Run, Span, Trace
from agentlens_otel.otlp.reading import attribute_names, parse_spans, read_logs
from agentlens_otel.store.spool import OpenTrace, Part, TraceUpdate
from agentlens_otel.store.spool_sections import StoredSection

# How long a closed trace is remembered: longer than a Collector retries, and the window for users' feedback.
TOMBSTONE_SECONDS = 600


@dataclass(slots=True)
class Examined:
    update: TraceUpdate
    complete: list[Run] = field(default_factory=list)
    waiting_tops: set[str | None] = field(default_factory=set)
    late_spans: int = 0
    has_no_genai: bool = False
    # The limit that made a run go on before it was complete.
    cut_by: str | None = None


def read_parts(
    parts: Iterable[Part], sections: Sequence[StoredSection]
) -> tuple[dict[int, list[Span]], list[Event]]:
    """The spans of each part, and all the log records."""
    spans, logs = {}, list[Event]()
    for part in parts:
        if part.signal == "traces":
            spans[part.id] = parse_spans(part.body)
        else:
            logs += read_logs(ExportLogsServiceRequest.FromString(part.body))
    restore_sections((span for some in spans.values() for span in some), sections)
    return spans, logs


def runs_in(
    trace_id: str, parts: Iterable[Part], sections: Sequence[StoredSection], reader: Reader
) -> list[Run]:
    by_part, logs = read_parts(parts, sections)
    return reader.runs(Trace(trace_id, [span for some in by_part.values() for span in some], logs))


class Examiner:
    """Finds the runs of a spooled trace that are complete, and when to look at the rest again."""

    def __init__(self, config: Config, reader: Reader) -> None:
        self._waits = config.assembly
        self._limits = config.limits
        self._reader = reader

    def examine(self, trace: OpenTrace, now: float) -> Examined:
        worth_parsing = trace.handled or trace.sections or any(map(self._may_be_genai, trace.parts))
        by_part, logs = read_parts(trace.parts if worth_parsing else (), trace.sections)
        handled = set(trace.handled)
        spans, late = split_off_late(
            [span for some in by_part.values() for span in some], handled, self._reader
        )
        runs = self._reader.runs(Trace(trace.trace_id, spans, logs)) if spans else []
        oversized = self._limit_passed(trace, by_part)
        due = self._due_times(trace, runs, spans, by_part, now)
        is_cut = False
        if oversized:
            before, due = due, self._make_room(runs, due, now)
            is_cut = any(run.incomplete and at < was for run, at, was in zip(runs, due, before, strict=True))
        complete = [run for run, at in zip(runs, due, strict=True) if at <= now]
        waiting = [run for run, at in zip(runs, due, strict=True) if at > now]

        newly_handled = late + [span_id for run in complete for span_id in tombstone_of(run, self._reader)]
        if waiting:
            next_look = min(at for at in due if at > now)
        else:
            # Content in logs, or a root, may have come long before the spans that make it a run.
            next_look = now + max(TOMBSTONE_SECONDS, 0 if handled or complete else self._waits.orphan_timeout)
        look_by = now + max(self._waits.gap_timeout, self._waits.settle)
        update = TraceUpdate(trace, bool(waiting), next_look, look_by, newly_handled)
        update.waiting_spans = sum(len(run.spans) for run in waiting)
        if trace.looks or waiting or oversized:
            stale_before = now if oversized else now - max(TOMBSTONE_SECONDS, self._waits.orphan_timeout)
            update.done_parts = _done_parts(
                trace.parts, by_part, handled.union(newly_handled), waiting, stale_before
            )
        no_genai = not (trace.looks or runs) and trace.waiting_spans > 0
        tops = {run.span_id for run in waiting}
        return Examined(update, complete, tops, len(late), no_genai, oversized if is_cut else None)

    def _may_be_genai(self, part: Part) -> bool:
        return part.signal == "traces" and self._reader.may_be_genai(attribute_names(part.body))

    def _limit_passed(self, trace: OpenTrace, by_part: dict[int, list[Span]]) -> str | None:
        if trace.waiting_spans > self._limits.trace_spans:
            return "limits.trace_spans"
        size = sum(len(part.body) for part in trace.parts)
        if trace.sections:
            ids = {span.span_id for some in by_part.values() for span in some}
            size += sum(len(section.body) for section in trace.sections if section.span_id in ids)
        return "limits.trace_mb" if size > self._limits.trace_mb * 2**20 else None

    def _due_times(
        self,
        trace: OpenTrace,
        runs: Sequence[Run],
        spans: Sequence[Span],
        by_part: dict[int, list[Span]],
        now: float,
    ) -> list[float]:
        by_id = {span.span_id: span for span in spans}
        shapes = [shape_of(run, by_id, self._reader) for run in runs]
        if Shape.ORPHANED in shapes:
            # A plain root is the top only if no agent turns up, and the orphans' parent may be one.
            shapes = [
                shape if self._is_agent(by_id.get(run.span_id or "")) else Shape.ORPHANED
                for run, shape in zip(runs, shapes, strict=True)
            ]
        due = [trace.last_arrival + getattr(self._waits, shape.value) for shape in shapes]
        if all(at <= now for at in due):
            return due
        # Other traffic may keep the trace from ever going quiet, so each run also has a latest time.
        arrival = {span.span_id: part.arrival for part in trace.parts for span in by_part.get(part.id, ())}
        for index, (run, shape) in enumerate(zip(runs, shapes, strict=True)):
            if shape is not Shape.ORPHANED:
                latest = arrival[run.span_id or ""] + max(self._waits.orphan_timeout, self._waits.settle)
                due[index] = min(due[index], latest)
        return due

    def _is_agent(self, span: Span | None) -> bool:
        return span is not None and self._reader.role(span) is Role.AGENT

    def _make_room(self, runs: Sequence[Run], due: Sequence[float], now: float) -> list[float]:
        """Past a size limit, finished runs go at once; one that is itself too large goes as it is."""
        small = self._limits.trace_spans // 2
        crowded = len(runs) == 1
        return [
            at if run.incomplete and len(run.spans) < small and not crowded else now
            for run, at in zip(runs, due, strict=True)
        ]


def _done_parts(
    parts: Sequence[Part],
    by_part: dict[int, list[Span]],
    handled: set[str],
    waiting: Sequence[Run],
    stale_before: float,
) -> list[int]:
    """Those whose spans are all handled, and old ones that no waiting run needs."""
    needed = {span.span_id for run in waiting for span in run.spans}
    done = []
    for part in parts:
        ids = {span.span_id for span in by_part.get(part.id, ())}
        unneeded = needed.isdisjoint(ids) if ids else not waiting
        if (ids and ids <= handled) or (part.arrival <= stale_before and unneeded):
            done.append(part.id)
    return done
