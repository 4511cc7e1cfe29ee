"""Finding where runs got worse or better, with few false findings however much is tried."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from agentlens_otel.trust.fitting import best_fitting
from agentlens_otel.trust.mix import Mix, Part, Split, best_mix, has_moved, traffic_shift
from agentlens_otel.trust.two_sides import Column, Rows, Shift

OVERALL = Part("overall", "")
PROBLEM = "problem"
# A run may have several values of these.
OVERLAPPING = ("tool", "model")
# The chance of any false finding is at most the sum, 5%. Each is divided among its tests (Bonferroni),
# so that a hundred tools do not drown the few overall rates.
_FALSE_FINDINGS = {"overall": 0.01, "problem": 0.01, "part": 0.03}
# For a part that has passed that test, and is tested again without the runs of a stronger finding.
_STILL_CHANGED = 0.005


@dataclass(frozen=True, slots=True)
class Table:
    """Rows, and which of them are in each part."""

    rows: Rows
    parts: Mapping[Part, Column] = field(default_factory=dict)
    # For a factor that was sampled in its own right: what scales the rows to those that it saw.
    known: Mapping[str, Column] = field(default_factory=dict)

    def inside(self, part: Part) -> Column:
        if part == OVERALL:
            return np.ones(len(self.rows.weight))
        return self.parts.get(part, False) * self._known(part.factor)

    def outside(self, part: Part) -> Column:
        return self._known(part.factor) - self.inside(part)

    def _known(self, factor: str) -> Column:
        return self.known[factor] if factor in self.known else np.ones(len(self.rows.weight))

    def splits(self, besides: Part) -> Iterator[Split]:
        together: dict[object, dict[Part, Column]] = {}
        for part, members in self.parts.items():
            if part != besides:
                together.setdefault(part if part.factor in OVERLAPPING else part.factor, {})[part] = members
        for parts in together.values():
            yield Split(parts, self._known(next(iter(parts)).factor))


class ProblemShift(NamedTuple):
    """A problem's share of the runs. `least` takes each unsorted failure to speak against the change."""

    seen: Shift
    least: Shift


@dataclass(frozen=True, slots=True)
class Verdicts:
    """What one evaluator version said on both sides."""

    # Of all runs, in the parts that are summed as runs come in.
    totals: Table
    # Single runs, which also know their tools, models, categories and conversations.
    runs: Table | None = None
    # False if those runs are a biased choice, and good only for what they say of conversations.
    is_fair: bool = True
    problems: Mapping[str, ProblemShift] = field(default_factory=dict)

    @property
    def finest(self) -> Table:
        return self.runs if self.runs and self.is_fair else self.totals

    def shift(self, part: Part, *, outside: bool = False) -> Shift:
        """From the totals where they have the part."""
        select = Table.outside if outside else Table.inside
        if not self.is_summed(part):
            return self.finest.rows.shift(select(self.finest, part))
        return self.totals.rows.shift(select(self.totals, part), self.linkage(part, outside=outside))

    def is_summed(self, part: Part) -> bool:
        return part == OVERALL or part in self.totals.parts

    def linkage(self, part: Part, *, outside: bool = False) -> float | None:
        if self.runs is None:
            return None
        select = Table.outside if outside else Table.inside
        summed = self.totals.rows.scaled(select(self.totals, part))
        failed = summed.weight @ summed.failed / (summed.weight.sum() or 1)
        return self.runs.rows.scaled(select(self.runs, part)).linkage(float(failed))


@dataclass(frozen=True, slots=True)
class Change:
    """A part whose share of failures changed by more than chance explains."""

    part: Part
    shift: Shift
    # What findings are ranked by.
    strength: float
    mix: Mix | None = None
    # Parts with so nearly the same runs that any of them may be the cause.
    lookalikes: Sequence[Part] = ()
    # For the overall rate: the parts without whose runs no clear change is left.
    comes_from: Sequence[Part] = ()


def find_changes(evaluators: Sequence[Verdicts]) -> list[list[Change]]:
    """For each evaluator, the strongest first."""
    tried = [_tried(verdicts) for verdicts in evaluators]
    tests = Counter(_family(part) for shifts in tried for part in shifts)
    found = []
    for verdicts, shifts in zip(evaluators, tried, strict=True):
        clear = {
            part: shift
            for part, shift in shifts.items()
            if shift.p_value < _FALSE_FINDINGS[_family(part)] / tests[_family(part)]
        }
        found.append(_explained(verdicts, clear, len(shifts)) if clear else [])
    return found


def _family(part: Part) -> str:
    return "overall" if part == OVERALL else "problem" if part.factor == PROBLEM else "part"


def _tried(verdicts: Verdicts) -> dict[Part, Shift]:
    parts = dict.fromkeys([OVERALL, *verdicts.finest.parts, *verdicts.totals.parts])
    shifts = {part: verdicts.shift(part) for part in parts}
    shifts |= {Part(PROBLEM, name): each.least for name, each in verdicts.problems.items()}
    return {part: shift for part, shift in shifts.items() if shift.could_show_change}


