"""The amounts that an agent could have worked out from the numbers that it was given."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from itertools import combinations, product

from agentlens_otel.evaluators.checks.amounts import Amount

# Among more numbers than this, some sum or difference lands on nearly any figure.
_MAX_OPERANDS = 300
# The longer forms are tried only among few numbers, for the same reason.
_FEW = 10
_MAX_FACTORS = 16
_MAX_SHOWN = 40
_MAX_STEPS = 4
# An amount that is rounded to the cent is at most this far from the exact result.
_ROUNDING = 0.00501


class Arithmetic:
    """Searches sums, differences, multiples and shares.

    It tries so many that a match may be chance. So a match shows only that an amount need not be made up.
    """

    def __init__(
        self, operands: Collection[Decimal], factors: Collection[Decimal], lines: Sequence[Decimal]
    ) -> None:
        self._hopeless = len(operands) > _MAX_OPERANDS
        self._given = [] if self._hopeless else sorted(map(float, operands))
        self._factors = [1.0, *sorted(map(float, factors))[:_MAX_FACTORS]]
        results = {*self._given, *map(float, lines)}
        for low, high in combinations(self._given, 2):
            results.update((low + high, high - low))
        self._pairs = sorted(results)
        self._longer = sorted(self._longer_forms([float(line) for line in lines]))

    def _longer_forms(self, lines: list[float]) -> Iterator[float]:
        given = self._given
        for start in range(len(lines) if len(lines) <= _MAX_OPERANDS else 0):
            # Items that are listed together, as in one order, are often added up.
            yield from (sum(lines[start : start + length]) for length in range(2, _FEW))
        if len(given) <= _FEW:
            yield from _subset_sums(given)
            yield from (one * other for one, other in combinations(given, 2))
            multiples = [[value * factor for factor in self._factors] for value in given]
            for one, other in combinations(multiples, 2):
                yield from map(sum, product(one, other))
            if given:
                yield sum(given) / len(given)

    def reached(self, working: Sequence[Amount], sound: set[Amount]) -> set[Amount]:
        """Those of `working` that follow from the given numbers, and from the `sound` ones among them."""
        if self._hopeless:
            return set(working)
        reached = set(sound)
        for _ in range(_MAX_STEPS):
            shown = [float(min(amount.readings)) for amount in working if amount in reached][:_MAX_SHOWN]
            own = sorted(_combined(shown))
            new = {each for each in working if each not in reached and self._follows(each, set(shown), own)}
            if not new:
                break
            reached |= new
        return reached

    def _follows(self, amount: Amount, shown: set[float], own: list[float]) -> bool:
        slack = float(amount.slack) + _ROUNDING
        for value in map(float, amount.readings):
            if _holds(self._longer, value, slack):
                return True
            for factor in self._factors:
                if any(_holds(each, value / factor, slack / factor) for each in (self._pairs, own)):
                    return True
                # An equal share of a bill, or a price without its tax.
                if any(_holds(each, value * factor, slack * factor) for each in (self._given, sorted(shown))):
                    return True
            for step in shown:
                if any(_holds(self._given, abs(rest), slack) for rest in (value - step, value + step)):
                    return True
        return False


def _combined(shown: list[float]) -> set[float]:
    """What the amounts that an agent wrote down add up to. One that it wrote twice may count twice."""
    sums = _subset_sums(shown[:_FEW])
    sums.update(sum(shown[start:end]) for start, end in combinations(range(len(shown) + 1), 2))
    distinct = list(dict.fromkeys(shown))
    sums.update(result for a, b in combinations(distinct, 2) for result in (a + b, abs(a - b)))
    # New prices less old ones.
    sums.update(abs(a - b) for a, b in combinations(_subset_sums(distinct[:6]), 2))
    return sums


def _subset_sums(values: Sequence[float]) -> set[float]:
    sums = {0.0}
    for value in values:
        sums |= {total + value for total in sums}
    return sums


def _holds(ordered: Sequence[float], value: float, slack: float) -> bool:
    index = bisect_left(ordered, value - slack)
    return index < len(ordered) and ordered[index] <= value + slack
