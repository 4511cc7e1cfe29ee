"""Comparing two sides under every evaluator, and saying what could not be compared."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from agentlens_otel.reporting.figures import Figures
from agentlens_otel.reporting.findings import Compared, Finding, State, percent
from agentlens_otel.reporting.kept_runs import KeptRuns, can_group
from agentlens_otel.reporting.sides import Sides, figures_of, problem_shifts, read_verdicts, shared_version
from agentlens_otel.store.categories import classifiers
from agentlens_otel.store.database import Database
from agentlens_otel.store.problems import Problems
from agentlens_otel.store.rates import Version, versions
from agentlens_otel.trust.changes import OVERALL, OVERLAPPING, PROBLEM, Change, Verdicts, find_changes

# Of each side. It bounds the work, however large the store.
MOST_RUNS = 5000
# If a fall of this much in a pass rate cannot be ruled out, "no change" would mislead.
_TOO_WIDE = 0.1
_MUCH_UNCOVERED = 0.1
_REJUDGE = "`agentlens-otel rejudge` has the current version judge the earlier runs"


class Comparison(NamedTuple):
    """What `compare` gives. `runs_read` says how much work it was."""

    findings: Sequence[Finding]
    evaluators: Sequence[Compared]
    notes: Sequence[str]
    runs_read: int


def compare(db: Database, sides: Sides, evaluator: str | None) -> Comparison:
    chosen, apart = _choose_versions(db, sides)
    has_categories, dimensions = classifiers(db), sides.dimensions
    # A classifier cannot be a factor under a name that already is one.
    taken = {OVERALL.factor, PROBLEM, *OVERLAPPING, "agent", "service", *dimensions}
    grouping = [each for each in chosen if each[:2] in has_categories and each.evaluator not in taken]
    rated = [
        each for each in chosen if evaluator in (None, each.evaluator) and _count(sides, each, "pass", "fail")
    ]
    # An evaluator that failed no run has nothing to locate.
    wanted = [each for each in rated if _count(sides, each, "fail") or sides.depends_on_split_hour(each)]
    names = [each.evaluator for each in (*wanted, *grouping)]
    kept = KeptRuns(db, sides.selections if wanted else [], names, MOST_RUNS)
    problems = {
        each.id: each for each in Problems(db).all() if each.state != "muted" and each.kind != "other"
    }

    tested, unsorted, unfair = [], [], []
    for version in rated:
        verdicts = read_verdicts(
            sides, kept, version, [each for each in grouping if can_group(version, each)]
        )
        if version in wanted and verdicts.shift(OVERALL).has_both_sides:
            shifts = problem_shifts(kept, version, verdicts, problems)
            if shifts is None and any(each.evaluator == version.evaluator for each in problems.values()):
                unsorted.append(version.evaluator)
            if not verdicts.is_fair:
                unfair.append(version.evaluator)
            verdicts = replace(verdicts, problems=shifts or {})
        tested.append(verdicts)
    found = find_changes(tested)

    findings = [
        Finding(
            version,
            change,
            problems[change.part.value].name if change.part.factor == PROBLEM else None,
            any(each.evaluator == change.part.factor for each in grouping),
            change.part.factor in set(OVERLAPPING) - dimensions,
        )
        for version, changes in zip(rated, found, strict=True)
        for change in changes
    ]
    findings.sort(key=lambda each: -each.change.strength)
    compared = list(map(_compared, rated, tested, found))
    compared += [
        Compared(version.evaluator, state)
        for version, state in apart.items()
        if evaluator in (None, version.evaluator) and _count(sides, version, "pass", "fail")
    ]
    notes = [
        *_apart_notes(apart, evaluator, sides),
        *_gap_notes(sides, rated, compared),
        *_model_notes(tested, found),
    ]
    if unsorted:
        notes.append(
            f"The problems of {', '.join(unsorted)} were not compared, because the failures of both sides "
            "have not been sorted against the same list. A running receiver or worker sorts them."
        )
    if unfair:
        notes.append(
            f"For {', '.join(unfair)}, tools, models and categories were not compared, because the stored "
            "runs are no fair sample. A higher `sampling.rate` keeps more passing runs, and `retention` "
            "keeps them longer."
        )
    if kept.is_thinned:
        notes.append(
            f"Tools, models, categories and problems were compared on {MOST_RUNS:,} random runs a side."
        )
    return Comparison(findings, compared, notes, len(kept))


def _count(sides: Sides, version: Version, *outcomes: str) -> int:
    every = (sums for side in (*sides.sums, sides.between) for sums in side.get(version[:2], ()))
    return sum(sums.results for sums in every if sums.outcome in outcomes)


def _choose_versions(db: Database, sides: Sides) -> tuple[list[Version], dict[Version, State]]:
    """One version of each evaluator, judges first; and for each that has none on both sides, why."""
    chosen, apart = [], dict[Version, State]()
    seen = (each for each in versions(db) if _count(sides, each, "pass", "fail", "classified"))
    for _, same in groupby(seen, lambda each: each.evaluator):
        own = list(same)
        on_sides = [any(_decided(sides, each, side) for each in own) for side in (0, 1)]
        if (version := shared_version(sides, own)) and not _is_mostly_apart(sides, own, version):
            chosen.append(version)
        else:
            apart[own[0]] = "different_versions" if all(on_sides) else "too_little_data"
    return sorted(chosen, key=lambda each: not each.is_judge), apart


def _decided(sides: Sides, version: Version, side: int) -> int:
    figures = figures_of(sides.sums[side].get(version[:2], ()))
    return figures.judged + figures.classified.runs


def _is_mostly_apart(sides: Sides, own: Sequence[Version], shared: Version) -> bool:
    """A version that changed along with the release has often seen a handful of the other side's runs."""
    least = min(sum(_decided(sides, each, side) for each in own) for side in (0, 1))
    return sides.least(shared) < min(30, least / 2)


