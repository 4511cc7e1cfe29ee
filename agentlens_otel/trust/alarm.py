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
    wealth: Sequence[float], *, passed: bool, p_judged: float, p_min: float, floor: float, horizon: float
) -> tuple[float, ...]:
    """The wealth after one more verdict. `p_min` must have been fixed before this run was seen."""
    weight = p_min / p_judged
    if weight * max(BETS) > 1:
        # A pass would lose more than the stake: the bets so far overlooked runs this rarely judged.
        return NO_WEALTH
    gain = weight * ((not passed) / (1 - floor) - 1)
    return tuple((held + 1 / horizon) * (1 + size * gain) for held, size in zip(wealth, BETS, strict=True))


def evidence(wealth: Sequence[float]) -> float:
    return sum(wealth) / len(wealth)


def learnt_floor(reference: Interval) -> float:
    """Below the interval's low end, as a floor at the estimate itself would often be above the truth."""
    return max(_LOWEST_FLOOR, reference.low - _FLOOR_MARGIN)
