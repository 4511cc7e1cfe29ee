"""How long `report` takes on a million results, against summing the results one by one.

python -m benchmarks.report [RESULTS]
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from agentlens_otel.config import Config
from agentlens_otel.live.gauges import read_gauges
from agentlens_otel.model import EvalResult, Run
from agentlens_otel.review.queue import ReviewQueue
from agentlens_otel.store.connect import connect
from agentlens_otel.store.database import Database
from agentlens_otel.store.hourly import HourlySums
from agentlens_otel.store.results import Results, StoredRun
from agentlens_otel.store.slices import Slice

DAYS = 30
JUDGES = ("polite", "faithful")
LABELS_EACH = 1000
SCAN = (
    "SELECT evaluator, version, service, outcome, count(*), sum(1 / probability) FROM results"
    " GROUP BY evaluator, version, service, outcome"
)


def fill(db: Database, count: int, now: float) -> None:
    """Two judges, five services of two agents each, and a release a week."""
    generator, results, sums = random.Random(0), Results(db), HourlySums()
    runs = count // len(JUDGES)
    with db.transaction():
        for number in range(runs):
            day = DAYS * number / runs
            part = Slice(f"service-{number % 5}", f"agent-{number % 2}", (("release", f"1.{day // 7:.0f}"),))
            run = Run("request", "answer", trace_id=f"{number:032x}", span_id=f"{number:016x}")
            stored, probability = (
                StoredRun(run, now - (DAYS - day) * 86400, part),
                generator.choice([0.05, 1]),
            )
            results.add_run(stored)
            for judge in JUDGES:
                passed = generator.random() < 0.85
                result = EvalResult(
                    judge, passed, passed, "reason " * 20, version="v1", probability=probability
                )
                results.add_result(stored, result, stored.at)
                sums.add(stored.at, part, result, 1 / probability)
        sums.write(db)
        for judge in JUDGES:
            results.add_version(judge, "v1", is_judge=True, model=None, now=now)
            queue = ReviewQueue(db, judge, "v1")
            queue.draw(LABELS_EACH)
            for item in queue.waiting(LABELS_EACH):
                queue.label(item.key, queue.verdict(item.key).outcome, now)


def seconds(work: Callable[[], object]) -> tuple[float, float]:
    """On the clock, and of CPU: other programs on the machine stretch the first far more."""
    elapsed, cpu = [], []
    for _ in range(5):
        start, before = time.perf_counter(), sum(os.times()[:4])
        work()
        elapsed.append(time.perf_counter() - start)
        cpu.append(sum(os.times()[:4]) - before)
    return statistics.median(elapsed), statistics.median(cpu)


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder, closing(connect(Path(folder, "store.db"))) as db:
        fill(db, count, time.time())

        def command(*options: str) -> Callable[[], object]:
            arguments = [sys.executable, "-m", "agentlens_otel", "report", "--db", db.location, *options]
            return lambda: subprocess.run(arguments, check=True, capture_output=True)

        scan, scan_cpu = seconds(lambda: db.query(SCAN))
        print(f"{count:,} results. Median of five; a command's time includes starting Python.")
        print(f"{'one SQL scan of the results':30} {scan:6.2f} s, {scan_cpu:.2f} s of CPU")
        for name, work in {
            "report": command(),
            "report --since 7d": command("--since", "7d"),
            "report --by release": command("--by", "release"),
            "gauges": lambda: read_gauges(db, Config(), time.time()),
        }.items():
            taken, cpu = seconds(work)
            print(f"{name:30} {taken:6.2f} s, {cpu:.2f} s of CPU, {cpu / scan_cpu:.2f} of the scan's")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
