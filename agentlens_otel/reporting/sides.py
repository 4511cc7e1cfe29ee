"""Reading the two sides of a comparison: each evaluator's verdicts, from one of its versions."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from agentlens_otel.reporting.figures import Figures
from agentlens_otel.reporting.kept_runs import (
    KeptRuns,
    Selection,
    agrees_with_counts,
    members,
    parts_of_slice,
)
from agentlens_otel.reporting.rates import value_of
from agentlens_otel.store import rates as stored
from agentlens_otel.store.database import Database
from agentlens_otel.store.problems import Problem
from agentlens_otel.store.rates import Sums, Version
from agentlens_otel.store.run_parts import CountedResult
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.windows import HOUR, Window
from agentlens_otel.trust.changes import ProblemShift, Table, Verdicts
from agentlens_otel.trust.two_sides import Rows, Shift

SumsByVersion = dict[tuple[str, str], list[Sums]]
# The share of a side's failures that may still wait to be sorted.
_FEW_UNSORTED = 0.1
_DECIDED = ("pass", "fail", "classified")


def read_sums(db: Database, window: Window, where: Mapping[str, str]) -> SumsByVersion:
    found: SumsByVersion = defaultdict(list)
    for version, sums in stored.sums(db, window, None):
        found[version].append(sums)
    return narrowed(found, where)


def narrowed(sums: SumsByVersion, where: Mapping[str, str]) -> SumsByVersion:
    def matches(part: Slice) -> bool:
        return all(value_of(part, name) == value for name, value in where.items())

    return {version: kept for version, own in sums.items() if (kept := [s for s in own if matches(s.slice)])}


def figures_of(sums: Iterable[Sums]) -> Figures:
    figures = Figures()
    for each in sums:
        figures.add_sums(each)
    return figures


@dataclass(frozen=True, slots=True)
class Sides:
    """The runs before and after, with their hourly sums."""

    selections: tuple[Selection, Selection]
    sums: tuple[SumsByVersion, SumsByVersion]
    # Checks are counted by the hour. These are their counts for an hour that lies on both sides.
    between: SumsByVersion

    @property
    def dimensions(self) -> set[str]:
        slices = {sums.slice for side in self.sums for own in side.values() for sums in own}
        return {name for part in slices for name, _ in part.dimensions}

    def figures(self, version: Version) -> list[Figures]:
        return [figures_of(side.get(version[:2], ())) for side in self.sums]

    def depends_on_split_hour(self, version: Version) -> bool:
        split = figures_of(self.between.get(version[:2], ())).judged
        return split > min(side.judged for side in self.figures(version)) / 4

    def least(self, version: Version) -> int:
        """How many results the smaller side has, counting an hour that lies on both."""
        return min(
            sum(
                s.results
                for s in (*side.get(version[:2], ()), *self.between.get(version[:2], ()))
                if s.outcome in _DECIDED
            )
            for side in self.sums
        )


def sides_in_time(db: Database, start: float, middle: float, where: Mapping[str, str]) -> Sides:
    before, after = Window(start, middle), Window(middle)
    low, high = math.floor(middle / HOUR) * HOUR, math.ceil(middle / HOUR) * HOUR
    checks = {each[:2] for each in stored.versions(db) if not each.is_judge}

    def read(of_judges: Window | None, of_checks: Window) -> SumsByVersion:
        judged = read_sums(db, of_judges, where) if of_judges else {}
        counted = read_sums(db, of_checks, where) if of_checks.bounds[0] < of_checks.bounds[1] else {}
        return {key: own for key, own in judged.items() if key not in checks} | {
            key: own for key, own in counted.items() if key in checks
        }

    return Sides(
        (Selection(before, where), Selection(after, where)),
        (read(before, Window(start, low)), read(after, Window(high))),
        read(None, Window(low, high)),
    )


def shared_version(sides: Sides, versions: Sequence[Version]) -> Version | None:
    """Of an evaluator's versions, the newest that has seen a fair amount of both sides."""
    most = max(map(sides.least, versions))
    return next(each for each in versions if sides.least(each) >= most / 2) if most else None


