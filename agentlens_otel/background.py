"""Background threads whose own calls are never traced, and which outlive any error."""

import logging
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from opentelemetry import context

from agentlens_otel.errors import StoreError

log = logging.getLogger("agentlens_otel")
_PAUSE_AFTER_ERROR_SECONDS = 1
_judging = ContextVar("agentlens_judging", default=False)


def judging() -> bool:
    """Whether this thread or task is making a judge call."""
    return _judging.get()


@contextmanager
def own_call() -> Iterator[None]:
    """Ask instrumentation to stay silent, and set `judging` for the kind that does not listen."""
    token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
    mark = _judging.set(True)
    try:
        yield
    finally:
        _judging.reset(mark)
        context.detach(token)


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    def run() -> None:
        with own_call():
            target()

    thread = threading.Thread(target=run, name=f"agentlens-{name}", daemon=True)
    thread.start()
    return thread


def describe(error: BaseException) -> str:
    """For our log. Other errors' messages may quote run content, so only their type and place are given."""
    if isinstance(error, StoreError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}"


@dataclass(frozen=True, slots=True)
class Pause:
    """A wait by the system clock, which also ends if that clock is set back."""

    start: float = 0
    seconds: float = 0

    def holds(self, now: float) -> bool:
        return self.start <= now < self.start + self.seconds


class Loop:
    """Calls `step` again at once while it returns True, and otherwise after `interval` or when woken."""

    def __init__(
        self, name: str, step: Callable[[], object], interval: float, notice: Callable[[str, str], None]
    ) -> None:
        self._name = name
        self._step = step
        self._interval = interval
        self._notice = notice
        self._woken = threading.Event()
        self._stopping = threading.Event()
        self._progress = threading.Condition()
        self._asked = self._answered = self._failed = 0
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = start_thread(self._name, self._run)

    def wake(self) -> None:
        self._woken.set()

    def catch_up(self, deadline: float) -> bool:
        """Whether it runs out of work, without an error, in a pass begun after now. Monotonic deadline."""
        with self._progress:
            ticket = self._asked = self._asked + 1
            self.wake()
            self._progress.wait_for(
                lambda: max(self._answered, self._failed) >= ticket, deadline - time.monotonic()
            )
            return self._answered >= ticket

    def stop(self, deadline: float) -> None:
        self._stopping.set()
        self.wake()
        if self._thread:
            self._thread.join(max(0.0, deadline - time.monotonic()))

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._woken.clear()
            asked = self._asked
            try:
                if self._step() is True:
                    continue
            except Exception as error:
                kind = "store" if isinstance(error, StoreError) else self._name
                self._notice(kind, f"{self._name} is held up and will try again: {describe(error)}")
                with self._progress:
                    self._failed = asked
                    self._progress.notify_all()
                self._stopping.wait(_PAUSE_AFTER_ERROR_SECONDS)
                continue
            with self._progress:
                self._answered = asked
                self._progress.notify_all()
            self._woken.wait(self._interval)
