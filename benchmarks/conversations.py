"""The receiver's memory with many conversations open, and their cost when no evaluator has that scope.

python -m benchmarks.conversations [--open 100000] [--runs 4000]
"""

import argparse
import uuid
from contextlib import closing
from statistics import median

from agentlens_otel.store.connect import connect
from benchmarks.harness import (
    DEFAULT_CHECKS,
    SHORT_WAITS,
    cpu_seconds,
    memory_mb,
    post_all,
    scratch,
    wait_until_assembled,
)
from tests.support.scripted_judge import ScriptedJudge
from tests.support.serve import ServeProcess
from tests.support.traces import TraceBuilder, otlp_request

TARGET_MB = 200
TURNS = 8
RUNS_A_REQUEST = 170


def first_turns(count: int, id_key: str) -> list[bytes]:
    """Runs of three spans, each with an id of its own in this attribute."""
    bodies = []
    for first in range(0, count, RUNS_A_REQUEST):
        builders = [TraceBuilder() for _ in range(min(RUNS_A_REQUEST, count - first))]
        spans = [span for each in builders for span in each.run(attributes={id_key: each.id})]
        bodies.append(otlp_request(spans).SerializeToString())
    return bodies


def served(serve: ServeProcess, bodies: list[bytes]) -> float:
    """CPU seconds until every run is handled."""
    start = cpu_seconds(serve.process.pid)
    post_all(serve.url, bodies)
    wait_until_assembled(serve)
    return cpu_seconds(serve.process.pid) - start


def memory_with_open(count: int) -> None:
    """None becomes idle, so the judge is never asked and litellm is not loaded."""
    with ScriptedJudge() as judge:
        settings = DEFAULT_CHECKS | {
            "judge": judge.settings,
            "evaluators": ["no_error", "has_answer", "resolution"],
            "assembly": SHORT_WAITS | {"conversation_idle": 86400},
            "store": f"{uuid.uuid4()}.db",
        }
        with ServeProcess(settings) as serve:
            used = 0.0
            for tenth in range(1, 11):
                used += served(serve, first_turns(count // 10, "session.id"))
                open_now = count // 10 * tenth
                assert serve.metric("agentlens_conversations_open") == open_now
                if tenth in (1, 10):
                    print(
                        f"{open_now:>7,} open conversations: peak {memory_mb(serve.process.pid):.0f} MB"
                        f" (target {TARGET_MB}), {used / open_now * 1e6:.0f} µs a turn",
                        flush=True,
                    )


def cost_when_off(runs: int) -> None:
    """Runs with and without a conversation id take turns, because the machine's speed drifts."""
    with ServeProcess(DEFAULT_CHECKS | {"assembly": SHORT_WAITS, "store": f"{uuid.uuid4()}.db"}) as serve:
        turns, keys = [], ("basket.id", "session.id")
        served(serve, first_turns(runs, keys[0]))
        for turn in range(TURNS):
            # Neither always goes second, which may pay for work that the first left behind.
            used = {key: served(serve, first_turns(runs, key)) for key in keys[:: -1 if turn % 2 else 1]}
            turns.append([used[key] / runs * 1e6 for key in keys])
    with closing(connect(serve.config.store)) as db:
        rows = sum(db.scalar(f"SELECT count(*) FROM {table}") for table in ("conversations", "open_turns"))
    without, with_id = map(median, zip(*turns, strict=True))
    ratios = [b / a for a, b in turns]
    print(
        f"No evaluator of conversations: {without:.0f} µs a run without an id, {with_id:.0f} with one, ratio"
        f" {median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f}); {rows} rows kept for conversations"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--open", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=4000, help="in each turn of the comparison")
    arguments = parser.parse_args()
    with scratch():
        memory_with_open(arguments.open)
        cost_when_off(arguments.runs)


if __name__ == "__main__":
    main()
