"""Two versions on the same cases: the change with its interval, the gate, and the win rate."""

import math
from collections.abc import Sequence
from typing import Literal

from agentlens_otel.trust.intervals import EPSILON, Interval, bootstrap_mean, normal_interval

Gate = Literal["pass", "fail", "inconclusive"]


def paired_change(better: int, worse: int, n: int) -> Interval:
    """The change in pass rate when, of `n` cases, `better` began to pass and `worse` began to fail."""
    if n < 1 or min(better, worse) < 0 or better + worse > n:
        raise ValueError(f"{better} better and {worse} worse of {n} cases is not a comparison")
    up, down = (better + 1) / (n + 2), (worse + 1) / (n + 2)
    variance = (up + down - (up - down) ** 2) / (n + 2)
    return normal_interval((better - worse) / n, up - down, variance, lowest=-1.0)


def paired_bootstrap(baseline: Sequence[float], candidate: Sequence[float], *, seed: int = 0) -> Interval:
    """The change in mean score, by resampling cases. Scores run from 0 to 1."""
    changes = [after - before for before, after in zip(baseline, candidate, strict=True)]
    if not changes:
        raise ValueError("there are no cases to compare")
    if len(changes) == 1:
        # Resampling one case would claim certainty.
        return Interval(changes[0], -1.0, 1.0)
    return bootstrap_mean(changes, seed=seed)


def score_change(baseline: Sequence[float], candidate: Sequence[float], *, seed: int = 0) -> Interval:
    """`paired_change` where every score is 0 or 1, else `paired_bootstrap`."""
    if not {*baseline, *candidate} <= {0, 1}:
        return paired_bootstrap(baseline, candidate, seed=seed)
    pairs = list(zip(baseline, candidate, strict=True))
    return paired_change(pairs.count((0, 1)), pairs.count((1, 0)), len(pairs))


def mean_change(groups: Sequence[Sequence[float]], spread: float = 1.0, *, copies: int = 1) -> Interval:
    """The mean change in score, from cases in groups that are independent of each other.

    A few cases say little of those not seen, so two groups are added to them: one that fell and one that
    rose, both all the way. For changes in pass and fail, each a group, that is `paired_change`. Whether a
    drop is beyond chance does not depend on the scale, so for its upper bound the two move only by `spread`,
    the range of the scores seen. `copies` gives the interval of a set that many times as large.
    """
    sums, sizes = [math.fsum(group) for group in groups], [len(group) for group in groups]
    if not sum(sizes):
        raise ValueError("there are no cases to compare")
    estimate, added = math.fsum(sums) / sum(sizes), sum(sizes) / len(sizes)
    n = copies * sum(sizes) + 2 * added
    centre = copies * math.fsum(sums) / n
    squares = copies * math.fsum(
        (total - size * centre) ** 2 for total, size in zip(sums, sizes, strict=True)
    )

    def interval(move: float) -> Interval:
        variance = (squares + 2 * added**2 * (move**2 + centre**2)) / n**2
        return normal_interval(estimate, centre, variance, lowest=-1.0)

    return Interval(estimate, interval(1.0).low, interval(spread if estimate < -EPSILON else 1.0).high)


def gate(change: Interval, max_regression: float = 0.02, *, strict: bool = False) -> Gate:
    """Fail a drop that is too large and beyond chance; with `strict`, any drop that is too large."""
    limit = -max_regression - EPSILON
    if change.estimate < limit and (strict or change.high < -EPSILON):
        return "fail"
    return "pass" if change.low >= limit else "inconclusive"


def win_rate(wins: int, losses: int, ties: int) -> Interval:
    """A tie counts as half a win."""
    return paired_change(wins, losses, wins + losses + ties).map(lambda change: (1 + change) / 2)
