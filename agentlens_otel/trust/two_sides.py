"""How often runs fail on each side of a comparison, allowing for their weights and their conversations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agentlens_otel.trust.intervals import Interval, adjusted_share, difference, proportion

Column = NDArray[Any]
# In `Rows.conversation`, for a row that shares one with no other.
ALONE = -1
# Taken off each count, because counts move in whole steps and the test's distribution does not.
_CONTINUITY = 0.25


class Share(NamedTuple):
    """The share of one side's runs that failed."""

    failed: float = 0
    # How many independent, evenly sampled runs would say as much.
    size: float = 0
    # How many runs there were, sampled or not, and how many were really seen.
    weight: float = 0
    seen: int = 0

    @property
    def interval(self) -> Interval:
        return proportion(self.failed * self.size, self.size)


class Shift(NamedTuple):
    """A share before and after."""

    before: Share
    after: Share

    @property
    def has_both_sides(self) -> bool:
        return self.before.size > 0 and self.after.size > 0

    @property
    def change(self) -> float:
        return self.after.failed - self.before.failed

    @property
    def interval(self) -> Interval:
        return difference(self.before.interval, self.after.interval)

    @property
    def variance(self) -> float:
        return sum(adjusted_share(side.failed, side.size)[1] for side in self)

    @property
    def pooled(self) -> float:
        return sum(side.failed * side.size for side in self) / (self.before.size + self.after.size)

    @property
    def could_show_change(self) -> bool:
        """Whether there are enough of both outcomes. It does not look at which side has them."""
        if not self.has_both_sides:
            return False
        return min(self.pooled, 1 - self.pooled) * (self.before.size + self.after.size) >= 3

    @property
    def evidence(self) -> float:
        """The likelihood-ratio statistic against "nothing changed"."""
        if not self.has_both_sides:
            return 0
        pooled, total = self.pooled, 0.0
        shrunk = abs(self.change) - _CONTINUITY * (1 / self.before.size + 1 / self.after.size)
        if shrunk <= 0 or not 0 < pooled < 1:
            return 0
        for side in self:
            failed = pooled + (side.failed - pooled) * shrunk / abs(self.change)
            pairs = ((failed, pooled), (1 - failed, 1 - pooled))
            total += 2 * side.size * sum(own * math.log(own / usual) for own, usual in pairs if own > 0)
        return max(0.0, total)

    @property
    def p_value(self) -> float:
        return math.erfc(math.sqrt(self.evidence / 2))


@dataclass(frozen=True, slots=True)
class Rows:
    """One evaluator's verdicts on both sides. A row is one run, or the sum of many with one verdict."""

    is_after: Column
    failed: Column
    # The sums of 1 / probability and of its square.
    weight: Column
    squares: Column
    seen: Column
    # Numbered from 0.
    conversation: Column
    # As for a check. No rarely sampled failure can then have gone unseen.
    keeps_every_failure: bool = False

    @classmethod
    def of_runs(
        cls, is_after: Any, failed: Any, weight: Any, conversation: Any, *, keeps_every_failure: bool = False
    ) -> Rows:
        weights = np.asarray(weight, float)
        columns = np.asarray(is_after, bool), np.asarray(failed, bool), weights, weights**2
        return cls(*columns, np.ones(len(weights)), np.asarray(conversation, int), keeps_every_failure)

    @classmethod
    def of_sums(cls, sums: Sequence[tuple[bool, bool, float, float, float]]) -> Rows:
        """Each has `is_after`, `failed`, `weight`, `squares` and `seen`."""
        is_after, failed, weight, squares, seen = np.array(sums, float).reshape(-1, 5).T
        return cls(is_after > 0, failed > 0, weight, squares, seen, np.full(len(sums), ALONE))

    def joined(self, other: Rows) -> Rows:
        names = ("is_after", "failed", "weight", "squares", "seen", "conversation")
        joined: dict[str, Any] = {n: np.concatenate([getattr(self, n), getattr(other, n)]) for n in names}
        return replace(self, **joined)

    def scaled(self, factor: Column) -> Rows:
        """With each row's weight multiplied. False or 0 leaves a row out."""
        return replace(self, weight=self.weight * factor, squares=self.squares * factor * factor)

    def linkage(self, failed: float | None = None) -> float:
        """How many other turns of its conversation a verdict speaks for: 0 if turns are independent.

        `failed` is the share of all runs that fail, if these rows cannot tell.
        """
        together = self.conversation != ALONE
        if not (together.any() and (total := self.weight.sum())):
            return 0
        residual = self.failed - (self.weight @ self.failed / total if failed is None else failed)
        terms = (self.weight * residual)[together]
        by_conversation = np.bincount(self.conversation[together], terms)
        spread = self.weight @ residual**2
        return max(0.0, float((by_conversation @ by_conversation - terms @ terms) / spread)) if spread else 0

    def shift(self, within: Column | None = None, linkage: float | None = None) -> Shift:
        """`within` is as for `scaled`. `linkage` is for sums, which do not know their conversations."""
        rows = self if within is None else self.scaled(within)
        cell = 2 * self.is_after + self.failed
        weight, squares, seen = (
            np.bincount(cell, column, 4).reshape(2, 2).tolist()
            for column in (rows.weight, rows.squares, rows.seen * (rows.weight > 0))
        )
        linked = rows.linkage() if linkage is None else linkage
        pooled, sides = (weight[0][1] + weight[1][1]) / (sum(map(sum, weight)) or 1), []
        for side, (own, own_squares, own_seen) in enumerate(zip(weight, squares, seen, strict=True)):
            if (total := sum(own)) <= 0:
                sides.append(Share())
                continue
            of_pass, of_fail = (
                own_squares[k] / own[k] if own[k] > 0 else self._usual_weight(2 * side + k) for k in (0, 1)
            )
            failed = own[1] / total
            # The rarer outcome's weights decide how much a weighted share varies. A side's own share may be
            # luck, so the share of both is tried too.
            stands_for = max((1 - share) * of_fail + share * of_pass for share in (failed, pooled))
            if not self.keeps_every_failure:
                stands_for = max(stands_for, sum(own_squares) / total)
            sides.append(Share(failed, total / (stands_for + linked), total, round(sum(own_seen))))
        return Shift(*sides)

    def _usual_weight(self, cell: int) -> float:
        """What a run of this side and outcome would weigh, for a part in which none was seen."""
        alike = 2 * self.is_after + self.failed == cell
        total = self.weight @ alike
        return float(self.squares @ alike / total) if total > 0 else 1
