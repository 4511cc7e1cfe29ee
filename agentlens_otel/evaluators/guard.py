"""Running users' checks side by side, so that neither a slow one nor a hung one stops the pipeline."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from agentlens_otel.evaluators.background import in_thread
from agentlens_otel.model import EvalResult

CHECKS_AT_ONCE = 32
# A thread cannot be stopped, only abandoned, so a check that hangs this often is not started again.
_MAX_HUNG = 3
_WAKE_SECONDS = 0.25


class Guard:
    """Keeps the calls of users' checks within a time limit and a bound on threads."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._hung: dict[str, list[Future[EvalResult]]] = {}
        self._lock = threading.Lock()

    def timed_out(self, name: str) -> EvalResult:
        message = f"no verdict within limits.check_timeout ({self.timeout:g} s)"
        return EvalResult.errored(name, "Timeout", message)

    def run(
        self, calls: Sequence[tuple[str, Callable[[], EvalResult]]], while_waiting: Callable[[], object]
    ) -> list[EvalResult]:
        """Each call comes with its check's name, and must not raise. `while_waiting` is called often."""
        results: dict[int, EvalResult] = {}
        running: dict[Future[EvalResult], tuple[int, float]] = {}
        for index, (name, call) in enumerate(calls):
            while len(running) >= CHECKS_AT_ONCE:
                self._collect(running, calls, results)
                while_waiting()
            if self._count_hung(name) >= _MAX_HUNG:
                message = f"not run: {_MAX_HUNG} earlier calls have not returned"
                results[index] = EvalResult.errored(name, "Timeout", message)
            else:
                running[in_thread(call)] = index, time.monotonic() + self.timeout
        while running:
            self._collect(running, calls, results)
            while_waiting()
        return [results[index] for index in range(len(calls))]

    def _collect(
        self,
        running: dict[Future[EvalResult], tuple[int, float]],
        calls: Sequence[tuple[str, object]],
        results: dict[int, EvalResult],
    ) -> None:
        _, first_deadline = next(iter(running.values()))
        wait(running, min(_WAKE_SECONDS, first_deadline - time.monotonic()), FIRST_COMPLETED)
        now = time.monotonic()
        for call, (index, deadline) in list(running.items()):
            if call.done():
                results[index] = call.result()
            elif now >= deadline:
                name = calls[index][0]
                results[index] = self.timed_out(name)
                with self._lock:
                    self._hung.setdefault(name, []).append(call)
            else:
                continue
            del running[call]

    def _count_hung(self, name: str) -> int:
        with self._lock:
            hung = self._hung[name] = [call for call in self._hung.get(name, ()) if not call.done()]
            return len(hung)
