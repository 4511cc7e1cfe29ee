"""The receiver's start-up and memory. With --mlflow, also those of MLflow's OTLP server, and its CPU.

python -m benchmarks.footprint [--mlflow PATH_TO_THE_MLFLOW_COMMAND]
"""

import argparse
import os
import signal
import socket
import subprocess
import urllib.request
import uuid
from contextlib import suppress
from pathlib import Path

from benchmarks import workload
from benchmarks.harness import ONE_CHECK, cpu_seconds, memory_mb, post_all, scratch, wait_until_assembled
from benchmarks.receiver import floor
from tests.support.serve import ServeProcess
from tests.support.waiting import eventually

CHUNK = 10_000


def footprint(traces: int, *, stay_open: bool) -> tuple[float, float]:
    """CPU seconds until /healthz answers, and peak memory."""
    settings = ONE_CHECK | {"assembly": {"settle": 3600 if stay_open else 1}, "store": f"{uuid.uuid4()}.db"}
    if stay_open:
        settings["assembly"] |= {"gap_timeout": 3600, "orphan_timeout": 3600}
    with ServeProcess(settings) as serve:
        assert serve.request("GET", "/healthz").status == 200
        start_up = cpu_seconds(serve.process.pid)
        for seed in range(traces // CHUNK):
            post_all(serve.url, workload.requests(CHUNK, seed=seed))
        if stay_open:
            assert serve.metric("agentlens_traces_open") == traces
        else:
            wait_until_assembled(serve)
        memory = memory_mb(serve.process.pid)
    Path(settings["store"]).unlink()
    return start_up, memory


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


def mlflow(command: str) -> None:
    """On SQLite with one worker, and with background jobs, telemetry and the price download turned off."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
    arguments = f"--backend-store-uri sqlite:///mlflow.db --host 127.0.0.1 --port {port} --workers 1"
    server = subprocess.Popen(
        [command, "server", *arguments.split()],
        env=os.environ | quiet | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        url, bodies = f"http://127.0.0.1:{port}", workload.requests(3200)
        eventually(lambda: _answers(f"{url}/health"), 300)
        start_up = sum(map(cpu_seconds, _group(server.pid)))
        post_all(url, bodies, {"x-mlflow-experiment-id": "0"})
        used = sum(map(cpu_seconds, _group(server.pid))) - start_up
        memory = sum(map(memory_mb, _group(server.pid)))
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()
    print(
        f"MLflow: start-up {start_up:.1f} CPU-seconds, {memory:.0f} MB, "
        f"{used / floor(bodies):.0f} times the floor"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mlflow", type=os.path.abspath)
    arguments = parser.parse_args()
    with scratch():
        for traces, stay_open in ((10_000, False), (100_000, False), (100_000, True)):
            start_up, memory = footprint(traces, stay_open=stay_open)
            state = "all open" if stay_open else "handled"
            print(
                f"{traces:>7} traces, {state:8}: start-up {start_up:.2f} CPU-seconds, peak {memory:.0f} MB",
                flush=True,
            )
        if arguments.mlflow:
            mlflow(arguments.mlflow)


if __name__ == "__main__":
    main()
