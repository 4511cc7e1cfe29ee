"""Where every stage reports its counts and problems: to the metrics, the log and the status page."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from agentlens_otel.emit.metrics import Metrics
from agentlens_otel.errors import StoreError
from agentlens_otel.store.health import Health
from agentlens_otel.store.windows import HOUR

log = logging.getLogger("agentlens_otel")
_REPEAT_AFTER_SECONDS = 3600

# A stage, "judge" or "export", and the name of the judge or the destination.
Work = tuple[str, str]


class Trouble(NamedTuple):
    """The failures of some work since it last succeeded. `cause` is in our own words."""

    cause: str
    since: float
    last: float
    failures: int = 1
    # Whether trying again cannot help.
    needs_person: bool = False


class Monitor:
    """Passes counts to the metrics and problems to the log, and keeps both for the status page."""

    def __init__(self, metrics: Metrics, health: Health, clock: Callable[[], float]) -> None:
        self.metrics = metrics
        self._health = health
        self._clock = clock
        self._lock = threading.Lock()
        self._tallies: defaultdict[tuple[int | None, str], float] = defaultdict(float)
        self._notices: dict[str, str] = {}
        self._logged: dict[str, float] = {}
        self._said: set[str] = set()
        self._troubles: dict[Work, Trouble] = {}
        self._successes: dict[Work, float] = {}

    def count(self, name: str, amount: float = 1, **labels: str) -> None:
        """`name` is one of names.COUNTERS."""
        if amount:
            self.metrics.add(name, amount, labels)
            self.tally(name, amount)

    def tally(self, name: str, amount: float, at: float | None = None) -> None:
        """A count for the store alone. `at` is for one about the past."""
        with self._lock:
            self._tallies[None if at is None else int(at // HOUR), name] += amount

    def notice(self, kind: str, message: str, *, once: bool = False) -> None:
        """A problem that the operator should know of. Each kind is logged at most once an hour.

        With `once`, the same message is never logged again.
        """
        now = self._clock()
        with self._lock:
            self._notices[kind] = message
            if once:
                if message in self._said:
                    return
                self._said.add(message)
            elif kind in self._logged and now - self._logged[kind] < _REPEAT_AFTER_SECONDS:
                return
            else:
                self._logged[kind] = now
        log.warning("agentlens-otel: %s", message)

    def clear(self, kind: str) -> None:
        """The problem is over: it leaves the status page, and is logged again if it returns."""
        with self._lock:
            self._notices[kind] = ""
            self._logged.pop(kind, None)

    def failed(self, work: Work, cause: str = "", *, needs_person: bool = False) -> None:
        now = self._clock()
        with self._lock:
            before = self._troubles.get(work) or Trouble(cause, now, now, 0)
            self._troubles[work] = Trouble(cause, before.since, now, before.failures + 1, needs_person)

    def succeeded(self, work: Work) -> None:
        now = self._clock()
        with self._lock:
            self._troubles.pop(work, None)
            self._successes[work] = now

    def troubles(self) -> dict[Work, Trouble]:
        return self._troubles.copy()

    def last_successes(self) -> dict[Work, float]:
        return self._successes.copy()

    def save(self) -> None:
        with self._lock:
            tallies, self._tallies = self._tallies, defaultdict(float)
            notices, self._notices = self._notices, {}
        if not tallies and not notices:
            return
        try:
            present = {name: amount for (hour, name), amount in tallies.items() if hour is None}
            past = {(hour, name): amount for (hour, name), amount in tallies.items() if hour is not None}
            self._health.record(present, notices, self._clock(), past)
        except StoreError:
            with self._lock:
                self._notices = notices | self._notices
                for key, amount in tallies.items():
                    self._tallies[key] += amount
            raise