def totals_table(sums: Sequence[Sequence[Sums]]) -> Table:
    rows, slices = [], []
    for is_after, side in enumerate(sums):
        for each in side:
            # The runs of great weight that happened not to be sampled add to the uncertainty.
            is_unseen = each.outcome == "thinned" and each.weight_squared > 0
            if is_unseen or (each.outcome in ("pass", "fail") and each.results > 0):
                rows.append(
                    (bool(is_after), each.outcome == "fail", each.weight, each.weight_squared, each.results)
                )
                slices.append(each.slice)
    return Table(Rows.of_sums(rows), members(slices, parts_of_slice))


def read_verdicts(sides: Sides, kept: KeptRuns, version: Version, classifiers: Sequence[Version]) -> Verdicts:
    key = version[:2]
    totals = totals_table([side.get(key, ()) for side in sides.sums])
    runs = kept.table(version, kept.verdicts(version), classifiers)
    if not version.is_judge and sides.depends_on_split_hour(version):
        everything = [sums for side in (*sides.sums, sides.between) for sums in side.get(key, ())]
        as_one = replace(runs.rows, is_after=np.zeros_like(runs.rows.is_after))
        if agrees_with_counts(as_one.shift().before, totals_table([everything]).rows.shift().before):
            return Verdicts(runs)
        return Verdicts(totals, runs, is_fair=False)
    shift = runs.rows.shift()
    is_fair = version.is_judge or all(map(agrees_with_counts, shift, totals.rows.shift()))
    return Verdicts(totals, runs, is_fair and shift.has_both_sides)


def problem_shifts(
    kept: KeptRuns, version: Version, verdicts: Verdicts, problems: Mapping[str, Problem]
) -> dict[str, ProblemShift] | None:
    """None unless nearly all the failures of both sides were sorted against one list."""
    judged = kept.verdicts(version)
    if not version.is_judge and verdicts.runs:
        judged = [each for each in judged if each.outcome == "fail"]
        rows = _with_counted_passes(kept.rows(version, judged), verdicts.totals.rows.shift())
    else:
        rows = (verdicts.runs or verdicts.totals).rows
    sorted_into = _sorted_into(judged)
    padding = [""] * (len(rows.weight) - len(judged))
    unsorted = np.array([name is None for name in (*sorted_into, *padding)], bool)
    for side in (rows.is_after, ~rows.is_after):
        if rows.weight @ (side & unsorted) > _FEW_UNSORTED * (rows.weight @ (side & rows.failed)):
            return None
    shifts, names = {}, np.array([name or "" for name in (*sorted_into, *padding)])
    for name in sorted(problems.keys() & filter(None, sorted_into)):
        seen = replace(rows, failed=names == name, keeps_every_failure=False).shift()
        against = unsorted & (rows.is_after != (seen.change > 0))
        least = replace(rows, failed=(names == name) | against, keeps_every_failure=False).shift()
        if least.change * seen.change > 0:
            shifts[name] = ProblemShift(seen, least)
    return shifts


def _sorted_into(judged: Sequence[CountedResult]) -> list[str | None]:
    """Each failure's problem, or None unless it was sorted against the usual list. Empty for a pass."""
    editions = Counter(each.problem_edition for each in judged if each.problem)
    usual = max(filter(None, editions), key=editions.__getitem__, default=None)
    return [
        ""
        if result.outcome != "fail"
        else result.problem
        if result.problem and result.problem_edition in (None, usual)
        else None
        for result in judged
    ]


def _with_counted_passes(failures: Rows, counted: Shift) -> Rows:
    """A check keeps every failure and counts every pass. The passes shrink as the failures were thinned."""
    ones, passes = np.ones(len(failures.weight)), []
    for is_after, side in enumerate(counted):
        all_failures = side.failed * side.weight
        read = np.count_nonzero(failures.is_after == is_after)
        count = (side.weight - all_failures) * (read / all_failures if all_failures else 1)
        passes.append((bool(is_after), False, count, count, count))
    return replace(failures, weight=ones, squares=ones).joined(Rows.of_sums(passes))
