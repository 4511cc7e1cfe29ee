"""Steady traffic through every stage for a long time: memory must stay flat and the store bounded.

The retention and spool limits are small, so that both are reached in the first minutes.
"""

import argparse
import time
from itertools import count
from pathlib import Path

from benchmarks.harness import memory_mb, post_all, scratch
from benchmarks.workload import requests
from tests.support.backend import Backend
from tests.support.scripted_judge import ScriptedJudge
from tests.support.serve import ServeProcess

TRACES_A_SECOND = 20
# The most that the last quarter's peak may exceed the second quarter's.
ALLOWED_GROWTH = {"memory": 1.05, "store": 1.10}


class DiscardingBackend(Backend):
    def take(self, signal, body, headers):
        return 200


def store_mb(serve: ServeProcess) -> float:
    """With its write-ahead log."""
    store = Path(serve.config.store)
    return sum(file.stat().st_size for file in store.parent.glob(f"{store.name}*")) / 2**20


def soak(serve: ServeProcess, minutes: int) -> list[dict[str, float]]:
    """One reading a minute."""
    readings, start = list[dict[str, float]](), time.monotonic()
    print("minute  memory MB  store MB  spans  verdicts  pending")
    for second in count(1):
        post_all(serve.url, requests(TRACES_A_SECOND, seed=second))
        time.sleep(max(0, start + second - time.monotonic()))
        if second % 60 == 0:
            readings.append({"memory": memory_mb(serve.process.pid, "VmRSS"), "store": store_mb(serve)})
            print(
                f"{len(readings):6}  {readings[-1]['memory']:9.1f}  {readings[-1]['store']:8.1f}",
                f"{serve.metric('agentlens_spans_received_total'):6.0f}",
                f"{serve.metric('agentlens_evaluations_total', evaluator='llm_rubric'):9.0f}",
                f"{serve.metric('agentlens_jobs_pending'):8.0f}",
                flush=True,
            )
            if len(readings) == minutes:
                break
    return readings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=20)
    minutes = max(4, parser.parse_args().minutes)
    with scratch(), ScriptedJudge() as judge, DiscardingBackend() as backend:
        settings = {
            "judge": judge.settings,
            "evaluators": [{"max_steps": 12}, {"llm_rubric": "Answers the question"}],
            "sampling": {"rate": 0.2},
            "assembly": {"settle": 2},
            "export": {"endpoint": backend.url, "forward": True},
            "retention": {"max_mb": 8},
            "limits": {"spool_mb": 32},
        }
        with ServeProcess(settings) as serve:
            readings = soak(serve, minutes)
    quarter, grown = minutes // 4, []
    for name, allowed in ALLOWED_GROWTH.items():
        early = max(reading[name] for reading in readings[quarter : 2 * quarter])
        late = max(reading[name] for reading in readings[-quarter:])
        print(f"{name}: {early:.1f} MB in the second quarter, {late:.1f} MB in the last ({late / early:.3f})")
        grown += [name] * (late > early * allowed)
    raise SystemExit(f"not flat: {', '.join(grown)}" if grown else 0)


if __name__ == "__main__":
    main()
