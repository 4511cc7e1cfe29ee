"""Two versions on the same cases: the change with its interval, the gate, and the win rate."""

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


def gate(change: Interval, max_regression: float = 0.02, *, strict: bool = False) -> Gate:
    """Fail a drop that is too large and beyond chance; with `strict`, any drop that is too large."""
    limit = -max_regression - EPSILON
    if change.estimate < limit and (strict or change.high < -EPSILON):
        return "fail"
    return "pass" if change.low >= limit else "inconclusive"


def win_rate(wins: int, losses: int, ties: int) -> Interval:
    """A tie counts as half a win."""
    return paired_change(wins, losses, wins + losses + ties).map(lambda change: (1 + change) / 2)
