"""Checking and storing complete runs, on a thread apart from the one that reads and forwards spans."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from agentlens_otel.assembly.live import Completed
from agentlens_otel.live.deciding import Decided
from agentlens_otel.live.pipeline import Pipeline
from agentlens_otel.model import Run
from agentlens_otel.store.results import RunKey

_MAX_WAITING_BYTES = 128 * 2**20
_MAX_UNSTORED_RUNS = 2_000
_MAX_AWAITED_RUNS = 10_000
_RUNS_A_COMMIT = 256


def _key(run: Run) -> RunKey:
    return run.trace_id or "", run.span_id or ""


class Checking:
    """Takes runs through their checks and into the store, and sheds the oldest when too many wait."""

    def __init__(self, pipeline: Pipeline, clock: Callable[[], float]) -> None:
        self._pipeline = pipeline
        self._clock = clock
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Run, int]] = deque()
        self._waiting_bytes = 0
        # Checked runs that wait out a failing store.
        self._unstored: list[Decided] = []
        # The runs that are waiting or being checked.
        self.unchecked: set[RunKey] = set()
        # The latest runs that this process stored.
        self.kept: deque[RunKey] = deque(maxlen=_MAX_AWAITED_RUNS)
        self.loop = pipeline.loop("checking", self._step, 1)

    def add(self, completed: Sequence[Completed]) -> None:
        """Never waits for a check."""
        behind = []
        with self._lock:
            # Measuring costs time, and only runs that queue behind others can pile up.
            is_behind = bool(self.unchecked)
            for each in completed:
                size = each.size() // len(each.runs) if is_behind else 0
                for run in each.runs:
                    self._waiting.append((run, size))
                    self._waiting_bytes += size
                    self.unchecked.add(_key(run))
            while self._waiting_bytes > _MAX_WAITING_BYTES and len(self._waiting) > 1:
                behind.append(self._pop())
        if behind:
            self.unchecked.difference_update(map(_key, behind))
            self._shed(behind)
            self._pipeline.monitor.notice(
                "checks.behind",
                "runs end faster than they are checked, so some are left out and counted as shed. "
                "Give a slow check `sampled=True`, and it gets only the runs that judges get",
            )
        if completed:
            self.loop.wake()

    def give_up(self) -> int:
        """Shed the runs that are not stored yet, and say how many."""
        with self._lock:
            self._shed([self._pop() for _ in range(len(self._waiting))])
            return len(self.unchecked) + len(self._unstored)

    def _pop(self) -> Run:
        run, size = self._waiting.popleft()
        self._waiting_bytes -= size
        return run

    def _shed(self, runs: Iterable[Run]) -> None:
        for run in runs:
            self._pipeline.count_shed(run.service or "")

    def _step(self) -> None:
        # Only those that wait now, so that a flush ends although new runs keep coming.
        for _ in range(0, len(self._waiting) or len(self._unstored[:1]), _RUNS_A_COMMIT):
            with self._lock:
                runs = [self._pop() for _ in range(min(_RUNS_A_COMMIT, len(self._waiting)))]
            try:
                self._admit(runs)
            finally:
                self.unchecked.difference_update(map(_key, runs))
                self._pipeline.exports.wake()

    def _admit(self, runs: Sequence[Run]) -> None:
        pipeline = self._pipeline
        checked = self._unstored + pipeline.decide(runs)
        self._unstored = checked[-_MAX_UNSTORED_RUNS:]
        try:
            with pipeline.committing() as after:
                self.kept += pipeline.commit(checked, self._clock(), after)
            self._unstored = checked = []
        finally:
            self._shed(one.run for one in checked[:-_MAX_UNSTORED_RUNS])
