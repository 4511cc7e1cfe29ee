"""How often each way of stating a pass rate covers the truth, through the real sampler, queue and report.

python -m benchmarks.rate_coverage [REPEATS]
"""

import random
import statistics
import sys
from contextlib import closing
from dataclasses import dataclass

from agentlens_otel.config import parse_config
from agentlens_otel.model import EvalResult, Run
from agentlens_otel.reporting.report import build_report
from agentlens_otel.review.queue import ReviewQueue
from agentlens_otel.review.spot_check import SpotCheck
from agentlens_otel.sampling.choices import Candidate
from agentlens_otel.sampling.queue_room import QueueRoom
from agentlens_otel.sampling.sampler import Sampler
from agentlens_otel.store.connect import connect
from agentlens_otel.store.ledger import Ledger
from agentlens_otel.store.results import Results, StoredRun
from agentlens_otel.trust.intervals import Interval, proportion

# One run in twelve has a span error. Every such run is judged, and they pass less often.
ERROR_SHARE = 1 / 12
PASSES = {True: 0.3, False: 0.9}
TRUE_RATE = ERROR_SHARE * PASSES[True] + (1 - ERROR_SHARE) * PASSES[False]
# The judge is lenient: its chance of passing a good run, and a bad one.
JUDGE_PASSES = {True: 0.97, False: 0.35}
RUNS_EACH_MINUTE = (100, 400, 900, 300, 200, 100)


@dataclass(frozen=True)
class Scenario:
    name: str
    sampling: dict
    # Drawn by `review export`. With none, the standing spot check's queue is labelled.
    labels: int = 0
    spot_check: float = 0.05


SCENARIOS = (
    Scenario("10% sampled, 100 labels", {"rate": 0.1}, 100),
    Scenario("paced, 100 labels", {"per_minute": 30}, 100),
    Scenario("paced, 50 labels", {"per_minute": 30}, 50),
    Scenario("paced, spot check of 25%", {"per_minute": 30}, spot_check=0.25),
)


def simulate(scenario: Scenario, seed: int) -> dict[str, Interval | None]:
    generator = random.Random(seed)
    config = parse_config(
        {
            "sampling": scenario.sampling | {"rules": [{"when": {"error": True}, "rate": 1}]},
            "review": {"spot_check": scenario.spot_check, "per_day": 1000},
        }
    )
    truth = {}
    with closing(connect(":memory:")) as db, db.transaction():
        sampler = Sampler(config.sampling, Ledger(db), costs=lambda candidate: [])
        results, spot_check, queue = Results(db), SpotCheck(db, config), ReviewQueue(db, "judge", "v1")
        results.add_version("judge", "v1", is_judge=True, model=None, now=0)
        for minute, count in enumerate(RUNS_EACH_MINUTE):
            now, runs = 60.0 * minute, [_run(generator) for _ in range(count)]
            for run, choice in zip(
                runs, sampler.sample(list(map(Candidate, runs)), now, QueueRoom()).choices, strict=True
            ):
                if choice.decision == "sampled":
                    stored = StoredRun(run, now)
                    good = truth[stored.key] = generator.random() < PASSES[bool(run.error)]
                    passed = generator.random() < JUDGE_PASSES[good]
                    result = EvalResult("judge", passed, passed, version="v1", probability=choice.probability)
                    results.add_run(stored)
                    results.add_verdict(stored, result, now)
                    spot_check.consider(stored, result, now)
        if scenario.labels:
            queue.draw(scenario.labels)
        for item in queue.waiting(scenario.labels or len(truth)):
            queue.label(item.key, "pass" if truth[item.key] else "fail", now)
        figures = build_report(db)[0].overall
    return {
        "plain mean": proportion(figures.passed.runs, figures.judged),
        "judge rate": figures.judge_rate,
        "corrected rate": figures.corrected_rate,
    }


def _run(generator: random.Random) -> Run:
    error = "timeout" if generator.random() < ERROR_SHARE else None
    return Run("request", "answer", trace_id=f"{generator.getrandbits(128):032x}", span_id="1", error=error)


def coverage(intervals: list[Interval | None]) -> float:
    """A repeat that gave no interval counts as a miss."""
    return statistics.fmean(bool(each and each.low <= TRUE_RATE <= each.high) for each in intervals)


def main(repeats: int) -> None:
    print(f"True rate {TRUE_RATE:.1%}; {repeats} repeats. Coverage, median error and width in points.")
    for scenario in SCENARIOS:
        outcomes = [simulate(scenario, seed) for seed in range(repeats)]
        for method in outcomes[0]:
            intervals = [outcome[method] for outcome in outcomes]
            error = statistics.median(abs(each.estimate - TRUE_RATE) for each in intervals if each)
            width = statistics.median(each.width for each in intervals if each)
            figures = f"{coverage(intervals):6.1%} {error * 100:5.1f} {width * 100:5.1f}"
            print(f"{scenario.name:26} {method:15} {figures}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
