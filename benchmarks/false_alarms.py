"""How often the alarm is raised wrongly when the turns of a conversation fail together.

python -m benchmarks.false_alarms [REPEATS]
"""

import random
import statistics
import sys
from collections.abc import Callable, Iterator

from agentlens_otel.trust.alarm import ALARM_EVIDENCE, NO_WEALTH, bet, evidence
from agentlens_otel.trust.turns import TurnShares

FLOOR, HORIZON, OPEN_AT_ONCE = 0.9, 2000, 5
Length = Callable[[random.Random], int]
LENGTHS: dict[str, Length] = {
    "single runs": lambda _: 1,
    "5 turns": lambda _: 5,
    "mostly short, some up to 40 turns": lambda draw: min(40, int(draw.paretovariate(1.2))),
}


def turns(draw: random.Random, length: Length, rate: float) -> Iterator[tuple[str, bool]]:
    """The worst case: all turns of a conversation have one outcome. A few conversations take turns."""
    waiting: list[list[tuple[str, bool]]] = [[] for _ in range(OPEN_AT_ONCE)]
    while True:
        one = draw.choice(waiting)
        one += [] if one else [(str(draw.random()), draw.random() < rate)] * length(draw)
        yield one.pop()


def runs_until_raised(seed: int, length: Length, rate: float, processes: int) -> int | None:
    """With no `processes`, turns are taken for independent."""
    draw, wealth, shares = random.Random(seed), NO_WEALTH, [TurnShares() for _ in range(processes)]
    route = random.Random(-seed - 1)
    for number, (conversation, passed) in zip(range(1, HORIZON), turns(draw, length, rate), strict=False):
        share = route.choice(shares).next("", conversation, processes) if shares else 1
        wealth = bet(wealth, passed=passed, p_judged=1, p_min=1, floor=FLOOR, horizon=HORIZON, share=share)
        if evidence(wealth) >= ALARM_EVIDENCE:
            return number
    return None


def main(repeats: int) -> None:
    print("traffic | false alarms: taken for independent, one process, four | runs to notice 60%, in one")
    for name, length in LENGTHS.items():
        false = [
            sum(bool(runs_until_raised(seed, length, FLOOR, processes)) for seed in range(repeats)) / repeats
            for processes in (0, 1, 4)
        ]
        delay = statistics.median(
            runs_until_raised(seed, length, 0.6, 1) or HORIZON for seed in range(repeats)
        )
        print(f"{name} | {', '.join(f'{each:.1%}' for each in false)} | {delay:.0f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
