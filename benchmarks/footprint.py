"""The receiver's start-up and memory. With --phoenix, also those of Phoenix, and its CPU.

python -m benchmarks.footprint [--phoenix PATH_TO_THE_PHOENIX_COMMAND [--only-phoenix]]
"""

import argparse
import os
import sqlite3
import time
import uuid
from contextlib import closing
from pathlib import Path

from benchmarks import workload
from benchmarks.harness import (
    DEFAULT_CHECKS,
    SHORT_WAITS,
    cpu_seconds,
    memory_mb,
    post_all,
    scratch,
    wait_until_assembled,
)
from benchmarks.receiver import count_spans, floor
from tests.support.phoenix import running_phoenix
from tests.support.serve import ServeProcess
from tests.support.waiting import eventually

# Times that every capture is sent in one go.
ROUNDS = 20


def footprint(load: int, *, stay_open: bool) -> tuple[int, float, float]:
    """Spans sent, CPU seconds until /healthz answers, and peak memory."""
    waits = dict.fromkeys(SHORT_WAITS, 3600) if stay_open else SHORT_WAITS
    settings, spans = DEFAULT_CHECKS | {"assembly": waits, "store": f"{uuid.uuid4()}.db"}, 0
    with ServeProcess(settings) as serve:
        assert serve.request("GET", "/healthz").status == 200
        start_up = cpu_seconds(serve.process.pid)
        for seed in range(load):
            bodies = workload.captured_requests(ROUNDS, seed=seed)
            post_all(serve.url, bodies)
            spans += count_spans(bodies)
        assert serve.metric("agentlens_spans_received_total") == spans
        if not stay_open:
            wait_until_assembled(serve)
        memory = memory_mb(serve.process.pid)
    Path(settings["store"]).unlink()
    return spans, start_up, memory


def _stored_spans(folder: Path) -> int:
    with closing(sqlite3.connect(folder / "phoenix.db")) as db:
        return db.execute("SELECT count(*) FROM spans").fetchone()[0]


def phoenix(command: str) -> None:
    """On SQLite, with telemetry and downloads turned off, until it has stored every span."""
    os.environ["TEST_PHOENIX"] = command
    bodies = workload.captured_requests(3)
    spans = count_spans(bodies)
    with running_phoenix() as server:
        start_up = cpu_seconds(server.pid)
        post_all(server.url, bodies)
        eventually(lambda: time.sleep(0.5) or _stored_spans(server.folder) == spans, 600)
        used, memory = cpu_seconds(server.pid) - start_up, memory_mb(server.pid)
    print(
        f"Phoenix, {spans} spans: start-up {start_up:.1f} CPU-seconds, peak {memory:.0f} MB, "
        f"{used / spans * 1e6:.0f} µs a span, {used / floor(bodies):.0f} times the floor"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--phoenix", type=os.path.abspath)
    parser.add_argument("--only-phoenix", action="store_true")
    arguments = parser.parse_args()
    with scratch():
        for load, stay_open in () if arguments.only_phoenix else ((1, False), (10, False), (10, True)):
            spans, start_up, memory = footprint(load, stay_open=stay_open)
            state = "all open" if stay_open else "handled"
            print(
                f"{spans:>7} spans, {state:8}: start-up {start_up:.2f} CPU-seconds, peak {memory:.0f} MB",
                flush=True,
            )
        if arguments.phoenix:
            phoenix(arguments.phoenix)


if __name__ == "__main__":
    main()
