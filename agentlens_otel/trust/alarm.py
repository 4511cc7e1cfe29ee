"""The regression alarm: bets that the pass rate is below its floor. It is safe to read after every run."""

from collections.abc import Sequence

from agentlens_otel.trust.intervals import Interval

BETS = (0.03, 0.06, 0.12, 0.24)
NO_WEALTH = (0.0,) * len(BETS)
# One over the 5% chance of a false alarm within the horizon.
ALARM_EVIDENCE = 20.0
_FLOOR_MARGIN = 0.02
_LOWEST_FLOOR = 0.01


def bet(
    wealth: Sequence[float],
    *,
    passed: bool,
    p_judged: float,
    p_min: float,
    floor: float,
    horizon: float,
    share: float = 1,
    times: int = 1,
) -> tuple[float, ...]:
    """The wealth after one more verdict, or `times` equal ones, each of which counts as `share` of a run.

    `p_min` must have been fixed before the run was seen.
    """
    weight = p_min / p_judged
    if weight * max(BETS) > 1:
        # A pass would lose more than the stake: the bets so far overlooked runs this rarely judged.
        return NO_WEALTH
    gain = weight * ((not passed) / (1 - floor) - 1)
    factors = ((1 + size * gain) ** share for size in BETS)
    return tuple(
        held * factor**times + _geometric_sum(factor, times) / horizon
        for held, factor in zip(wealth, factors, strict=True)
    )


def _geometric_sum(factor: float, terms: int) -> float:
    """factor + factor² + ..., which is what the new stakes on a row of equal verdicts come to."""
    return factor * terms if terms == 1 or factor == 1 else factor * (1 - factor**terms) / (1 - factor)


def capped(wealth: Sequence[float]) -> tuple[float, ...]:
    """Enough to raise the alarm, but so little that a rate which recovers soon loses it again."""
    return tuple(min(held, 2 * len(BETS) * ALARM_EVIDENCE) for held in wealth)


def evidence(wealth: Sequence[float]) -> float:
    return sum(wealth) / len(wealth)


def learnt_floor(reference: Interval) -> float:
    """Below the interval's low end, as a floor at the estimate itself would often be above the truth."""
    return max(_LOWEST_FLOOR, reference.low - _FLOOR_MARGIN)
