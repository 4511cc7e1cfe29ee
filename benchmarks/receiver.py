"""The receiver's CPU per span, as a ratio to the ingest floor measured in the same run.

python -m benchmarks.receiver [VARIANT...]
"""

import base64
import json
import sqlite3
import sys
import time
import uuid
from collections import defaultdict
from statistics import median

import grpc
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agentlens_otel.emit.senders import grpc_service
from agentlens_otel.store.connect import connect
from agentlens_otel.store.spool import Spool
from benchmarks import workload
from benchmarks.harness import (
    DEFAULT_CHECKS,
    ONE_CHECK,
    SHORT_WAITS,
    cpu_seconds,
    memory_mb,
    post_all,
    scratch,
    wait_until_assembled,
)
from tests.support.serve import ServeProcess

REPEATS = 3
# The first two are the captures with the default checks. The others are synthetic, with one check.
VARIANTS = {
    "captures": lambda: workload.captured_requests(60),
    "captures-mixed": lambda: workload.captured_requests(10, mixed=True),
    "protobuf": lambda: workload.requests(20_000),
    "grpc": lambda: workload.requests(20_000),
    "json": lambda: workload.requests(10_000),
    "small": lambda: workload.requests(4_000, 8),
}


def count_spans(bodies: list[bytes]) -> int:
    return sum(len(workload.spans_in(ExportTraceServiceRequest.FromString(body))) for body in bodies)


def floor(bodies: list[bytes]) -> float:
    """CPU seconds to parse each request, group its spans by trace, and commit one row for each group."""
    db = sqlite3.connect(f"{uuid.uuid4()}.db")
    db.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; CREATE TABLE spool (trace BLOB, body BLOB)"
    )
    start = time.process_time()
    for body in bodies:
        groups = defaultdict(list)
        for by_resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for by_scope in by_resource.scope_spans:
                for span in by_scope.spans:
                    groups[span.trace_id].append(span.SerializeToString())
        with db:
            db.executemany(
                "INSERT INTO spool VALUES (?, ?)", [(key, b"".join(each)) for key, each in groups.items()]
            )
    db.close()
    return time.process_time() - start


def as_json(body: bytes) -> bytes:
    document = MessageToDict(ExportTraceServiceRequest.FromString(body), use_integers_for_enums=True)
    for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        span |= {key: base64.b64decode(value).hex() for key, value in span.items() if key.endswith("Id")}
    return json.dumps(document, separators=(",", ":")).encode()


def send(variant: str, serve: ServeProcess, bodies: list[bytes]) -> None:
    if variant == "grpc":
        with grpc.insecure_channel(serve.grpc) as channel:
            export = channel.unary_unary(f"/{grpc_service('traces')}/Export")
            for body in bodies:
                export(body)
    else:
        post_all(serve.url, bodies, {"Content-Type": "application/json"} if variant == "json" else None)


def warm_up(serve: ServeProcess) -> int:
    """Send each capture once, as a receiver pays only once to learn a kind of span. Gives the spans sent."""
    bodies = workload.captured_requests(1, seed=1)
    post_all(serve.url, bodies)
    wait_until_assembled(serve)
    return count_spans(bodies)


def receiver(variant: str, bodies: list[bytes], spans: int) -> tuple[float, float]:
    """CPU seconds until every run is handled and its spans are deleted, and peak memory."""
    is_captured = variant.startswith("captures")
    settings = DEFAULT_CHECKS if is_captured else ONE_CHECK
    settings = settings | {"assembly": SHORT_WAITS, "store": f"{uuid.uuid4()}/agentlens.db"}
    with ServeProcess(settings) as serve:
        if is_captured:
            spans += warm_up(serve)
        start = cpu_seconds(serve.process.pid)
        send(variant, serve, bodies)
        wait_until_assembled(serve)
        used, memory = cpu_seconds(serve.process.pid) - start, memory_mb(serve.process.pid)
        assert serve.metric("agentlens_spans_received_total") == spans
        assert (
            serve.metric("agentlens_runs_total") > serve.metric("agentlens_runs_total", decision="shed") == 0
        )
    return used + expiry(serve.config.store), memory


def expiry(path: str) -> float:
    """The receiver deletes handled spans ten minutes later. That is run here, at once, and added."""
    spool, start = Spool(connect(path)), time.process_time()
    while spool.expire(float("inf")):
        pass
    spool.db.close()
    return time.process_time() - start


def main(variants: list[str]) -> None:
    print(
        f"{'variant':15} {'floor µs/span':>14} {'receiver µs/span':>17} {'ratio':>6}"
        f" {'range':>10} {'peak MB':>8}"
    )
    for variant in variants:
        bodies = VARIANTS[variant]()
        spans = count_spans(bodies)
        sent = [as_json(body) for body in bodies] if variant == "json" else bodies
        rounds = []
        for _ in range(REPEATS):
            with scratch():
                rounds.append((floor(bodies), *receiver(variant, sent, spans)))
        floors, used, memory = zip(*rounds, strict=True)
        ratios, micros = (
            [b / a for a, b in zip(floors, used, strict=True)],
            1e6 / spans,
        )
        print(
            f"{variant:15} {median(floors) * micros:14.1f} {median(used) * micros:17.1f}"
            f" {median(ratios):6.1f} {f'{min(ratios):.1f}-{max(ratios):.1f}':>10} {max(memory):8.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(VARIANTS))
