"""The runs that this process handled lately, kept in memory in case a user complains about one."""

from collections import deque
from collections.abc import Iterable

from agentlens_otel.assembly.live import approximate_bytes
from agentlens_otel.assembly.spooled import TOMBSTONE_SECONDS
from agentlens_otel.model import Run

_MAX_BYTES = 32 * 2**20


class RecentRuns:
    """Keeps the latest runs in bounded memory, so that a thumbs-down can still have one judged."""

    def __init__(self) -> None:
        self._runs: deque[tuple[float, int, Run]] = deque()
        self._bytes = 0

    def add(self, runs: Iterable[Run], now: float) -> None:
        """Also lets go of those that are too old, or too many."""
        for run in runs:
            size = approximate_bytes(run.spans)
            self._runs.append((now, size, run))
            self._bytes += size
        while self._runs and (self._bytes > _MAX_BYTES or self._runs[0][0] < now - TOMBSTONE_SECONDS):
            self._bytes -= self._runs.popleft()[1]

    def of_trace(self, trace_id: str) -> list[Run]:
        return [run for _, _, run in self._runs.copy() if run.trace_id == trace_id]
