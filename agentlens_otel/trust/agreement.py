"""How well a judge agrees with people, and whether that is well enough to gate on."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from agentlens_otel.trust.intervals import (
    EPSILON,
    Interval,
    Z,
    bootstrap_mean,
    normal_interval,
    proportion,
)

Kind = Literal["binary", "ordinal", "pairwise"]
Category = TypeVar("Category", bound=Hashable)

_KAPPA_BAR = {"kappa": 0.6}
_RANK_BARS = {"spearman": 0.7, "kendall": 0.6}
# With fewer labels than these, in all and of each of pass and fail, good agreement may be luck.
FEWEST_LABELS = 20
FEWEST_OF_EACH = 5
# A judge may rank runs well and still be too kind or too harsh to gate on.
_MOST_WRONG = {"false_pass_rate": 1 / 3, "false_fail_rate": 1 / 3}
_ORDER_POINTS = {"a": 1, "tie": 0, "b": -1}


@dataclass(frozen=True, slots=True)
class Agreement:
    """How closely a judge's verdicts match people's labels, and whether that is enough to gate on."""

    kind: Kind
    n: int
    # None for a figure that these labels leave undefined; `problem` then says why.
    figures: Mapping[str, Interval | None]
    # The least value of each figure that gating needs.
    bars: Mapping[str, float]
    # What has no interval: the confusion matrix, or the p-value and the use of the scale.
    details: Mapping[str, Any] = field(default_factory=dict)
    problem: str | None = None
    # The furthest from zero that gating allows each of these figures to be.
    limits: Mapping[str, float] = field(default_factory=dict)

    @property
    def shortfalls(self) -> list[str]:
        """The figures that miss their bar."""
        return [
            name
            for name, bar in self.bars.items()
            if (figure := self.figures[name]) is None or figure.estimate < bar - EPSILON
        ] + [
            name
            for name, limit in self.limits.items()
            if (figure := self.figures[name]) and abs(figure.estimate) > limit + EPSILON
        ]

    @property
    def too_few(self) -> bool:
        """Whether there are too few labels to tell. A few can still show that a judge is far off."""
        cells = self.details.get("confusion") if self.kind == "binary" else None
        rarer = min(cells["tp"] + cells["fn"], cells["fp"] + cells["tn"]) if cells else FEWEST_OF_EACH
        is_far_off = not self.problem and any(
            (f := self.figures[name]) and f.high < bar for name, bar in self.bars.items()
        )
        return (self.n < FEWEST_LABELS or rarer < FEWEST_OF_EACH) and not is_far_off

    @property
    def ready(self) -> bool:
        return not self.shortfalls and not self.too_few

    @property
    def doubts(self) -> list[str]:
        """The figures whose interval reaches below their bar."""
        return [name for name, bar in self.bars.items() if (f := self.figures[name]) and f.low < bar]

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "n": self.n,
            **{name: figure and figure.estimate for name, figure in self.figures.items()},
            **self.details,
            "intervals": {name: figure and figure.to_json() for name, figure in self.figures.items()},
            "thresholds": dict(self.bars),
            "limits": dict(self.limits),
            "too_few": self.too_few,
            "ready": self.ready,
            "problem": self.problem,
        }


def binary_agreement(human: Sequence[str], judge: Sequence[str]) -> Agreement:
    """For verdicts of "pass" and "fail". `fp` counts false passes: runs that only the judge passed."""
    cells = Counter(zip(human, judge, strict=True))
    tp, fp = cells["pass", "pass"], cells["fail", "pass"]
    fn, tn = cells["pass", "fail"], cells["fail", "fail"]
    figures = {
        "accuracy": proportion(tp + tn, len(human)),
        "kappa": cohens_kappa(human, judge),
        "false_pass_rate": proportion(fp, fp + tn) if fp + tn else None,
        "false_fail_rate": proportion(fn, fn + tp) if fn + tp else None,
    }
    details = {"confusion": {"tp": tp, "fp": fp, "fn": fn, "tn": tn}}
    return Agreement("binary", len(human), figures, _KAPPA_BAR, details, _constant(human, judge))


def pairwise_agreement(human: Sequence[str], orders: Sequence[Sequence[str]]) -> Agreement:
    """For choices of "a", "b" and "tie". `orders` has the judge's choice in each order that it was asked."""
    judge = [combined_choice(choices) for choices in orders]
    n = len(human)
    figures = {
        "accuracy": proportion(sum(h == j for h, j in zip(human, judge, strict=True)), n),
        "kappa": cohens_kappa(human, judge),
    }
    if all(len(choices) == 2 for choices in orders):
        figures["consistency"] = proportion(sum(first == second for first, second in orders), n)
    return Agreement("pairwise", n, figures, _KAPPA_BAR, problem=_constant(human, judge))


def combined_choice(choices: Sequence[str]) -> str:
    """A win and a tie make a win; opposite winners make a tie."""
    points = sum(_ORDER_POINTS[choice] for choice in choices)
    return "a" if points > 0 else "b" if points < 0 else "tie"


