"""What PostgreSQL costs: CPU per span beside the SQLite receiver's, and judged runs a second by workers.

python -m benchmarks.replicas [spans] [workers]

It starts a PostgreSQL server of its own, with default settings, and counts that server's CPU too.
"""

import math
import os
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psycopg
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agentlens_otel.store.connect import connect
from agentlens_otel.store.spool import Spool
from benchmarks import workload
from benchmarks.harness import ONE_CHECK, cpu_seconds, post_all, scratch, wait_until_assembled
from tests.support.postgres import OwnServer, new_database
from tests.support.scripted_judge import ScriptedJudge, approve
from tests.support.serve import ServeProcess, WorkerProcess
from tests.support.waiting import eventually

REPEATS = 3
TRACES = 12_000
JUDGE_SECONDS, CALLS_EACH, ROUNDS = 4, 8, 5
JUDGE = {"concurrency": CALLS_EACH, "api_key_env": "WORKER_KEY"}


class Mode(NamedTuple):
    replicas: int
    has_server: bool = True
    has_local_spools: bool = False
    is_scattered: bool = False


MODES = {
    "SQLite": Mode(1, has_server=False),
    "local spool, 1 replica": Mode(1, has_local_spools=True),
    "local spools, 3 replicas": Mode(3, has_local_spools=True),
    "shared spool, 1 replica": Mode(1),
    "shared spool, 3 replicas, scattered": Mode(3, is_scattered=True),
}


def server_cpu(server: OwnServer) -> float:
    """Of the postmaster, its children that have ended, and those that have not."""
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    total = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    for child in Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split():
        with suppress(FileNotFoundError, ProcessLookupError):
            total += cpu_seconds(int(child))
    return total


def ask(url: str, sql: str) -> float:
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return float(cursor.fetchone()[0]) if cursor.description else 0.0


def scattered(bodies: list[bytes]) -> list[bytes]:
    """Requests of the same size, of which each three in a row hold a third of the same traces."""
    requests = []
    for start in range(0, len(bodies), 3):
        three = [ExportTraceServiceRequest.FromString(body) for body in bodies[start : start + 3]]
        spans = [span for request in three for span in request.resource_spans[0].scope_spans[0].spans]
        for index in range(len(three)):
            request = ExportTraceServiceRequest()
            by_resource = request.resource_spans.add(resource=three[0].resource_spans[0].resource)
            by_resource.scope_spans.add(spans=spans[index :: len(three)])
            requests.append(request.SerializeToString())
    return requests


def ingest(server: OwnServer, mode: Mode, bodies: list[bytes]) -> tuple[float, float, float]:
    """Our CPU, the server's, and its bytes of WAL, until every run is handled and its spans are deleted."""
    with ExitStack() as stack:
        store = stack.enter_context(new_database()) if mode.has_server else f"{uuid.uuid4()}.db"
        spools = [f"{uuid.uuid4()}.db" if mode.has_local_spools else None for _ in range(mode.replicas)]
        settings = ONE_CHECK | {"assembly": {"settle": 1}, "store": store}
        replicas = [stack.enter_context(ServeProcess(settings | {"spool": spool})) for spool in spools]

        def readings() -> tuple[float, float, float]:
            ours = sum(cpu_seconds(replica.process.pid) for replica in replicas)
            wal = ask(server.url, "SELECT pg_current_wal_lsn() - '0/0'")
            return ours, server_cpu(server) * mode.has_server, wal * mode.has_server

        ask(server.url, "CHECKPOINT")
        before = readings()
        with ThreadPoolExecutor(mode.replicas) as senders:
            for start in range(0, len(bodies), 3):
                batch = bodies[start : start + 3]
                # A load balancer's turn-taking. A request holds whole traces, unless they were scattered.
                urls = [replicas[index % mode.replicas].url for index in range(len(batch))]
                list(senders.map(post_all, urls, [[body] for body in batch]))
        wait_until_assembled(replicas[0])
        for replica in replicas:
            while replica.metric("agentlens_traces_open"):
                time.sleep(1)
        ours = readings()[0]
        assert sum(replica.metric("agentlens_runs_total") for replica in replicas) == TRACES
        while replicas:
            replicas.pop().kill()

        # Replicas delete handled spans ten minutes later, and the server then vacuums. Both are done now.
        for location in {spool or store for spool in spools}:
            with closing(connect(location)) as db:
                start = time.process_time()
                while Spool(db).expire(math.inf):
                    pass
                ours += time.process_time() - start
        if mode.has_server and not mode.has_local_spools:
            ask(store, "VACUUM spool_traces, spool_parts")
        _, theirs, wal = readings()
        return ours - before[0], theirs - before[1], wal - before[2]


