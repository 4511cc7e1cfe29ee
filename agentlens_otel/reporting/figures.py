"""The counts of some runs under one evaluator version, and the rates and warnings that follow from them."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from agentlens_otel.model import OUTCOMES
from agentlens_otel.store import rates as stored
from agentlens_otel.store.categories import CATEGORY
from agentlens_otel.trust import rates
from agentlens_otel.trust.agreement import consensus
from agentlens_otel.trust.intervals import Interval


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
                f"Nothing is known of {self.uncovered_share:.1%} of the runs, so the interval allows for "
                f"them being {extreme}: {'; '.join(found)}."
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
