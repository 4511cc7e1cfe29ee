"""Running a user's own check so that neither a crash nor a hang stops the pipeline."""

import queue
import threading
from concurrent.futures import Future
from dataclasses import replace

from agentlens_otel.background import start_thread
from agentlens_otel.evaluators.base import Evaluator
from agentlens_otel.model import Case, EvalResult, Run

# A thread cannot be stopped, only abandoned, so there is a limit to how many may hang.
_MAX_HUNG = 3


class GuardedCheck(Evaluator):
    def __init__(self, check: Evaluator, timeout: float) -> None:
        self.name = check.name
        self._check = check
        self._timeout = timeout
        # Assembly and feedback both run checks, each on its own thread.
        self._one_at_a_time = threading.Lock()
        self._hung: list[Future[EvalResult]] = []
        self._calls: queue.SimpleQueue[tuple[Run, Future[EvalResult]] | None] | None = None

    @property
    def version(self) -> str:
        return self._check.version

    def applies_to(self, run: Run, *, check_failed: bool = False) -> bool:
        return self._check.applies_to(run, check_failed=check_failed)

    def evaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        with self._one_at_a_time:
            return self._evaluate(run)

    def _evaluate(self, run: Run) -> EvalResult:
        self._hung = [call for call in self._hung if not call.done()]
        if len(self._hung) >= _MAX_HUNG:
            return self._error(run, "Timeout", f"not run: {_MAX_HUNG} earlier calls have not returned")
        if self._calls is None:
            calls = self._calls = queue.SimpleQueue()
            start_thread("check", lambda: self._serve(calls))
        call: Future[EvalResult] = Future()
        self._calls.put((run, call))
        try:
            return call.result(self._timeout)
        except TimeoutError:
            self._calls.put(None)
            self._calls = None
            self._hung.append(call)
            return self._error(
                run, "Timeout", f"no verdict within limits.check_timeout ({self._timeout:g} s)"
            )

    def _serve(self, calls: queue.SimpleQueue[tuple[Run, Future[EvalResult]] | None]) -> None:
        for run, call in iter(calls.get, None):
            try:
                result = self._check.evaluate(run)
                call.set_result(replace(result, evaluator=self.name, version=self.version))
            except BaseException as error:
                call.set_result(self._error(run, type(error).__name__, str(error)))

    def _error(self, run: Run, error_type: str, message: str) -> EvalResult:
        result = EvalResult.errored(self.name, error_type, message)
        return replace(result, version=self.version, trace_id=run.trace_id, span_id=run.span_id)
