"""The rates that a page shows, from one reading of the hourly sums."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from agentlens_otel.reporting.rates import Figures, Point, read_figures, value_of
from agentlens_otel.store.database import Database
from agentlens_otel.store.rates import Version, versions
from agentlens_otel.store.results import Slice
from agentlens_otel.store.windows import HOUR
from agentlens_otel.web.filters import Filters

_PERIOD_HOURS = (1, 3, 6, 24, 168)
_MOST_POINTS = 50


@dataclass(frozen=True, slots=True)
class Trend:
    version: Version
    total: Figures
    points: Sequence[Point]


@dataclass(frozen=True, slots=True)
class Trends:
    # Judges first; of one evaluator, the version with the latest results first.
    each: Sequence[Trend]
    period_hours: int
    # The values seen in the window for the service, the agent and each dimension.
    values: Mapping[str, Sequence[str]]
    # The start of the period in which each release of the chosen runs first appears.
    releases: Mapping[str, float]

    def of(self, evaluator: str, version: str = "") -> list[Trend]:
        return [
            trend
            for trend in self.each
            if trend.version.evaluator == evaluator and version in ("", trend.version.version)
        ]

    def latest(self, version: str = "") -> list[Trend]:
        """One for each evaluator: versions are never added together."""
        names = dict.fromkeys(trend.version.evaluator for trend in self.each)
        return [trend for name in names for trend in self.of(name, version)[:1]]


def read_trends(db: Database, filters: Filters, now: float) -> Trends:
    since = max(filters.window.since or 0, min((each.first_seen for each in versions(db)), default=now))
    hours = (min(filters.window.until or now, now) - since) / HOUR
    period = next((each for each in _PERIOD_HOURS if hours / each <= _MOST_POINTS), _PERIOD_HOURS[-1])
    values: defaultdict[str, set[str]] = defaultdict(set)
    releases: dict[str, float] = {}

    @cache
    def is_wanted(part: Slice) -> bool:
        for name, value in (("service", part.service), ("agent", part.agent), *part.dimensions):
            values[name].add(value)
        return all(value_of(part, name) == value for name, value in filters.slice.items())

    def groups(part: Slice, hour: int) -> list[int | None]:
        if not is_wanted(part):
            return []
        if release := dict(part.dimensions).get("release"):
            start = hour // period * period * HOUR
            releases[release] = min(start, releases.get(release, start))
        return [None, hour // period]

    trends = [
        Trend(
            version,
            figures.pop(None),
            [Point(number * period * HOUR, figures[number]) for number in sorted(filter(None, figures))],
        )
        for version, figures in read_figures(db, filters.window, groups, period).items()
    ]
    trends.sort(key=_order)
    return Trends(trends, period, {name: sorted(seen - {""}) for name, seen in values.items()}, releases)


def _order(trend: Trend) -> tuple[bool, str, float]:
    last = trend.points[-1].start if trend.points else 0
    return not trend.version.is_judge, trend.version.evaluator, -last
