"""Pass rates: in total, over time, and the alarms that watch them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from agentlens_otel.config.settings import unknown_name
from agentlens_otel.errors import InputError
from agentlens_otel.reporting.alarms import Alarm, current_alarms
from agentlens_otel.reporting.figures import Figures
from agentlens_otel.reporting.rates import Point, read_figures, value_of
from agentlens_otel.reporting.report import VersionReport, build_report
from agentlens_otel.store.categories import classifiers
from agentlens_otel.store.database import Database
from agentlens_otel.store.problems import Problems
from agentlens_otel.store.rates import Version, dimension_names, versions
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.windows import ALL_TIME, HOUR, Window

_PERIOD_HOURS = (1, 3, 6, 24, 168)
_MOST_POINTS = 50


@dataclass(frozen=True, slots=True)
class Trend:
    """One evaluator version's figures, in total and for each period."""

    version: Version
    total: Figures
    points: Sequence[Point]


@dataclass(frozen=True, slots=True)
class Trends:
    """The trend of every evaluator version, from one reading of the hourly sums."""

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


class RateReader:
    """Reads pass rates and their alarms."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def evaluators(self) -> list[str]:
        """The name of every check and judge that the store knows, in order."""
        return sorted({each.evaluator for each in versions(self._db)})

    def dimensions(self) -> set[str]:
        """The names of those that any counted run has."""
        return dimension_names(self._db)

    def report(
        self,
        window: Window = ALL_TIME,
        *,
        evaluator: str | None = None,
        service: str | None = None,
        by: str | None = None,
        dimensions: Collection[str] = (),
    ) -> list[VersionReport]:
        """`by` is `service`, `agent`, a dimension, `tool`, `model` or a classifier.

        `dimensions` are the configured ones, which `by` may name before any run has them.
        """
        db = self._db
        summed = {"service", "agent", *dimensions, *dimension_names(db)} if by else set()
        if by and by not in (known := {*summed, "tool", "model", *(name for name, _ in classifiers(db))}):
            raise InputError(unknown_name("dimension", by, known))
        if evaluator and evaluator not in (names := self.evaluators()):
            raise InputError(unknown_name("evaluator", evaluator, names))
        reports = build_report(db, window, by=by if by in summed else None, service=service)
        if by and by not in summed:
            # These load numpy, which no other report needs.
            from agentlens_otel.reporting.breakdown import broken_down
            from agentlens_otel.reporting.kept_runs import Selection

            needed = [
                report for report in reports if not evaluator or report.version.evaluator in (evaluator, by)
            ]
            reports = broken_down(db, needed, by, Selection(window, {"service": service} if service else {}))
        return [report for report in reports if evaluator in (None, report.version.evaluator)]

    def trends(self, window: Window, where: Mapping[str, str], now: float) -> Trends:
        """`where` gives the value that the service, the agent or a dimension must have."""
        return _read_trends(self._db, window, where, now)

    def alarms(self, *, evaluator: str | None = None, service: str | None = None) -> list[Alarm]:
        """For each evaluator and service: that of the version in use, and others that are unacknowledged."""
        return current_alarms(self._db, evaluator=evaluator, service=service)


def _read_trends(db: Database, window: Window, where: Mapping[str, str], now: float) -> Trends:
    # Imported runs are older than the versions that judged them.
    since = max(window.since or 0, Problems(db).hours_with_results()[0] * HOUR or now)
    hours = (min(window.until or now, now) - since) / HOUR
    period = next((each for each in _PERIOD_HOURS if hours / each <= _MOST_POINTS), _PERIOD_HOURS[-1])
    values: defaultdict[str, set[str]] = defaultdict(set)
    releases: dict[str, float] = {}

    @cache
    def is_wanted(part: Slice) -> bool:
        for name, value in (("service", part.service), ("agent", part.agent), *part.dimensions):
            values[name].add(value)
        return all(value_of(part, name) == value for name, value in where.items())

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
        for version, figures in read_figures(db, window, groups, period).items()
    ]
    trends.sort(key=_order)
    return Trends(trends, period, {name: sorted(seen - {""}) for name, seen in values.items()}, releases)


def _order(trend: Trend) -> tuple[bool, str, float]:
    last = trend.points[-1].start if trend.points else 0
    return not trend.version.is_judge, trend.version.evaluator, -last
