"""Rates for each evaluator version: overall, and split by a dimension or a period."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from agentlens_otel.model import OUTCOMES
from agentlens_otel.store import rates as stored
from agentlens_otel.store.categories import CATEGORY
from agentlens_otel.store.database import Database
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.windows import Window
from agentlens_otel.trust import rates
from agentlens_otel.trust.agreement import consensus
from agentlens_otel.trust.drawing import labelled_periods
from agentlens_otel.trust.intervals import Interval, difference

Group = TypeVar("Group", bound=Hashable)


@dataclass(slots=True)
class Gaps:
    """The runs that have no verdict. store/hourly.py explains each kind."""

    runs: Counter[str] = field(default_factory=Counter)
    weights: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    unseen_weight_squared: float = 0

    def add(self, sums: stored.Sums) -> None:
        self.runs[sums.outcome] += sums.results
        self.weights[sums.outcome] += sums.weight
        self.unseen_weight_squared += sums.weight_squared

    @property
    def weight(self) -> float:
        """How many runs should have had a say in the rate and had none."""
        return sum(self.weights[gap] for gap in ("no_chance", "unreached", "waiting") if self.runs[gap] > 0)


@dataclass(slots=True)
class Figures:
    """What is known of some runs under one evaluator version."""

    passed: rates.VerdictSums = field(default_factory=rates.VerdictSums)
    failed: rates.VerdictSums = field(default_factory=rates.VerdictSums)
    # Those with a category and no verdict.
    classified: rates.VerdictSums = field(default_factory=rates.VerdictSums)
    # Those with a category, whether or not they have a verdict too.
    categories: dict[str, rates.VerdictSums] = field(default_factory=dict)
    errors: int = 0
    skipped: int = 0
    skipped_weight: float = 0
    total_weight: float = 0
    weighted_score: float = 0
    cost_usd: float = 0
    hand_picked: int = 0
    first_hour: int | None = None
    gaps: Gaps = field(default_factory=Gaps)
    # The runs that had a chance to be labelled, where those are not all of them.
    labelled_part: Figures | None = None
    # Before the first of these times, and after the second, no run had that chance.
    corrected_since: float | None = None
    corrected_until: float | None = None

    def add_sums(self, sums: stored.Sums) -> None:
        if sums.outcome in OUTCOMES:
            self._add_results(sums)
        elif sums.outcome.startswith(CATEGORY):
            own = self.categories.setdefault(sums.outcome.removeprefix(CATEGORY), rates.VerdictSums())
            own.add_runs(sums.results, sums.weight, sums.weight_squared)
        else:
            self.gaps.add(sums)

    def _add_results(self, sums: stored.Sums) -> None:
        if sums.outcome == "error":
            self.errors += sums.results
        elif sums.outcome == "skipped":
            self.skipped += sums.results
            self.skipped_weight += sums.weight
        else:
            self._of(sums.outcome).add_runs(sums.results, sums.weight, sums.weight_squared)
        self.total_weight += sums.weight
        self.weighted_score += sums.weighted_score
        self.cost_usd += sums.cost_usd
        if self.first_hour is None or sums.first_hour < self.first_hour:
            self.first_hour = sums.first_hour

    def add_label(self, label: stored.DrawnLabel) -> None:
        if label.p_review is None:
            self.hand_picked += 1
        else:
            self._of(label.verdict).add_label(
                consensus(label.outcomes) == "pass", label.p_judged, label.p_review
            )

    def _of(self, verdict: str) -> rates.VerdictSums:
        return self.passed if verdict == "pass" else self.failed if verdict == "fail" else self.classified

    @property
    def judged(self) -> int:
        return self.passed.runs + self.failed.runs

    @property
    def only_classifies(self) -> bool:
        """Whether it gave categories and no verdicts, so that it has no pass rate."""
        return self.classified.runs > 0 and not self.judged

    @property
    def category_shares(self) -> dict[str, Interval]:
        """Of the runs that were given a category, the largest first."""
        given = {name: sums for name, sums in self.categories.items() if sums.runs > 0}
        total = sum(sums.weight for sums in given.values())
        squares = sum(sums.weight_squared for sums in given.values()) + max(
            0.0, self.gaps.unseen_weight_squared
        )
        return {
            name: share
            for name, sums in sorted(given.items(), key=lambda item: (-item[1].weight, item[0]))
            if (
                share := rates.widened(
                    rates.weighted_share(sums.weight, total, squares), self.uncovered_share
                )
            )
        }

    @property
    def labelled(self) -> int:
        return self.passed.labels + self.failed.labels

    @property
    def left_out(self) -> int:
        """Runs for which the evaluator's `when` did not hold."""
        return self.gaps.runs["left_out"]

    @property
    def waiting(self) -> int:
        return self.gaps.runs["waiting"]

    @property
    def uncovered_share(self) -> float:
        missing, known = self.gaps.weight, self.passed.weight + self.failed.weight + self.classified.weight
        return missing / (missing + known) if missing else 0

    @property
    def _verdicts(self) -> tuple[rates.VerdictSums, rates.VerdictSums]:
        """With the uncertainty of rarely sampled runs, even if it so happens that none of them was."""
        squares = self.passed.weight_squared + max(0.0, self.gaps.unseen_weight_squared)
        return replace(self.passed, weight_squared=squares), self.failed

    @property
    def judge_rate(self) -> Interval | None:
        return rates.widened(rates.judge_rate(*self._verdicts), self.uncovered_share)

    @property
    def _corrected_verdicts(self) -> tuple[rates.VerdictSums, rates.VerdictSums]:
        passed, failed = (self.labelled_part or self)._verdicts
        return passed.with_labels_of(self.passed), failed.with_labels_of(self.failed)

    @property
    def corrected_rate(self) -> Interval | None:
        """Of the runs that had a chance to be labelled. `label_reach` says which those are."""
        uncovered_share = (self.labelled_part or self).uncovered_share
        return rates.widened(rates.corrected_rate(*self._corrected_verdicts), uncovered_share)

    @property
    def label_reach(self) -> str:
        """A sentence on which runs the corrected rate is about, if those are not all of them."""
        if not (self.labelled_part and self.corrected_rate):
            return ""
        times = {"from": self.corrected_since, "up to": self.corrected_until}
        bounds = [
            f"{word} {datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC" for word, at in times.items() if at
        ]
        return (
            f"The corrected rate is only of the time that labels were drawn "
            f"from{', ' if bounds else ''}{' '.join(bounds)}. "
            f"It leaves out {self.judged - self.labelled_part.judged:,} of the {self.judged:,} judged; "
            "label some of those to bring them in."
        )

    @property
    def labels_to_halve(self) -> int | None:
        return rates.labels_to_halve(*self._corrected_verdicts) if self.uncovered_share < 0.01 else None

    @property
    def mean_score(self) -> float | None:
        return self.weighted_score / (self.passed.weight + self.failed.weight) if self.judged else None

    @property
    def skipped_share(self) -> float:
        return self.skipped_weight / self.total_weight if self.total_weight else 0

    @property
    def label_warnings(self) -> list[str]:
        """Why a judge's corrected rate is missing or rough."""
        if self.judged and not self.labelled:
            return ["no drawn labels yet, so the rate is uncorrected for judge error"]
        warnings = []
        for verb, sums in zip(("passed", "failed"), self._corrected_verdicts, strict=True):
            if sums.runs and not sums.labels:
                warnings.append(f"the corrected rate needs labels on runs that the judge {verb}")
            elif sums.runs and sums.effective_labels < rates.FEW_LABELS - 0.05:
                count = f"{sums.effective_labels:.1f}".removesuffix(".0")
                warnings.append(f"few labels on runs that the judge {verb} ({count} effective)")
        return warnings

    @property
    def coverage_notes(self) -> list[str]:
        """Which runs the rate says nothing about, and why."""
        runs, notes = self.gaps.runs, []
        causes = {
            "no_chance": "came when the judge queue was full or the budget was spent",
            "unreached": "never got their turn (`rejudge` retries those of a judge)",
            "waiting": "still wait for the judge",
        }
        if found := [f"{runs[gap]:,} {cause}" for gap, cause in causes.items() if runs[gap] > 0]:
            extreme = "in any category" if self.only_classifies else "all good or all bad"
            notes.append(
                f"Nothing is known of {self.uncovered_share:.1%} of the runs, so the range allows for them "
                f"being {extreme}: {'; '.join(found)}."
            )
        if self.left_out:
            notes.append(f"Its `when` left out {self.left_out:,} runs as they came in.")
        if runs["unsampled"]:
            notes.append(
                f"{runs['unsampled']:,} runs were sampled for other judges only, as they came in. This "
                "judge's share is set by its `rate`, or else by `sampling`."
            )
        return notes

    def to_json(self, *, is_judge: bool) -> dict[str, Any]:
        return {
            "judged": self.judged,
            "classified": self.classified.runs,
            "categories": {name: share.to_json() for name, share in self.category_shares.items()},
            "labelled": self.labelled,
            "judge_rate": interval_json(self.judge_rate),
            "corrected_rate": interval_json(self.corrected_rate),
            "corrected_since": iso_time(self.corrected_since),
            "corrected_until": iso_time(self.corrected_until),
            "corrected_runs": (self.labelled_part or self).judged if self.corrected_rate else 0,
            "mean_score": self.mean_score,
            "hand_picked": self.hand_picked,
            "errors": self.errors,
            "skipped": self.skipped,
            "skipped_share": self.skipped_share,
            "left_out": self.left_out,
            "waiting": self.waiting,
            "uncovered_share": self.uncovered_share,
            "cost_usd": self.cost_usd,
            "labels_to_halve": self.labels_to_halve,
            "warnings": self.label_warnings if is_judge else [],
        }


