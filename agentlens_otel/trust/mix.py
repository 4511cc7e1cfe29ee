"""Telling a change in the mix of traffic from a change within it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from agentlens_otel.trust.two_sides import Column, Rows, Shift

# A share of traffic has moved only if chance would do that less often than this.
_MOVED = 0.001
_WORTH_TELLING = 1 / 3
_NEARLY_ALL = 0.6


class Part(NamedTuple):
    """The runs that have one value of a factor, such as those that used a tool."""

    factor: str
    value: str


class Split(NamedTuple):
    """Parts that share no run. `known` scales the rows to those for which the factor is known."""

    parts: Mapping[Part, Column]
    known: Column


class Mix(NamedTuple):
    """Traffic moved into or out of a part whose runs fail at another rate than the rest."""

    part: Part
    # Here `failed` is the part's share of the runs.
    traffic: Shift
    # Over both sides.
    failed_inside: float
    failed_outside: float
    # The fraction of the change that the move accounts for.
    explained: float
    # Whether like runs show no clear change.
    is_whole: bool


def traffic_shift(rows: Rows, members: Column, linkage: float | None) -> Shift:
    return replace(rows, failed=members, keeps_every_failure=False).shift(linkage=linkage)


def has_moved(traffic: Shift) -> bool:
    return traffic.p_value < _MOVED


def best_mix(rows: Rows, splits: Iterable[Split], linkage: float | None = None) -> Mix | None:
    """The move that accounts for most of the change in these rows, if any accounts for much."""
    found = (mix for split in splits if (mix := _mix(rows.scaled(split.known), split.parts, linkage)))
    return max(found, key=lambda mix: round(min(1, mix.explained), 2), default=None)


def _mix(rows: Rows, parts: Mapping[Part, Column], linkage: float | None) -> Mix | None:
    moves = {part: traffic_shift(rows, members, linkage) for part, members in parts.items()}
    moves = {part: traffic for part, traffic in moves.items() if has_moved(traffic)}
    if not moves or not (change := rows.shift(linkage=linkage).change):
        return None
    rest = ~np.any(list(parts.values()), axis=0)
    strata = [s for members in (*parts.values(), rest) if (s := rows.shift(members, linkage)).has_both_sides]
    if not strata:
        return None
    # Mantel and Haenszel's difference: the change among like runs, whatever their shares.
    weights = np.array([1 / (1 / each.before.size + 1 / each.after.size) for each in strata])
    weights /= weights.sum()
    within = float(weights @ [each.change for each in strata])
    is_unclear = within**2 < 4 * float(weights**2 @ [each.variance for each in strata])
    explained = 1 - within / change
    mixes = [
        Mix(part, traffic, inside, outside, explained, is_unclear and explained >= _NEARLY_ALL)
        for part, traffic in moves.items()
        for inside, outside in [(_failed(rows, parts[part]), _failed(rows, ~parts[part]))]
        if traffic.change * (inside - outside) / change > _WORTH_TELLING / 2
    ]
    if explained < _WORTH_TELLING or not mixes:
        return None
    # People look for what there is more of.
    return max(
        mixes,
        key=lambda mix: (
            mix.traffic.change > 0,
            abs(mix.traffic.change * (mix.failed_inside - mix.failed_outside)),
        ),
    )


def _failed(rows: Rows, members: Column) -> float:
    total = rows.weight @ members
    return float(rows.weight @ (members & rows.failed) / total) if total else 0
