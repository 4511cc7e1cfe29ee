"""The runs that this process handled lately, kept in memory in case a user complains about one."""

import pickle
from collections import deque
from collections.abc import Iterable
from dataclasses import fields
from operator import attrgetter

from agentlens_otel.assembly.live import Completed
from agentlens_otel.assembly.spooled import TOMBSTONE_SECONDS
from agentlens_otel.dialects import Reader
from agentlens_otel.model import Run, Span, Trace

_MAX_BYTES = 32 * 2**20
_values = attrgetter(*(each.name for each in fields(Span)))


def _packed(completed: Completed) -> bytes | None:
    """None for a large trace, whose repeats this would spell out, and for a value that has no bytes."""
    if completed.compact_bytes:
        return None
    trace, tops = completed.source, [run.span_id for run in completed.runs]
    try:
        return pickle.dumps((tops, list(map(_values, trace.spans)), trace.logs))
    except Exception:  # a log record's body may be any object
        return None


class RecentRuns:
    """Keeps the latest runs in bounded memory, so that a thumbs-down can still have one judged.

    They are kept as bytes, which the host's garbage collector need not walk, and never leave this process.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        # When each came, its size, its trace id, and its runs.
        self._kept: deque[tuple[float, int, str, bytes | list[Run]]] = deque()
        self._bytes = 0

    def add(self, completed: Iterable[Completed], now: float) -> None:
        """Also lets go of those that are too old, or too many."""
        for each in completed:
            packed = _packed(each)
            size = len(packed) if packed else each.size()
            if size <= _MAX_BYTES:
                self._kept.append((now, size, each.source.trace_id, packed or each.runs))
                self._bytes += size
        while self._kept and (self._bytes > _MAX_BYTES or self._kept[0][0] < now - TOMBSTONE_SECONDS):
            self._bytes -= self._kept.popleft()[1]

    def of_trace(self, trace_id: str) -> list[Run]:
        found = [runs for _, _, kept_id, runs in self._kept.copy() if kept_id == trace_id]
        return [run for runs in found for run in self._unpacked(trace_id, runs)]

    def _unpacked(self, trace_id: str, kept: bytes | list[Run]) -> list[Run]:
        if isinstance(kept, list):
            return kept
        tops, spans, logs = pickle.loads(kept)
        runs = self._reader.runs(Trace(trace_id, [Span(*values) for values in spans], logs))
        return [run for run in runs if run.span_id in tops]
