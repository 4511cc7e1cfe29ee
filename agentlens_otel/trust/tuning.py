"""Splitting labels, choosing a pass mark on one half, and testing a changed judge on the other."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

from agentlens_otel.trust.drawing import random_number
from agentlens_otel.trust.intervals import EPSILON

_FALSE_ADOPTIONS = 0.05
# A gain that would take more than this many times the labels to show is not worth labelling for.
_MOST_GROWTH = 20


def is_held_out(group: tuple[str, str]) -> bool:
    """`group` names a conversation or a trace. It stays in its half for good, whatever else is labelled."""
    return random_number("held out", group) < 0.5


class Compared(NamedTuple):
    """One held-out label, and whether the old judge and the new one agreed with it."""

    weight: float
    was_right: bool
    is_right: bool
    # Runs of one conversation are no independent evidence. None for a run that stands alone.
    group: Hashable | None = None


@dataclass(frozen=True, slots=True)
class Gain:
    """Weighted agreement with held-out labels before and after a change, and whether the rise is real."""

    held_out: int
    before: float
    after: float
    # The weighted share that only the old judge got right.
    lost: float
    effective_labels: float
    # How many changes have been tested on these labels, this one included.
    tries: int

    def _low(self, labels: float, tries: int) -> float:
        won = self.after - self.before + self.lost
        up, down = ((labels * share + 1) / (labels + 2) for share in (won, self.lost))
        z = round(NormalDist().inv_cdf(1 - _FALSE_ADOPTIONS / tries), 3)
        return up - down - z * math.sqrt((up + down - (up - down) ** 2) / (labels + 2))

    @property
    def low(self) -> float:
        """The least that the true gain is likely to be."""
        return self._low(self.effective_labels, self.tries)

    @property
    def adopt(self) -> bool:
        return self.low > 0

    @property
    def more_labels(self) -> int | None:
        """About how many, in both halves, would show a gain of this size. None if it is shown, or absent."""
        if self.adopt or self.after <= self.before + EPSILON:
            return None
        labels = 2 * self.held_out
        for more in range(10, _MOST_GROWTH * labels, 10):
            # Testing again is one more try, unless at least half of the labels are new.
            tries = self.tries + 1 if more < labels else 1
            if self._low(self.effective_labels * (1 + more / labels), tries) > 0:
                return more
        return None


def gain(compared: Sequence[Compared], tries: int = 1) -> Gain:
    total, groups = sum(each.weight for each in compared), defaultdict[Hashable, float](float)
    for position, each in enumerate(compared):
        groups[position if each.group is None else each.group] += each.weight
    return Gain(
        len(compared),
        sum(each.weight for each in compared if each.was_right) / total,
        sum(each.weight for each in compared if each.is_right) / total,
        sum(each.weight for each in compared if each.was_right and not each.is_right) / total,
        total**2 / sum(weight**2 for weight in groups.values()),
        tries,
    )


class Answered(NamedTuple):
    """One label, and whether a judge passed its run. None where the judge gave no verdict."""

    weight: float
    human: bool
    judge: bool | None


def agreement(answered: Sequence[Answered]) -> float:
    right = sum(each.weight for each in answered if each.human == each.judge)
    return right / sum(each.weight for each in answered)


def balanced_accuracy(answered: Sequence[Answered]) -> float:
    """The mean of the agreement on good runs and on bad ones. It needs some of each."""
    return sum(agreement([each for each in answered if each.human == side]) for side in (True, False)) / 2


def best_marks(answers_by_mark: Mapping[float, Sequence[Answered]]) -> list[float]:
    """The pass marks that tie for the best balanced accuracy, the lowest first."""
    scores = {mark: balanced_accuracy(answered) for mark, answered in answers_by_mark.items()}
    return sorted(mark for mark, score in scores.items() if score >= max(scores.values()) - EPSILON)
