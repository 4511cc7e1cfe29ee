"""An estimate with its 95% interval, and the general ways of making one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Z = 1.96
# Less than any difference that matters, more than floating point's rounding.
EPSILON = 1e-9


@dataclass(frozen=True, slots=True)
class Interval:
    """The estimate lies within the bounds, though not always midway."""

    estimate: float
    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    def map(self, increasing: Callable[[float], float]) -> "Interval":
        return Interval(increasing(self.estimate), increasing(self.low), increasing(self.high))

    def to_json(self) -> dict[str, float]:
        return {"estimate": self.estimate, "low": self.low, "high": self.high}


def normal_interval(estimate: float, centre: float, variance: float, *, lowest: float = 0) -> Interval:
    """Around `centre`, stretched to hold the estimate and clipped to `lowest`..1."""
    half = Z * math.sqrt(variance)
    return Interval(
        estimate, max(lowest, min(estimate, centre - half)), min(1.0, max(estimate, centre + half))
    )


def adjusted_share(share: float, n: float) -> tuple[float, float]:
    """Agresti and Coull's centre and variance for a share of `n` trials."""
    centre = (n * share + Z**2 / 2) / (n + Z**2)
    return centre, centre * (1 - centre) / (n + Z**2)


def proportion(hits: float, n: float) -> Interval:
    return normal_interval(hits / n, *adjusted_share(hits / n, n))


def bootstrap_mean(values: Sequence[float], *, seed: int = 0, resamples: int = 4000) -> Interval:
    """The percentile bootstrap. The same values give the same interval, in any order."""
    import numpy as np

    distinct, counts = np.unique(np.asarray(values, dtype=float), return_counts=True)
    n, generator = len(values), np.random.default_rng(seed)
    # Drawing how often each distinct value recurs costs the same for a million scores as for ten.
    means = [generator.multinomial(n, counts / n) @ distinct / n for _ in range(resamples)]
    low, high = np.quantile(means, [0.025, 0.975])
    mean = math.fsum(values) / n
    return Interval(mean, min(mean, float(low)), max(mean, float(high)))


def difference(before: Interval, after: Interval) -> Interval:
    """`after` less `before`, for independent estimates (Newcombe's square-and-add)."""
    change = after.estimate - before.estimate
    down = math.hypot(after.estimate - after.low, before.high - before.estimate)
    up = math.hypot(after.high - after.estimate, before.estimate - before.low)
    return Interval(change, change - down, change + up)
