"""The receiver's start-up and memory. With --phoenix, also those of Phoenix, and its CPU.

python -m benchmarks.footprint [--phoenix PATH_TO_THE_PHOENIX_COMMAND]
"""

import argparse
import os
import signal
import sqlite3
import subprocess
import time
import urllib.request
import uuid
from contextlib import closing, suppress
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
from tests.support.postgres import free_port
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


def _group(leader: int) -> list[int]:
    members = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            members += [int(entry.name)] if os.getpgid(int(entry.name)) == leader else []
    return members


def _answers(url: str) -> bool:
    with suppress(OSError), urllib.request.urlopen(url):
        return True
    return False


def _stored_spans() -> int:
    with closing(sqlite3.connect("phoenix.db")) as db:
        return db.execute("SELECT count(*) FROM spans").fetchone()[0]


def phoenix(command: str) -> None:
    """On SQLite, with telemetry and downloads turned off, until it has stored every span."""
    port = free_port()
    settings = {
        "HOST": "127.0.0.1",
        "PORT": str(port),
        "GRPC_PORT": str(free_port()),
        "WORKING_DIR": str(Path.cwd()),
        "TELEMETRY_ENABLED": "false",
        "ALLOW_EXTERNAL_RESOURCES": "false",
    }
    server = subprocess.Popen(
        [command, "serve"],
        env=os.environ | {f"PHOENIX_{name}": value for name, value in settings.items()},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        url, bodies = f"http://127.0.0.1:{port}", workload.captured_requests(3)
        spans = count_spans(bodies)
        eventually(lambda: _answers(f"{url}/healthz"), 300)
        start_up = sum(map(cpu_seconds, _group(server.pid)))
        post_all(url, bodies)
        eventually(lambda: time.sleep(0.5) or _stored_spans() == spans, 600)
        used = sum(map(cpu_seconds, _group(server.pid))) - start_up
        memory = sum(map(memory_mb, _group(server.pid)))
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()
    print(
        f"Phoenix, {spans} spans: start-up {start_up:.1f} CPU-seconds, peak {memory:.0f} MB, "
        f"{used / spans * 1e6:.0f} µs a span, {used / floor(bodies):.0f} times the floor"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--phoenix", type=os.path.abspath)
    arguments = parser.parse_args()
    with scratch():
        for load, stay_open in ((1, False), (10, False), (10, True)):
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
