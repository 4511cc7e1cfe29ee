"""The values of one dimension in order, each compared with the one before it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from agentlens_otel.reporting.figures import Figures
from agentlens_otel.trust.intervals import Interval, difference


@dataclass(frozen=True, slots=True)
class Side:
    """One value of a dimension, and how it differs from the value that appeared before it."""

    value: str
    figures: Figures
    against: str | None = None
    judge_difference: Interval | None = None
    corrected_difference: Interval | None = None


def side_by_side(values: Mapping[str, Figures]) -> list[Side]:
    """In order of first appearance. Runs without a value come last, and are compared with nothing."""
    names = sorted(filter(None, values), key=lambda name: (values[name].first_hour or 0, natural(name)))
    sides = [Side(name, values[name]) for name in names[:1]]
    for earlier, name in pairwise(names):
        before, after = values[earlier], values[name]
        judged = _difference(before.judge_rate, after.judge_rate)
        sides.append(
            Side(name, after, earlier, judged, _difference(before.corrected_rate, after.corrected_rate))
        )
    return sides + ([Side("", values[""])] if "" in values else [])


def _difference(before: Interval | None, after: Interval | None) -> Interval | None:
    return difference(before, after) if before and after else None


def natural(name: str) -> list[tuple[int, str]]:
    """Puts 1.10 after 1.9."""
    return [(int(number or 0), text) for number, text in re.findall(r"([0-9]+)|([^0-9]+)", name)]
