"""The report by tool, model or category, from the kept runs: the hourly sums do not know these."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from agentlens_otel.model import OUTCOMES
from agentlens_otel.reporting.figures import Figures
from agentlens_otel.reporting.kept_runs import KeptRuns, Selection, agrees_with_counts, can_group
from agentlens_otel.reporting.report import VersionReport
from agentlens_otel.reporting.side_by_side import Side
from agentlens_otel.store.categories import CATEGORY
from agentlens_otel.store.database import Database
from agentlens_otel.store.rates import Sums, Version
from agentlens_otel.store.slices import Slice
from agentlens_otel.trust.changes import OVERLAPPING
from agentlens_otel.trust.two_sides import Column, Share

_MOST_RUNS = 50_000


@dataclass(slots=True)
class _PartFigures(Figures):
    """The figures of a tool, model or category. Nothing says which had the runs without a result."""

    uncovered: float = 0

    @property
    def uncovered_share(self) -> float:
        return self.uncovered

    @property
    def label_warnings(self) -> list[str]:
        return ["rates by tool, model or category are uncorrected for judge error"] if self.judged else []


def broken_down(
    db: Database, reports: Sequence[VersionReport], by: str, selection: Selection
) -> list[VersionReport]:
    """`by` is `tool`, `model` or the name of a classifier."""
    classifier = None if by in OVERLAPPING else _main_version(reports, by)
    kept = KeptRuns(db, [selection], (report.version.evaluator for report in reports), _MOST_RUNS)
    basis = f"{_MOST_RUNS:,} kept runs chosen at random" if kept.is_thinned else "the kept runs"
    notes = [f"By {by}: the counts are of {basis}. The rates allow for sampling, and use no labels."]
    if classifier and sum(report.version.evaluator == by for report in reports) > 1:
        notes.append(f"By {by}: the categories are those of its version {classifier.version.version}.")

    def with_sides(report: VersionReport) -> VersionReport:
        version = report.version
        if version.evaluator == by and classifier:
            return replace(report, by=by)
        if refusal := _refusal(kept, report, by, classifier):
            return replace(report, by=by, by_notes=[f"No rates by {by} for {version.evaluator}: {refusal}."])
        sides = sorted(_sides(kept, report, by, classifier), key=lambda side: -side.figures.total_weight)
        none = [] if sides else [f"No rates by {by} for {version.evaluator}: none of its kept runs has one."]
        return replace(report, by=by, sides=sides, by_notes=none or notes)

    return list(map(with_sides, reports))


def _main_version(reports: Sequence[VersionReport], name: str) -> VersionReport | None:
    """The newest that has classified a fair amount of the period. Versions' categories are never mixed."""
    own = [report for report in reports if report.version.evaluator == name]
    counts = [sum(sums.runs for sums in report.overall.categories.values()) for report in own]
    return next((report for report, count in zip(own, counts, strict=True) if count >= max(counts) / 2), None)


def _refusal(kept: KeptRuns, report: VersionReport, by: str, classifier: VersionReport | None) -> str | None:
    version, figures = report.version, report.overall
    if classifier and not can_group(version, classifier.version):
        return f"it judges conversations, whose turns may differ in {by}; give {by} `scope: conversation`"
    if version.is_judge or not figures.judged:
        return None
    counted = Share(figures.failed.runs / figures.judged, figures.judged)
    if agrees_with_counts(kept.rows(version, kept.verdicts(version)).shift().before, counted):
        return None
    return "the stored runs are no fair sample of its runs; raise `sampling.rate`, or ask for a later period"


def _sides(
    kept: KeptRuns, report: VersionReport, by: str, classifier: VersionReport | None
) -> Iterator[Side]:
    version: Version = report.version
    results = kept.results(version)
    table = kept.table(version, results, [classifier.version] if classifier else [])
    outcomes = np.array([result.outcome for result in results])
    categories = np.array([result.category or "" for result in results])
    kinds: dict[str, Column] = {name: outcomes == name for name in OUTCOMES}
    kinds |= {CATEGORY + name: categories == name for name in report.overall.categories}
    scores, costs = (
        np.array([getattr(result, name) or 0 for result in results]) for name in ("score", "cost_usd")
    )
    uncovered = max(each.overall.uncovered_share for each in (report, classifier or report))
    for part in (part for part in table.parts if part.factor == by):
        rows, figures = table.rows.scaled(table.inside(part)), _PartFigures(uncovered=uncovered)
        for kind, members in kinds.items():
            if count := np.count_nonzero(inside := members & (rows.weight > 0)):
                totals = (
                    column @ inside for column in (rows.weight, rows.squares, rows.weight * scores, costs)
                )
                figures.add_sums(Sums(Slice(), kind, 0, int(count), *map(float, totals)))
        if share := table.rows.shift(table.inside(part) * (kinds["pass"] | kinds["fail"])).before.size:
            _set_size(figures, share)
        if figures.total_weight:
            yield Side(part.value, figures)


def _set_size(figures: Figures, size: float) -> None:
    """Make the rate's interval that of so many independent runs, which allows for conversations too."""
    passed, failed = figures.passed, figures.failed
    factor = (passed.weight + failed.weight) ** 2 / size / (passed.weight_squared + failed.weight_squared)
    passed.weight_squared *= factor
    failed.weight_squared *= factor
