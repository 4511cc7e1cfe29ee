"""One problem's share of its evaluator's runs, with its interval and its trend."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import yaml

from agentlens_otel.reporting.figures import Figures, interval_json
from agentlens_otel.store.problems import UNSORTED, Members, Problem
from agentlens_otel.store.rates import Version
from agentlens_otel.store.results import RunKey
from agentlens_otel.trust.intervals import Interval, difference, proportion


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


class Share:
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


def missing_failures(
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


def _moment(at: float | None) -> str | None:
    return None if at is None else datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
