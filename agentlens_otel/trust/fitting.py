"""Choosing, among overlapping parts that all changed, the one that best accounts for which runs failed."""

from collections.abc import Mapping

import numpy as np

from agentlens_otel.trust.mix import Part
from agentlens_otel.trust.two_sides import Column, Rows, Shift

# A part's usual rate is taken to be that of all runs, as firmly as this many runs would show it.
_PRIOR_RUNS = 100
_MOST_SUSPECTS = 40


def best_fitting(rows: Rows, suspects: Mapping[Part, tuple[Column, Shift]]) -> Part:
    """One step of forward selection in a ridge regression. Of parts with the same runs, the first wins.

    Each part has a usual rate. The winner is the one whose extra failures, on the side where it did
    worse, leave the least unexplained. So a tool that only comes along with a faulty one loses to it.
    """
    strongest = set(sorted(suspects, key=lambda part: -suspects[part][1].evidence)[:_MOST_SUSPECTS])
    parts = [part for part in suspects if part in strongest]
    # This ranks and estimates nothing, so the weights are softened: a few heavy runs must not decide it.
    weight = np.sqrt(rows.weight * rows.seen)
    if len(parts) == 1 or not weight.any():
        return parts[0]
    weight *= (rows.seen @ (weight > 0)) / weight.sum()
    usual = np.column_stack([np.ones(len(weight)), *(suspects[part][0] for part in parts)])
    extra = np.column_stack(
        [
            members & (rows.is_after == (shift.change > 0))
            for members, shift in map(suspects.__getitem__, parts)
        ]
    )
    weighted = usual.T * weight
    solve = np.linalg.inv(weighted @ usual + np.diag([0, *[_PRIOR_RUNS] * len(parts)]))
    residual = rows.failed - usual @ (solve @ (weighted @ rows.failed))
    shared = weighted @ extra
    unshared = weight @ extra - np.sum(shared * (solve @ shared), axis=0)
    fits = (weight * residual) @ extra / np.sqrt(np.maximum(unshared, 1e-9))
    return parts[int(np.argmax(fits.round(6)))]
