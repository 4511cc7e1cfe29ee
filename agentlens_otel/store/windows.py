"""A stretch of time, and the whole hours within it."""

import math
from dataclasses import dataclass

from agentlens_otel.errors import InputError
from agentlens_otel.store.ledger import DAY

HOUR = 3600
WEEK = 7 * DAY
_END_OF_TIME = 2.0**40


@dataclass(frozen=True, slots=True)
class Window:
    """From `since` up to but not including `until`, by the time of the run. None leaves that end open."""

    since: float | None = None
    until: float | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        return self.since or 0.0, _END_OF_TIME if self.until is None else self.until

    def sql(self, column: str) -> tuple[str, tuple[float, float]]:
        return f"{column} >= ? AND {column} < ?", self.bounds

    @property
    def hours_touched(self) -> tuple[int, int]:
        """The first hour that overlaps it, and the first after it."""
        since, until = self.bounds
        return math.floor(since / HOUR), math.ceil(until / HOUR)

    @property
    def whole_hours(self) -> tuple[int, int]:
        since, until = self.bounds
        return math.ceil(since / HOUR), math.floor(until / HOUR)

    @property
    def edges(self) -> list["Window"]:
        """What the whole hours leave over."""
        (since, until), (first, end) = self.bounds, self.whole_hours
        pieces = [(since, until)] if first > end else [(since, first * HOUR), (end * HOUR, until)]
        return [Window(start, stop) for start, stop in pieces if start < stop]


ALL_TIME = Window()


def window_between(since: float | None, until: float | None) -> Window:
    """For the options --since and --until."""
    if since is not None and until is not None and since >= until:
        raise InputError("--since must be earlier than --until")
    return Window(since, until)