def iso_time(at: float | None) -> str | None:
    return None if at is None else datetime.fromtimestamp(at, UTC).isoformat()


def interval_json(interval: Interval | None) -> dict[str, float] | None:
    return interval.to_json() if interval else None


def value_of(part: Slice, dimension: str) -> str:
    """`dimension` is `service`, `agent` or a configured one. An unknown value is empty."""
    return {"service": part.service, "agent": part.agent, **dict(part.dimensions)}.get(dimension, "")


def read_figures(
    db: Database,
    window: Window,
    groups: Callable[[Slice, int], Iterable[Group]],
    period_hours: int | None = None,
    *,
    with_labels: bool = True,
) -> dict[stored.Version, dict[Group, Figures]]:
    """Each version's figures, judges first. `groups` names those that a slice's runs of an hour count in."""
    figures: dict[tuple[str, str], dict[Group, Figures]] = defaultdict(lambda: defaultdict(Figures))
    for version, sums in stored.sums(db, window, period_hours):
        for group in groups(sums.slice, sums.first_hour):
            figures[version][group].add_sums(sums)
    known = sorted(stored.versions(db), key=lambda version: not version.is_judge)
    for each in known:
        if with_labels and each.is_judge and each[:2] in figures:
            _add_labels(db, each[:2], window, groups, period_hours, figures[each[:2]])
    return {each: dict(figures[key]) for each in known if (key := (each.evaluator, each.version)) in figures}


