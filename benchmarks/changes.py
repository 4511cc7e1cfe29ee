"""How often `changes` is right, on simulated traffic whose truth is known.

python benchmarks/changes.py [TRIALS]
"""

import sys
from dataclasses import dataclass, replace

import numpy as np

from agentlens_otel.trust.changes import OVERALL, PROBLEM, ProblemShift, Table, Verdicts, find_changes
from agentlens_otel.trust.mix import Part
from agentlens_otel.trust.two_sides import Rows

FAULTY = Part("tool", "get_price")


@dataclass(frozen=True)
class Traffic:
    """500 judged runs a side, in conversations, of which a fifth are sampled five times as often."""

    runs: int = 500
    turns: int = 3
    # The chance that a conversation's turns all share one fate.
    linked: float = 0.3
    # Each is a pair: before and after.
    usual_failures: tuple[float, float] = (0.08, 0.08)
    tool_failures: tuple[float, float] | None = None
    hard_topic: tuple[float, float] | None = None
    problem: tuple[float, float] | None = None
    # For a check, which keeps every failure: the share of passes that it keeps.
    passes_kept: tuple[float, float] | None = None


def verdicts(traffic, dice):
    count = 2 * traffic.runs
    is_after = np.arange(count) >= traffic.runs
    conversation = np.arange(count) % traffic.runs // traffic.turns + is_after * traffic.runs

    def by_side(pair):
        return np.where(is_after, pair[1], pair[0])

    def chance(share):
        return dice.random(count) < share

    def shared():
        return dice.random(count)[conversation]

    faulty = chance(0.3)
    is_hard = shared() < by_side(traffic.hard_topic or (0.2, 0.2))
    is_gold = shared() < 0.55
    parts = {
        # The first two come with the faulty tool: one nearly always and in few other runs, one in most runs.
        Part("tool", "get_stock"): np.where(faulty, chance(0.8), chance(0.1)),
        Part("tool", "search"): faulty | chance(0.6),
        Part("tool", "convert_currency"): faulty & chance(0.5),
        **{Part("tool", f"tool {number}"): chance(0.05 * number) for number in range(1, 7)},
        FAULTY: faulty,
        **{Part("model", "large"): (large := chance(0.4)), Part("model", "small"): ~large},
        **{Part("tier", "gold"): is_gold, Part("tier", "basic"): ~is_gold},
        **{Part("topic", "refunds"): is_hard, Part("topic", "other"): ~is_hard},
    }
    failing = by_side(traffic.usual_failures)
    if traffic.tool_failures:
        failing = np.where(faulty, by_side(traffic.tool_failures), failing)
    if traffic.hard_topic:
        failing = np.where(is_hard, 0.5, failing)
    fate = np.where(shared() < traffic.linked, shared(), dice.random(count))
    planted = fate > 1 - by_side(traffic.problem or (0, 0))
    kind = np.where(planted, 0, np.where(fate < failing, dice.integers(1, 5, count), -1))
    rows = Rows.of_runs(is_after, kind >= 0, np.where(is_gold, 1, 5), conversation)
    if traffic.passes_kept:
        probability = np.where(rows.failed, 1, by_side(traffic.passes_kept))
        rows = Rows.of_runs(is_after, rows.failed, 1 / probability, conversation, keeps_every_failure=True)
        return Verdicts(Table(rows.scaled(chance(probability)), parts))
    shifts = {str(number): replace(rows, failed=kind == number).shift() for number in range(5)}
    problems = {name: ProblemShift(shift, shift) for name, shift in shifts.items()}
    return Verdicts(Table(rows, parts), problems=problems)


def _has_any(found):
    return bool(found)


def _blames_nothing(found):
    return bool(found) and all(each.part.factor in ("overall", PROBLEM) for each in found)


def _tells_of_mix(found):
    return any(each.part == OVERALL and each.mix and each.mix.part == ("topic", "refunds") for each in found)


CASES = {
    "like releases: any finding": (Traffic(), _has_any),
    "like releases, ten turns that all fail together: any finding": (Traffic(turns=10, linked=1), _has_any),
    "like releases, a check on 2,000 runs that keeps 20% and then 2% of its passes: any finding": (
        Traffic(runs=2000, passes_kept=(0.2, 0.02)),
        _has_any,
    ),
    "a tool goes from 8% to 40% failing: it is first": (
        Traffic(tool_failures=(0.08, 0.4)),
        lambda found: bool(found) and found[0].part == FAULTY,
    ),
    "a problem goes from 1% to 12% of runs: it is found": (
        Traffic(problem=(0.01, 0.12)),
        lambda found: any(each.part == (PROBLEM, "0") for each in found),
    ),
    "all runs go from 8% to 30% failing: found, and no part is blamed": (
        Traffic(usual_failures=(0.08, 0.3)),
        _blames_nothing,
    ),
    "a hard topic goes from 10% to 60% of runs: told as a change of mix": (
        Traffic(hard_topic=(0.1, 0.6)),
        _tells_of_mix,
    ),
}


def share(case, trials, seed=0):
    (traffic, holds), dice = CASES[case], np.random.default_rng(seed)
    return sum(holds(find_changes([verdicts(traffic, dice)])[0]) for _ in range(trials)) / trials


if __name__ == "__main__":
    for name in CASES:
        print(f"{share(name, int(sys.argv[1]) if sys.argv[1:] else 1000):6.1%}  {name}")
