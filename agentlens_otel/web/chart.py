"""Laying out the pass rate over time. Positions are percentages of the plot, from its top left."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from agentlens_otel.reading import HOUR
from agentlens_otel.reading.rates import Trend, Trends
from agentlens_otel.trust.intervals import Interval

_DAY = 24 * HOUR
_TICK_HOURS = (1, 2, 3, 6, 12, 24, 48, 96, 168, 336, 672, 1344, 2688, 8736)
_MOST_TICKS = 8
_MOST_RELEASES = 8
# A change nearer than this to the last one of its kind has no room for its label.
_LABEL_ROOM = 14


class Dot(NamedTuple):
    """The pass rate of one period, and its place in the plot."""

    x: float
    y: float
    start: float
    rate: Interval
    judged: int


class Line(NamedTuple):
    """The periods of one version that follow each other without a gap."""

    path: str
    band: str
    dots: Sequence[Dot]


class ChangeLine(NamedTuple):
    """The upright line that shows where a new version or release began."""

    x: float
    kind: str
    label: str
    has_room: bool


@dataclass(frozen=True, slots=True)
class Chart:
    """Everything that the template needs to show a chart."""

    lines: Sequence[Line]
    changes: Sequence[ChangeLine]
    rate_ticks: Sequence[tuple[float, str]]
    time_ticks: Sequence[tuple[float, str]]
    period_seconds: int
    period_width: float


@dataclass(frozen=True, slots=True)
class _Axes:
    """Turns a time or a pass rate into a position in the plot."""

    start: float
    end: float
    floor: float

    def x(self, at: float) -> float:
        return round(100 * (at - self.start) / (self.end - self.start), 2)

    def y(self, rate: float) -> float:
        return round(100 * (1 - rate) / (1 - self.floor), 2)


def lay_out_chart(trends: Trends, shown: Sequence[Trend]) -> Chart | None:
    """`shown` are versions of one evaluator. None where they gave no verdict."""
    period = trends.period_hours * HOUR
    rated = {
        trend.version.version: points
        for trend in shown
        if (
            points := [
                (p.start, rate, p.figures.judged) for p in trend.points if (rate := p.figures.judge_rate)
            ]
        )
    }
    every = [point for points in rated.values() for point in points]
    if not every:
        return None
    lowest = min(rate.low for _, rate, _ in every)
    floor = next(each for each in (0.96, 0.8, 0.6, 0.4, 0.2, 0) if each <= lowest)
    axes = _Axes(min(at for at, *_ in every), max(at for at, *_ in every) + period, floor)
    versions = sorted((points[0][0], version) for version, points in rated.items())
    releases = sorted(
        (at, name) for name, at in trends.releases.items() if axes.start + period <= at < axes.end
    )
    return Chart(
        [_line(axes, stretch, period) for points in rated.values() for stretch in _stretches(points, period)],
        [
            *_change_lines(axes, "version", versions[1:]),
            *_change_lines(axes, "release", releases[-_MOST_RELEASES:]),
        ],
        [(25.0 * step, f"{1 - (1 - floor) * step / 4:.0%}") for step in range(5)],
        list(_time_ticks(axes)),
        period,
        axes.x(axes.start + period),
    )


_Rated = tuple[float, Interval, int]


def _stretches(points: Sequence[_Rated], period: int) -> list[list[_Rated]]:
    stretches: list[list[_Rated]] = []
    for point in points:
        if not stretches or point[0] - stretches[-1][-1][0] > period:
            stretches.append([])
        stretches[-1].append(point)
    return stretches


def _line(axes: _Axes, points: Sequence[_Rated], period: int) -> Line:
    dots = [Dot(axes.x(at + period / 2), axes.y(rate.estimate), at, rate, n) for at, rate, n in points]
    # Carried out to the ends of its periods, so that a lone period has a line and a band too.
    first, last = (
        dots[0]._replace(x=axes.x(dots[0].start)),
        dots[-1]._replace(x=axes.x(dots[-1].start + period)),
    )
    whole = [first, *dots, last]
    top = [f"{dot.x},{axes.y(dot.rate.high)}" for dot in whole]
    bottom = [f"{dot.x},{axes.y(dot.rate.low)}" for dot in reversed(whole)]
    return Line(" ".join(f"{dot.x},{dot.y}" for dot in whole), " ".join(top + bottom), dots)


def _change_lines(axes: _Axes, kind: str, changes: Sequence[tuple[float, str]]) -> Iterator[ChangeLine]:
    labelled = -math.inf
    for at, name in changes:
        x = min(100.0, max(0.0, axes.x(at)))
        has_room = x - labelled >= _LABEL_ROOM
        labelled = x if has_room else labelled
        yield ChangeLine(x, kind, f"{kind} {name}", has_room)


def _time_ticks(axes: _Axes) -> Iterator[tuple[float, str]]:
    hours = (axes.end - axes.start) / HOUR
    step = HOUR * next((each for each in _TICK_HOURS if hours / each <= _MOST_TICKS), _TICK_HOURS[-1])
    for at in range(math.ceil(axes.start / step) * step, int(axes.end) + 1, step):
        moment = datetime.fromtimestamp(at, UTC)
        yield axes.x(at), f"{moment:%H:%M}" if at % _DAY else f"{moment.day} {moment:%b}"