def ordinal_agreement(human: Sequence[float], judge: Sequence[float], top: float) -> Agreement:
    """For scores on a scale that ends at `top`. They need not be whole numbers."""
    n, errors = len(human), [j - h for h, j in zip(human, judge, strict=True)]
    problem = _constant(human, judge) or (None if n > 2 else "a correlation needs three labels or more")
    spearman, kendall, p_value = (None, None, None) if problem else rank_correlations(human, judge)
    figures = {
        "spearman": spearman,
        "kendall": kendall,
        "exact": proportion(sum(abs(error) < EPSILON for error in errors), n),
        "within_one": proportion(sum(abs(error) <= 1 + EPSILON for error in errors), n),
        "mae": bootstrap_mean([abs(error) for error in errors]),
        "bias": bootstrap_mean(errors),
    }
    details = {
        "spearman_p": p_value,
        "scale": top,
        "scale_use": {"human": _levels(human), "judge": _levels(judge)},
    }
    bars = _RANK_BARS | {"within_one": 0.85 if top <= 5 else 0.7}
    return Agreement("ordinal", n, figures, bars, details, problem, {"bias": 0.5 if top <= 5 else 0.75})


def with_outcomes(grades: Agreement, outcomes: Agreement, *, has_own_mark: bool = False) -> Agreement:
    """A graded judge's agreement on grades, together with that on pass and fail, which may have more labels.

    The grades decide whether it is ready, unless they are both few and the smaller part of the labels, or
    the judge has a pass mark of its own, which makes up for grades that are too kind or too harsh.
    """
    details = {**grades.details, **outcomes.details, "graded": grades.n}
    if has_own_mark or grades.n < min(FEWEST_LABELS, outcomes.n / 2):
        return replace(outcomes, figures={**outcomes.figures, **grades.figures}, details=details)
    figures, limits = {**grades.figures, **outcomes.figures}, {**grades.limits, **_MOST_WRONG}
    return replace(grades, n=outcomes.n, figures=figures, details=details, limits=limits)


def rank_correlations(first: Sequence[float], second: Sequence[float]) -> tuple[Interval, Interval, float]:
    """Spearman's rho, Kendall's tau-b and rho's p-value, for three pairs or more in which both sides vary."""
    from scipy import stats

    n = len(first)
    spearman = stats.spearmanr(first, second)
    rho, tau = float(spearman.statistic), float(stats.kendalltau(first, second).statistic)
    return (
        # The variances are Bonett and Wright's, and Fieller's.
        _fisher_interval(rho, 1 + rho**2 / 2, n - 3),
        _fisher_interval(tau, 0.437, n - 4),
        float(spearman.pvalue),
    )


def _fisher_interval(correlation: float, spread: float, freedom: int) -> Interval:
    if freedom < 1:
        return Interval(correlation, -1.0, 1.0)
    # A perfect correlation in a few labels is no certainty, and has no Fisher transform.
    limit = 1 - 0.5 / (freedom + 4)
    centre, half = math.atanh(max(-limit, min(limit, correlation))), Z * math.sqrt(spread / freedom)
    low, high = math.tanh(centre - half), math.tanh(centre + half)
    return Interval(correlation, min(correlation, low), max(correlation, high))


def cohens_kappa(first: Sequence[Category], second: Sequence[Category]) -> Interval | None:
    """None when both sides always give the same one answer, so that chance explains everything."""
    classes = list(dict.fromkeys([*first, *second]))
    if len(classes) < 2:
        return None
    counts = Counter(zip(first, second, strict=True))
    table = [[float(counts[row, column]) for column in classes] for row in classes]
    # Two made-up labels, spread evenly, keep the interval open when agreement is perfect.
    smoothed = [[count + 2 / len(classes) ** 2 for count in row] for row in table]
    return normal_interval(_kappa(table)[0], *_kappa(smoothed), lowest=-1.0)


def _kappa(table: Sequence[Sequence[float]]) -> tuple[float, float]:
    """Kappa and its large-sample variance (Fleiss, Cohen and Everitt)."""
    n, classes = sum(map(sum, table)), range(len(table))
    rows = [sum(row) / n for row in table]
    columns = [sum(column) / n for column in zip(*table, strict=True)]
    chance = sum(rows[i] * columns[i] for i in classes)
    kappa = (sum(table[i][i] for i in classes) / n - chance) / (1 - chance)
    squares = sum(
        table[i][j] / n * ((i == j) - (columns[i] + rows[j]) * (1 - kappa)) ** 2
        for i in classes
        for j in classes
    )
    return kappa, (squares - (kappa - chance * (1 - kappa)) ** 2) / (n * (1 - chance) ** 2)


def consensus(labels: Sequence[Category]) -> Category:
    """What most people said. The first label breaks a tie, as dropping hard runs would flatter the judge."""
    return labels[0] if len(labels) == 1 else statistics.mode(labels)


def _constant(human: Sequence[Hashable], judge: Sequence[Hashable]) -> str | None:
    stuck = [
        f"the {name} column is constant (always {spelled(column[0])})"
        for name, column in (("human", human), ("judge", judge))
        if len(set(column)) == 1
    ]
    return f"{' and '.join(stuck)}, so agreement cannot be told from chance" if stuck else None


def spelled(label: object) -> str:
    return f"{label:g}" if isinstance(label, float) else str(label)


def _levels(scores: Sequence[float]) -> dict[str, int]:
    """How many scores are nearest to each whole level."""
    counts = Counter(math.floor(score + 0.5) for score in scores)
    return {str(level): counts[level] for level in sorted(counts)}