def _add_labels(
    db: Database,
    version: tuple[str, str],
    window: Window,
    groups: Callable[[Slice, int], Iterable[Group]],
    period_hours: int | None,
    figures: dict[Group, Figures],
) -> None:
    """Each period's labels are scaled to stand for that period's runs, and for no others."""
    labels = stored.drawn_labels(db, version, window)
    drawn = [label for label in labels if label.p_review]
    periods = labelled_periods({label.period for label in drawn}, [label.at for label in drawn])
    (since, until), parts = window.bounds, defaultdict[Group, Figures](Figures)
    scaled = [label for label in labels if not label.p_review]

    def verdict_sums(start: float, end: float) -> list[stored.Sums]:
        start, end = max(since, start), min(until, end)
        return stored.version_sums(db, version, Window(start, end), period_hours) if start < end else []

    weights = []
    for start, end in periods:
        found = verdict_sums(start, end)
        for sums in found:
            for group in groups(sums.slice, sums.first_hour):
                parts[group].add_sums(sums)
        own = [label for label in drawn if start <= label.at < end]
        runs = sum(sums.weight for sums in found if sums.outcome in ("pass", "fail"))
        if own and runs:
            share = sum(1 / (label.p_judged * (label.p_review or 1)) for label in own) / runs
            weights += [(label, share) for label in own]
    most = max((share for _, share in weights), default=1)
    scaled += [label._replace(p_review=(label.p_review or 1) * (share / most)) for label, share in weights]
    for label in scaled:
        for group in groups(label.slice, label.hour):
            figures[group].add_label(label)
    partial = {
        group for group, whole in figures.items() if whole.labelled and parts[group].judged < whole.judged
    }
    if not partial:
        return

    def with_verdicts(start: float, end: float) -> set[Group]:
        judged = (sums for sums in verdict_sums(start, end) if sums.outcome in ("pass", "fail"))
        return {group for sums in judged for group in groups(sums.slice, sums.first_hour)}

    first, last = periods[0][0], periods[-1][1]
    before, after = with_verdicts(since, first), with_verdicts(last, until)
    for group in partial:
        figures[group].labelled_part = parts[group]
        figures[group].corrected_since = first if group in before else None
        figures[group].corrected_until = last if group in after else None


class Point(NamedTuple):
    start: float
    figures: Figures


@dataclass(frozen=True, slots=True)
class Side:
    """One value of a dimension, and how it differs from the value that appeared before it."""

    value: str
    figures: Figures
    against: str | None = None
    judge_difference: Interval | None = None
    corrected_difference: Interval | None = None


def side_by_side(values: Mapping[str, Figures]) -> list[Side]:
    """In order of first appearance. Runs without a value come last, and are compared with nothing."""
    names = sorted(filter(None, values), key=lambda name: (values[name].first_hour or 0, natural(name)))
    sides = [Side(name, values[name]) for name in names[:1]]
    for earlier, name in pairwise(names):
        before, after = values[earlier], values[name]
        judged = _difference(before.judge_rate, after.judge_rate)
        sides.append(
            Side(name, after, earlier, judged, _difference(before.corrected_rate, after.corrected_rate))
        )
    return sides + ([Side("", values[""])] if "" in values else [])


def _difference(before: Interval | None, after: Interval | None) -> Interval | None:
    return difference(before, after) if before and after else None


def natural(name: str) -> list[tuple[int, str]]:
    """Puts 1.10 after 1.9."""
    return [(int(number or 0), text) for number, text in re.findall(r"([0-9]+)|([^0-9]+)", name)]