def _explained(verdicts: Verdicts, clear: Mapping[Part, Shift], tests: int) -> list[Change]:
    overall = clear.get(OVERALL)
    suspects = {
        part: shift
        for part, shift in clear.items()
        if _family(part) == "part" and _stands_out(shift, verdicts.shift(part, outside=True), overall, tests)
    }
    mixes = {part: _mix_within(verdicts, part) for part in (*suspects, *([OVERALL] if overall else []))}
    suspects = {
        part: shift for part, shift in suspects.items() if not _shares_a_move(verdicts, part, mixes[part])
    }
    located, rest = _locate(verdicts.finest, suspects)
    located = [replace(each, mix=mixes[each.part]) for each in located]
    general = [
        Change(part, verdicts.problems[part.value].seen, shift.evidence)
        for part, shift in clear.items()
        if part.factor == PROBLEM
    ]
    if overall:
        causes = [each.part for each in located if each.shift.change * overall.change > 0]
        is_explained = not _has_changed_like(rest.shift(), overall, 0.05)
        general.append(Change(OVERALL, overall, overall.evidence, mixes[OVERALL], (), causes * is_explained))
    if located and not (located[0].mix and located[0].mix.is_whole):
        # Where a change lies says more than its echo in the overall rate or in a problem.
        echoes = (each.strength for each in general if each.shift.change * located[0].shift.change > 0)
        strongest = max([*echoes, *(each.strength for each in located)])
        located[0] = replace(located[0], strength=strongest)
    return sorted([*located, *general], key=lambda each: -each.strength)


def _stands_out(inside: Shift, outside: Shift, overall: Shift | None, tests: int) -> bool:
    """When all runs got worse alike, no tool is to blame."""
    if not outside.has_both_sides:
        return False
    if overall is None or overall.change * inside.change < 0:
        return True
    excess = (inside.change - outside.change) * (1 if inside.change > 0 else -1)
    return bool(excess / (inside.variance + outside.variance) ** 0.5 > NormalDist().inv_cdf(1 - 0.05 / tests))


def _mix_within(verdicts: Verdicts, part: Part) -> Mix | None:
    mixes = []
    if verdicts.is_summed(part):
        totals = verdicts.totals
        mixes.append(
            best_mix(totals.rows.scaled(totals.inside(part)), totals.splits(part), verdicts.linkage(part))
        )
    if (runs := verdicts.finest) is not verdicts.totals:
        splits = (
            each for each in runs.splits(part) if not (mixes and each.parts.keys() & verdicts.totals.parts)
        )
        mixes.append(best_mix(runs.rows.scaled(runs.inside(part)), splits))
    return max(
        filter(None, mixes),
        key=lambda mix: (mix.is_whole, mix.part.factor not in OVERLAPPING, mix.explained),
        default=None,
    )


def _shares_a_move(verdicts: Verdicts, part: Part, mix: Mix | None) -> bool:
    """Whether a part changed only through a move in traffic that the other runs had too."""
    table = verdicts.finest
    if not (mix and mix.is_whole and mix.part in table.parts):
        return False
    others = table.rows.scaled(table.outside(part) * table.known.get(mix.part.factor, 1))
    traffic = traffic_shift(others, table.parts[mix.part], None)
    return has_moved(traffic) and traffic.change * mix.traffic.change > 0


def _locate(table: Table, suspects: Mapping[Part, Shift]) -> tuple[list[Change], Rows]:
    """Take the part that explains most, set its runs aside, and go on with those that still changed."""
    rows, left, located = table.rows, dict(suspects), []
    while left:
        best = best_fitting(rows, {part: (table.inside(part) > 0, shift) for part, shift in left.items()})
        shift, rest = left.pop(best), rows.scaled(table.outside(best))
        echoes = [part for part in left if not _outlasts(rows, rest, table.inside(part), left[part])]
        lookalikes = [
            part
            for part in echoes
            if left[part].change * shift.change > 0
            and not _has_changed_like(rows.shift(table.inside(best) * table.outside(part)), shift, 0.05)
            and rest.weight @ table.inside(part) < rows.weight @ table.inside(best) / 4
        ]
        located.append(Change(best, shift, shift.evidence, lookalikes=lookalikes))
        rows, left = rest, {part: each for part, each in left.items() if part not in echoes}
    return located, rows


def _outlasts(rows: Rows, rest: Rows, inside: Column, shift: Shift) -> bool:
    left = rest.shift(inside)
    # A change that only the totals are large enough to show stands if its runs are mostly other ones.
    is_apart = rest.weight @ inside >= 0.8 * (rows.weight @ inside) and left.change / shift.change > 0.7
    return is_apart or _has_changed_like(left, shift, _STILL_CHANGED)


def _has_changed_like(shift: Shift, other: Shift, p_value: float) -> bool:
    return shift.change * other.change > 0 and shift.p_value < p_value