def spans(server: OwnServer) -> None:
    whole = workload.requests(TRACES)
    bodies, count = {False: whole, True: scattered(whole)}, TRACES * workload.SPANS_PER_TRACE
    rounds = [
        {name: ingest(server, mode, bodies[mode.is_scattered]) for name, mode in MODES.items()}
        for _ in range(REPEATS)
    ]
    print(f"{'CPU µs a span':38}{'ours':>6}{'server':>8}{'ratio':>7}  {'range':11}{'WAL bytes a span':>17}")
    for name in MODES:
        ours, theirs, wal = (median(each[name][index] for each in rounds) / count for index in range(3))
        ratios = [sum(each[name][:2]) / each["SQLite"][0] for each in rounds]
        print(
            f"{name:38}{ours * 1e6:6.1f}{theirs * 1e6:8.1f}{median(ratios):7.2f}"
            f"  {min(ratios):.2f}-{max(ratios):.2f}  {wal:17.0f}",
            flush=True,
        )


@contextmanager
def backlog(runs: int, settings: dict[str, object]) -> Iterator[str]:
    """A store with this many jobs, queued by a receiver that has no model and so takes none."""
    with new_database() as store:
        with ServeProcess(settings | {"store": store}) as serve:
            post_all(serve.url, workload.requests(runs))
            wait_until_assembled(serve)
        yield store


def workers(server: OwnServer) -> None:
    def slowly(prompt: str) -> str:
        time.sleep(JUDGE_SECONDS)
        return approve(prompt)

    settings: dict[str, object] = {"evaluators": [{"llm_rubric": "Answers the question"}]}
    with ScriptedJudge(slowly) as judge, backlog(1_000, settings) as store, ExitStack() as stack:
        settings |= {"store": store, "judge": judge.settings | JUDGE}
        db, running, rates = stack.enter_context(closing(connect(store))), [], []

        def readings() -> tuple[float, ...]:
            ours = sum(cpu_seconds(worker.process.pid) for worker in running)
            return db.scalar("SELECT count(*) FROM results"), ours, server_cpu(server)

        print(f"{'Workers':8}{'runs a second':>14}{'ratio':>7}{'our CPU ms a run':>18}{'server':>8}")
        for count in (1, 2):
            # Its key tells its calls apart, and the first of them come once it has loaded litellm.
            os.environ["WORKER_KEY"] = key = f"worker-{count}"
            running.append(stack.enter_context(WorkerProcess(settings)))
            eventually(lambda key=key: str(judge.headers[-60:]).count(key) > 2 * CALLS_EACH, 300)
            before = readings()
            # Calls end in waves, so whole waves are timed.
            timed = ROUNDS * CALLS_EACH * count
            sql = "SELECT judged_at FROM results ORDER BY id LIMIT ? OFFSET ?"
            time.sleep(ROUNDS * JUDGE_SECONDS)
            while len(times := db.query(sql, [timed + 1, before[0]])) <= timed:
                time.sleep(1)
            runs, ours, theirs = (b - a for a, b in zip(before, readings(), strict=True))
            rates.append(timed / (times[-1][0] - times[0][0]))
            print(
                f"{count:<8}{rates[-1]:14.1f}{rates[-1] / rates[0]:7.2f}"
                f"{ours / runs * 1e3:18.1f}{theirs / runs * 1e3:8.1f}"
            )
        assert db.scalar("SELECT count(*) FROM jobs"), "the backlog ran out"
        assert not db.query("SELECT 1 FROM results WHERE outcome <> 'pass'")


def main(parts: list[str]) -> None:
    with scratch(), OwnServer() as server:
        os.environ["TEST_POSTGRES_URL"] = server.url
        for part in parts or ["spans", "workers"]:
            {"spans": spans, "workers": workers}[part](server)


if __name__ == "__main__":
    main(sys.argv[1:])
