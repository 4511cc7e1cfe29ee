"""The kinds of failure in a period, each with its share of its evaluator's runs."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import yaml

from agentlens_otel.reporting.rates import Figures, interval_json, read_figures, value_of
from agentlens_otel.store.database import Database
from agentlens_otel.store.problems import HALF_DAY, UNSORTED, UNSORTED_ID, Members, Problem, Problems
from agentlens_otel.store.rates import Version, versions
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.sample import complete_part
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.windows import ALL_TIME, HOUR, Window
from agentlens_otel.trust.intervals import Interval, difference, proportion

_EXAMPLES = 5
_PERIODS = 14
_ONE_PERIOD = HALF_DAY * 2.0**24
_NOWHERE: Mapping[str, str] = {}


@dataclass(frozen=True, slots=True)
class ProblemInPeriod:
    """A problem with its figures, which are those of the latest evaluator version that has met it."""

    problem: Problem
    version: Version
    count: int
    # None where the runs that it would be a share of are no longer all known.
    rate: Interval | None
    # Its share in each stretch of the period, or None for a stretch with no verdicts.
    shares: Sequence[float | None]
    # The second half of the period less the first.
    change: Interval | None
    tool: str | None
    examples: Sequence[tuple[RunKey, str]] = ()
    # A later version has verdicts in the period, and none of them has this problem.
    is_of_earlier_version: bool = False

    @property
    def trend(self) -> str | None:
        if self.change is None:
            return None
        return "rising" if self.change.low > 0 else "falling" if self.change.high < 0 else "no clear trend"

    @property
    def is_a_kind(self) -> bool:
        """Whether its failures have something in common."""
        return self.problem.kind != "other"

    @property
    def judge_entry(self) -> str:
        """For the configuration: a judge that fails the runs which have this problem."""
        problem = self.problem
        criteria = f"The agent does not make this mistake: {problem.name}. {problem.description}".strip()
        entry = {"name": f"watch_{problem.id}", "criteria": criteria}
        if self.version.scope != "run":
            entry["scope"] = self.version.scope
        return yaml.safe_dump([{"llm_pass_fail": entry}], sort_keys=False, allow_unicode=True, width=90)

    def to_json(self) -> dict[str, Any]:
        problem = self.problem
        return {
            **{name: getattr(problem, name) for name in ("id", "name", "description", "evaluator")},
            "version": self.version.version,
            "earlier_version": self.is_of_earlier_version,
            "scope": self.version.scope,
            "kind": problem.kind,
            "state": problem.state,
            "count": self.count,
            "rate": interval_json(self.rate),
            "trend": self.trend,
            "first_seen": _moment(problem.first_seen),
            "last_seen": _moment(problem.last_seen),
            "first_release": problem.first_release,
            "tool": self.tool,
            "examples": [trace_id for (trace_id, _), _ in self.examples],
        }


class ProblemReader:
    """Reads problems from all the stored failures of a period."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._problems = Problems(db)

    def get(self, problem_id: str) -> Problem | None:
        return self._problems.get(problem_id)

    def runs(self, problem: Problem, window: Window, where: Mapping[str, str], limit: int) -> list[RunKey]:
        return [
            key for key, _ in self._problems.examples(problem.id, problem.evaluator, window, where, limit)
        ]

    def list(
        self,
        window: Window = ALL_TIME,
        *,
        where: Mapping[str, str] = _NOWHERE,
        evaluator: str | None = None,
        states: Sequence[str] = ("open",),
        examples: int = _EXAMPLES,
        examples_for: int | None = None,
    ) -> Sequence[ProblemInPeriod]:
        """The commonest first. `where` gives the value that the service, agent or a dimension must have.

        With `examples_for`, only so many of them have examples.
        """
        rated, period_hours = self._rated_part(window)
        parts = self._problems.members(rated, where, period_hours * HOUR)
        parts += self._problems.ungrouped_members(rated, where, period_hours * HOUR)
        earlier = Window(window.since, rated.since)
        unrated = (
            self._problems.members(earlier, where, _ONE_PERIOD)
            if earlier.bounds[0] < earlier.bounds[1]
            else []
        )
        grouped: defaultdict[tuple[str, str], list[Members]] = defaultdict(list)
        for part in (*parts, *(each._replace(period=-1) for each in unrated)):
            if evaluator in (None, "", part.evaluator):
                grouped[part.problem, part.evaluator].append(part)
        if not grouped:
            return []
        totals, known = (
            self._totals(rated, where, period_hours),
            {each.id: each for each in self._problems.all()},
        )
        by_key, found = {each[:2]: each for each in versions(self._db)}, []
        recency = {each: _recency(each, totals.get(each, {})) for each in by_key.values()}
        current = {each.evaluator: each for each in sorted(totals, key=recency.__getitem__)}
        missing = _missing_failures(grouped, known, totals)
        for (name, of), members in grouped.items():
            problem = known.get(name) if name != UNSORTED else _unsorted(of)
            if problem and problem.state in states:
                version = max({by_key[of, each.version] for each in members}, key=recency.__getitem__)
                may_join = name != UNSORTED and problem.kind in ("named", "other")
                waiting = [
                    *(grouped.get((UNSORTED, of), []) if may_join else []),
                    *(missing[version] if problem.kind != "error" else []),
                ]
                own = _Share(problem, version, members, waiting, totals.get(version, {}))
                each = own.in_period(_periods(rated, period_hours))
                found.append(replace(each, is_of_earlier_version=current.get(of, version) != version))
        found.sort(key=_commonest_first)
        for place, each in enumerate(found[: examples_for if examples else 0]):
            name = UNSORTED if each.problem.id == UNSORTED_ID else each.problem.id
            shown = self._problems.examples(name, each.problem.evaluator, window, where, examples)
            found[place] = replace(each, examples=shown)
        return found

    def _rated_part(self, window: Window) -> tuple[Window, int]:
        """The whole hours for which failures and totals are both complete, and the length of a stretch."""
        first, end = window.hours_touched
        complete = complete_part(self._db, window)
        first = math.ceil(complete.bounds[0] / HOUR) if complete != window else first
        least, most = self._problems.hours_with_results()
        first, end = max(first, least), min(end, most + 1)
        return Window(first * HOUR, max(first, end) * HOUR), _period_hours(end - first)

    def _totals(
        self, rated: Window, where: Mapping[str, str], period_hours: int
    ) -> dict[Version, dict[int | str, Figures]]:
        periods = _periods(rated, period_hours)
        middle = periods[len(periods) // 2] if periods else 0

        def groups(part: Slice, hour: int) -> Sequence[int | str]:
            if any(value_of(part, name) != value for name, value in where.items()):
                return []
            period = hour // period_hours
            return ["all", period, "before" if period < middle else "after"]

        return read_figures(self._db, rated, groups, period_hours, with_labels=False)


class _Share:
    """Works out one problem's share of the runs that its evaluator version judged."""

    def __init__(
        self,
        problem: Problem,
        version: Version,
        members: Sequence[Members],
        unsorted: Sequence[Members],
        totals: Mapping[int | str, Figures],
    ) -> None:
        self._problem = problem
        self._version = version
        self._members, self._unsorted = (
            [each for each in some if each.version == version.version] for some in (members, unsorted)
        )
        self._totals = totals

    def in_period(self, periods: range) -> ProblemInPeriod:
        count, steps = sum(each.results for each in self._members), Counter[str]()
        for each in self._members:
            steps[each.step or ""] += each.results
        tool = next((name for name, times in steps.items() if name and 2 * times > count), None)
        half = len(periods) // 2
        before, after = self._rate("before", periods[:half]), self._rate("after", periods[half:])
        return ProblemInPeriod(
            self._problem,
            self._version,
            count,
            self._rate("all", periods),
            [self._share(period, range(period, period + 1)) for period in periods],
            difference(before, after) if before and after else None,
            tool if self._problem.kind != "other" else None,
        )

    def _total(self, group: int | str) -> float:
        """The weight of the runs that it is a share of, or 0 if there are none."""
        if (figures := self._totals.get(group)) is None:
            return 0
        if self._problem.kind == "error":
            return max(0, figures.total_weight)
        return max(0, figures.passed.weight + figures.failed.weight) if figures.judged else 0

    def _share(self, group: int | str, periods: range) -> float | None:
        total = self._total(group)
        return min(1.0, self._weight(self._members, periods) / total) if total else None

    def _rate(self, group: int | str, periods: range) -> Interval | None:
        if (share := self._share(group, periods)) is None:
            return None
        figures, total, is_error = self._totals[group], self._total(group), self._problem.kind == "error"
        waiting = self._weight(self._unsorted, periods) / total
        squares = (
            figures.passed.weight_squared
            + figures.failed.weight_squared
            + max(0, figures.gaps.unseen_weight_squared)
        )
        runs = (
            figures.judged + figures.classified.runs + figures.errors + figures.skipped
            if is_error
            else total**2 / squares
        )
        rate, unknown = proportion(share * runs, runs), 0 if is_error else figures.uncovered_share
        # Failures that are not sorted yet, and runs that nothing is known of, may all be this problem.
        return Interval(
            rate.estimate, rate.low * (1 - unknown), min(1.0, rate.high + waiting) * (1 - unknown) + unknown
        )

    def _weight(self, members: Sequence[Members], periods: range) -> float:
        """A check counts every run at weight 1, and each of its fails is kept."""
        is_exact = not self._version.is_judge and self._problem.kind != "error"
        return sum(each.counted if is_exact else each.weight for each in members if each.period in periods)


def _period_hours(hours: int) -> int:
    """Half a day or whole days where that is near enough, as those are added up already."""
    length = max(1, math.ceil(hours / _PERIODS))
    return length if length < 9 else 12 if length < 18 else 24 * round(length / 24)


def _periods(window: Window, period_hours: int) -> range:
    first, end = window.hours_touched
    return range(first // period_hours, (end - 1) // period_hours + 1) if first < end else range(0)


def _recency(version: Version, totals: Mapping[int | str, Figures]) -> tuple[int, float, str]:
    """The latest version has the latest runs or, as after `rejudge`, is the newest of those that have."""
    last = max((period for period in totals if isinstance(period, int)), default=-1)
    return last, version.first_seen, version.version


def _missing_failures(
    grouped: Mapping[tuple[str, str], Sequence[Members]],
    known: Mapping[str, Problem],
    totals: Mapping[Version, Mapping[int | str, Figures]],
) -> defaultdict[Version, list[Members]]:
    """Those that count in a pass rate and are no longer stored, as after `forget`."""
    stored: defaultdict[tuple[str, str, int], list[Members]] = defaultdict(list)
    for (name, _), members in grouped.items():
        for each in members if name not in known or known[name].kind != "error" else ():
            stored[each.evaluator, each.version, each.period].append(each)
    missing: defaultdict[Version, list[Members]] = defaultdict(list)
    for version, of_version in totals.items():
        for period, figures in of_version.items():
            if isinstance(period, int):
                there = stored[version.evaluator, version.version, period]
                weight = figures.failed.weight - sum(each.weight for each in there)
                if (runs := figures.failed.runs - sum(each.counted for each in there)) > 0:
                    missing[version].append(
                        Members(UNSORTED, *version[:2], None, period, runs, max(0, weight), runs, 0)
                    )
    return missing


def _unsorted(evaluator: str) -> Problem:
    description = "Failures that have not been put under a problem yet."
    return Problem(UNSORTED_ID, evaluator, "other", "Not yet sorted", description)


def _commonest_first(each: ProblemInPeriod) -> tuple[bool, float, int, str]:
    share = each.rate.estimate if each.rate else 0
    return each.is_of_earlier_version, -share, -each.count, each.problem.name


def _moment(at: float | None) -> str | None:
    return None if at is None else datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
