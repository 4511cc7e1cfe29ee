"""The pass rate, corrected for uneven sampling and for the judge's mistakes."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from dataclasses import dataclass, replace

from agentlens_otel.trust.intervals import Interval, adjusted_share, normal_interval

# With fewer effective labels than this on a verdict, the interval is rough.
FEW_LABELS = 10


def weight_of(probability: float) -> float:
    if not 0 < probability <= 1:
        raise ValueError(f"a probability must be above 0 and at most 1, not {probability}")
    return 1 / probability


@dataclass(slots=True)
class VerdictSums:
    """The runs that the judge gave one verdict, and the labels drawn from among them."""

    runs: int = 0
    weight: float = 0
    weight_squared: float = 0
    labels: int = 0
    label_weight: float = 0
    label_weight_squared: float = 0
    # Of the labels that say pass.
    approved_weight: float = 0

    def add_runs(self, runs: int, weight: float, weight_squared: float) -> None:
        self.runs += runs
        self.weight += weight
        self.weight_squared += weight_squared

    def add_label(self, passed: bool, p_judged: float, p_review: float) -> None:
        weight = weight_of(p_judged) * weight_of(p_review)
        self.labels += 1
        self.label_weight += weight
        self.label_weight_squared += weight**2
        self.approved_weight += weight * passed

    def with_labels_of(self, other: VerdictSums) -> VerdictSums:
        return replace(other, runs=self.runs, weight=self.weight, weight_squared=self.weight_squared)

    @property
    def effective_labels(self) -> float:
        """How many evenly weighted labels would say as much."""
        return self.label_weight**2 / self.label_weight_squared if self.labels else 0

    @property
    def approved_share(self) -> float:
        return self.approved_weight / self.label_weight if self.labels else 0


def judge_rate(passed: VerdictSums, failed: VerdictSums) -> Interval | None:
    """The share of all runs that the judge would pass. None without a judged run."""
    if not passed.runs + failed.runs:
        return None
    share = _passed_share(passed, failed)
    return normal_interval(share, *adjusted_share(share, _effective_runs(passed, failed)))


def weighted_share(weight: float, total: float, total_squared: float) -> Interval:
    """The share that `weight` is of all runs, given the sum of their weights and of the squares."""
    share = min(1.0, weight / total)
    return normal_interval(share, *adjusted_share(share, total**2 / total_squared))


def corrected_rate(passed: VerdictSums, failed: VerdictSums) -> Interval | None:
    """The share of all runs that people would pass. None while a verdict has runs and no label."""
    if not passed.runs + failed.runs or any(sums.runs and not sums.labels for sums in (passed, failed)):
        return None
    return _corrected(passed, failed, (passed.effective_labels, failed.effective_labels))


def widened(rate: Interval | None, uncovered_share: float) -> Interval | None:
    """For all runs, when nothing is known of this share of them: they may all be good, or all bad."""
    if rate is None or not uncovered_share:
        return rate
    covered = 1 - uncovered_share
    return Interval(rate.estimate, rate.low * covered, rate.high * covered + uncovered_share)


def labels_to_halve(passed: VerdictSums, failed: VerdictSums) -> int | None:
    """How many more drawn labels would halve the corrected interval.

    None without that interval, or if labelling every judged run would not do it.
    """
    current = corrected_rate(passed, failed)
    if current is None:
        return None
    spare_passes, spare_fails = (max(0, sums.runs - sums.labels) for sums in (passed, failed))

    def is_enough(more: int) -> bool:
        on_fails = min(spare_fails, max(more * (1 - pass_quota(passed, failed)), more - spare_passes))
        labels = (passed.effective_labels + more - on_fails, failed.effective_labels + on_fails)
        return _corrected(passed, failed, labels).width <= current.width / 2

    spare = spare_passes + spare_fails
    needed = bisect.bisect_left(range(spare + 1), True, key=is_enough)
    return needed if needed <= spare else None


def pass_quota(passed: VerdictSums, failed: VerdictSums) -> float:
    """The share of labels to spend on runs that the judge passed."""
    if not passed.runs or not failed.runs:
        return float(bool(passed.runs))
    return min(0.7, max(0.3, _passed_share(passed, failed)))


def sums_of(verdicts: Iterable[tuple[bool, float]]) -> tuple[VerdictSums, VerdictSums]:
    """The sums of the passed and of the failed runs, from each run's verdict and chance of being judged."""
    sums = {True: VerdictSums(), False: VerdictSums()}
    for passed, p_judged in verdicts:
        weight = weight_of(p_judged)
        sums[passed].add_runs(1, weight, weight**2)
    return sums[True], sums[False]


def _passed_share(passed: VerdictSums, failed: VerdictSums) -> float:
    return passed.weight / (passed.weight + failed.weight)


def _effective_runs(passed: VerdictSums, failed: VerdictSums) -> float:
    return (passed.weight + failed.weight) ** 2 / (passed.weight_squared + failed.weight_squared)


def _corrected(passed: VerdictSums, failed: VerdictSums, labels: tuple[float, float]) -> Interval:
    rate = _passed_share(passed, failed)
    estimate = centre = variance = 0.0
    smoothed = []
    for sums, share, count in zip((passed, failed), (rate, 1 - rate), labels, strict=True):
        approved = (count * sums.approved_share + 1) / (count + 2)
        estimate += share * sums.approved_share
        centre += share * approved
        variance += share**2 * approved * (1 - approved) / (count + 2)
        smoothed.append(approved)
    _, rate_variance = adjusted_share(rate, _effective_runs(passed, failed))
    return normal_interval(estimate, centre, variance + (smoothed[0] - smoothed[1]) ** 2 * rate_variance)