def _compared(version: Version, verdicts: Verdicts, changes: Sequence[Change]) -> Compared:
    shift = verdicts.shift(OVERALL)
    if not shift.has_both_sides:
        return Compared(version.evaluator, "too_little_data", version)
    is_vague = shift.interval.width / 2 > _TOO_WIDE or shift.interval.high > 1.5 * _TOO_WIDE
    state: State = "changed" if changes else "too_little_data" if is_vague else "no_change_found"
    return Compared(version.evaluator, state, version, shift)


def _apart_notes(apart: Mapping[Version, State], evaluator: str | None, sides: Sides) -> Iterator[str]:
    for version, state in apart.items():
        name = version.evaluator
        if evaluator not in (None, name):
            continue
        if state == "different_versions":
            hint = f" {_REJUDGE}." if version.is_judge else " Checks cannot be run again by `rejudge`."
            yield f"{name} was not compared: the two sides were judged by different versions of it.{hint}"
        else:
            hint = f" {_REJUDGE}." if version.is_judge and _decided(sides, version, 1) else ""
            yield f"{name} was not compared: it has results on only one side.{hint}"


def _gap_notes(sides: Sides, rated: Sequence[Version], compared: Sequence[Compared]) -> Iterator[str]:
    few = [each for each in compared if each.state == "too_little_data" and each.version]
    if few:
        counts = (
            f"{each.evaluator} ({each.shift.before.seen:,} before, {each.shift.after.seen:,} after)"
            if each.shift
            else each.evaluator
            for each in few
        )
        yield (
            f"Too little data to rule out a large change in {', '.join(counts)}. "
            "Wait for more runs, or sample more of them."
        )
    for version in rated:
        if (share := max(map(_share_without_verdict, sides.figures(version)))) > _MUCH_UNCOVERED:
            yield (
                f"{version.evaluator} has no verdict for {percent(share)} of one side's {version.scope}s, "
                "so this is about the rest. `agentlens-otel report` says why."
            )


def _share_without_verdict(figures: Figures) -> float:
    """Through errors, a full queue or a spent budget. A run that never had its turn is an error too."""
    due = (
        figures.total_weight
        - figures.skipped_weight
        + figures.gaps.weight
        - figures.gaps.weights["unreached"]
    )
    return (
        1 - (figures.passed.weight + figures.failed.weight + figures.classified.weight) / due
        if due > 0
        else 0
    )


def _model_notes(tested: Sequence[Verdicts], found: Sequence[Sequence[Change]]) -> Iterator[str]:
    """A model that was swapped has no runs on both sides, so no finding can name it."""
    for verdicts, changes in zip(tested, found, strict=True):
        if any(change.part == OVERALL for change in changes):
            table, rows = verdicts.finest, verdicts.finest.rows
            old, new = (
                [
                    part.value
                    for part, members in table.parts.items()
                    if part.factor == "model"
                    and rows.weight @ (members & side) > 0.8 * (rows.weight @ side)
                    and rows.weight @ (members & ~side) < 0.2 * (rows.weight @ ~side)
                ]
                for side in (~rows.is_after, rows.is_after)
            )
            if old and new:
                yield f"The model changed too, from {old[0]} to {new[0]}. That may be the cause."
                return
