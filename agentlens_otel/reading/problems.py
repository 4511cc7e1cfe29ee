"""The kinds of failure in a period, each with its share of its evaluator's runs."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from agentlens_otel.reading.problem_shares import ProblemInPeriod, Share, missing_failures
from agentlens_otel.reporting.figures import Figures
from agentlens_otel.reporting.rates import read_figures, value_of
from agentlens_otel.store.database import Database
from agentlens_otel.store.problems import HALF_DAY, UNSORTED, UNSORTED_ID, Members, Problem, Problems
from agentlens_otel.store.rates import Version, versions
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.sample import complete_part
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.windows import ALL_TIME, HOUR, Window

_EXAMPLES = 5
_PERIODS = 14
_ONE_PERIOD = HALF_DAY * 2.0**24
_NOWHERE: Mapping[str, str] = {}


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
        missing = missing_failures(grouped, known, totals)
        for (name, of), members in grouped.items():
            problem = known.get(name) if name != UNSORTED else _unsorted(of)
            if problem and problem.state in states:
                version = max({by_key[of, each.version] for each in members}, key=recency.__getitem__)
                may_join = name != UNSORTED and problem.kind in ("named", "other")
                waiting = [
                    *(grouped.get((UNSORTED, of), []) if may_join else []),
                    *(missing[version] if problem.kind != "error" else []),
                ]
                own = Share(problem, version, members, waiting, totals.get(version, {}))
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


def _unsorted(evaluator: str) -> Problem:
    description = "Failures that have not been put under a problem yet."
    return Problem(UNSORTED_ID, evaluator, "other", "Not yet sorted", description)


def _commonest_first(each: ProblemInPeriod) -> tuple[bool, float, int, str]:
    share = each.rate.estimate if each.rate else 0
    return each.is_of_earlier_version, -share, -each.count, each.problem.name
