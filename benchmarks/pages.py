"""How long each page takes on a store of a million results, and what open pages cost ingest.

    python -m benchmarks.pages [--results 1000000] [--repeats 7] [--keep FOLDER]

The store holds 30 days of runs from five services, each with two judges' and two checks' results, of which
8% fail, in twelve problems each; 1% have feedback, 2% are handled and 500 are labelled.
A real `serve` is asked over HTTP. With --keep the store is made once and used again.
"""

import argparse
import http.client
import json
import os
import random
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path

from agentlens_otel.model import EvalResult, Run, ToolCall
from agentlens_otel.review.queue import ReviewQueue
from agentlens_otel.store.connect import connect
from agentlens_otel.store.feedback import Feedback, Feedbacks
from agentlens_otel.store.health import Health
from agentlens_otel.store.hourly import HourlySums
from agentlens_otel.store.marks import Marks
from agentlens_otel.store.problems import Problem, Problems, problem_id
from agentlens_otel.store.results import Results, StoredRun
from agentlens_otel.store.search import SearchIndex
from agentlens_otel.store.slices import Slice

TARGET_MS = 200
DAYS = 30
JUDGES, CHECKS = ("helpful", "policy"), ("no_error", "max_repeats")
SERVICES = {"checkout": 50, "search": 30, "support": 15, "billing": 4.9, "rare": 0.1}
WORDS = [f"word{number}x" for number in range(5000)]
PAGES = {
    "inbox": "/",
    # The page asks for this by itself, and the first answer is kept for five minutes.
    "inbox, with the release comparison": "/?changes=now",
    "inbox, 30 days": "/?since=30d",
    "inbox, from Grafana": "/?evaluator=helpful&service=support&agent=All&outcome=fail&since=24h",
    "inbox, rare service, 30 days": "/?service=rare&since=30d",
    "inbox, old release, 30 days": "/?release=1.0&since=30d",
    "inbox, any outcome": "/?outcome=any",
    "inbox, any outcome, rare service": "/?outcome=any&service=rare",
    "inbox, handled": "/?state=handled",
    "inbox, user and judge disagree": "/?feedback=disagree",
    "search, rare word, 30 days": "/?q=word17x&since=30d",
    "search, word in every run": "/?q=refund",
    "run": f"/runs/{1000:032x}",
    "review": "/review",
    "judge": "/judge?evaluator=helpful",
    "judge, 30 days": "/judge?evaluator=helpful&since=30d",
    "problems": "/problems",
    "problems, 30 days": "/problems?since=30d",
    "problems, one service, 30 days": "/problems?service=search&since=30d",
    "status, 30 days": "/status?since=30d",
}


def make_run(number, at, share_of_time, dice):
    def text(words):
        return " ".join(dice.choices(WORDS, k=words))

    [service] = dice.choices(list(SERVICES), list(SERVICES.values()))
    run = Run(
        f"Please refund order {number}. {text(12)}",
        text(30),
        [ToolCall("get_order", {"order_id": number}, {"note": text(10)}, dice.random() < 0.05)],
        trace_id=f"{number:032x}",
        span_id=f"{number:016x}",
        service=service,
    )
    return StoredRun(run, at, Slice(service, "agent", (("release", f"1.{int(share_of_time * 6)}"),)))


def make_result(name, run, dice):
    passed = dice.random() > 0.08
    if name in CHECKS:
        return EvalResult(name, float(passed), passed, "what the check found", version="v1")
    grade = dice.choice([4, 5] if passed else [1, 2, 3])
    details = {"raw_score": grade, "scale": [1, 5]}
    reason = f"judge score {grade}/5: " + "the judge's reasoning " * 8
    prompt = f"{run.input}\n{run.output}\n" + "instructions " * 40
    return EvalResult(name, (grade - 1) / 4, passed, reason, details, "v1", "model", 0.5, 1e-4, prompt=prompt)


def group_failures(db, dice, now):
    problems, groups = Problems(db), defaultdict(list)
    for failure in problems.ungrouped(100_000):
        groups[failure.result.evaluator, min(int(dice.expovariate(0.3)), 11)].append(failure)
    for (name, number), failures in groups.items():
        new = Problem(problem_id(name, number), name, "pattern", f"Mistake {number}", created=now)
        problems.assign(problems.get(new.id) or new, failures, None, now)


def fill(path, count):
    dice, now, runs = random.Random(1), time.time(), count // len(JUDGES + CHECKS)
    with closing(connect(path)) as db:
        results, index = Results(db), SearchIndex(db)
        for name in JUDGES + CHECKS:
            results.add_version(name, "v1", is_judge=name in JUDGES, model=None, now=now - DAYS * 86400)
        for first in range(0, runs, 5000):
            sums = HourlySums()
            with db.transaction():
                for number in range(first, min(runs, first + 5000)):
                    stored = make_run(number, now - (1 - number / runs) * DAYS * 86400, number / runs, dice)
                    results.add_run(stored)
                    for name in JUDGES + CHECKS:
                        result = make_result(name, stored.run, dice)
                        results.add_result(stored, result, stored.at)
                        sums.add(stored.at, stored.slice, result, 1 / result.probability)
                    if number % 100 == 0:
                        Feedbacks(db).put(Feedback(*stored.key, dice.choice(["up", "down"]), None, stored.at))
                    if number % 50 == 1:
                        Marks(db).add("handled", [stored.key])
                sums.write(db)
                group_failures(db, dice, now)
                Health(db).record({"spans.received": 40_000, "runs.sampled": 5000}, {}, stored.at)
                while index.catch_up():
                    pass
        queue = ReviewQueue(db, JUDGES[0], "v1")
        queue.draw(600)
        for item in queue.waiting(500):
            grade = queue.verdict(item.key).details["raw_score"] + dice.choice([-1, 0, 0, 1])
            queue.label(item.key, str(min(5, max(1, grade))), now)


@contextmanager
def serve(folder):
    """Gives its HOST:PORT."""
    config = folder / "agentlens.yaml"
    # Nothing is due for retention or assembly while we measure.
    settings = {"store": str(folder / "pages.db"), "retention": {"days": 365}, "assembly": {"settle": 3600}}
    config.write_text(json.dumps(settings))
    ports = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command = [sys.executable, "-m", "agentlens_otel", "serve", "--config", config, *ports]
    environment = {key: value for key, value in os.environ.items() if not re.match("AGENTLENS_|OTEL_", key)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield next(found[1] for line in process.stderr if (found := re.search(r"http://([\d.:]+)", line)))
        finally:
            process.terminate()


def timed_ms(address, path, body=None):
    start = time.perf_counter()
    with closing(http.client.HTTPConnection(address)) as connection:
        connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        response.read()
    if response.status != 200:
        sys.exit(f"{path} answered {response.status}")
    return (time.perf_counter() - start) * 1000


def ingest_ms(address, requests=200):
    def body():
        attributes = [{"key": "gen_ai.operation.name", "value": {"stringValue": "chat"}}]
        spans = [
            {"traceId": secrets.token_hex(16), "spanId": secrets.token_hex(8), "attributes": attributes}
            for _ in range(16)
        ]
        return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})

    times = sorted(timed_ms(address, "/v1/traces", body()) for _ in range(requests))
    return statistics.median(times), times[int(0.99 * requests) - 1]


def ingest_beside_pages_ms(address):
    stop = threading.Event()

    def browse():
        while not stop.is_set():
            timed_ms(address, PAGES["inbox, 30 days"])

    browser = threading.Thread(target=browse)
    browser.start()
    try:
        return ingest_ms(address)
    finally:
        stop.set()
        browser.join()


def measure(address, repeats):
    print(f"{'page':36}{'first ms':>10}{'median ms':>11}")
    medians = []
    for name, path in PAGES.items():
        first = timed_ms(address, path)
        medians.append(statistics.median(timed_ms(address, path) for _ in range(repeats)))
        print(f"{name:36}{first:10.0f}{medians[-1]:11.0f}", flush=True)
    print(f"slowest median: {max(medians):.0f} ms (target {TARGET_MS})")
    alone, beside = ingest_ms(address), ingest_beside_pages_ms(address)
    for name, before, after in zip(("median", "99th percentile"), alone, beside, strict=True):
        print(f"OTLP request, {name}: {before:.1f} ms alone, {after:.1f} ms while the inbox reloads non-stop")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--results", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        if not (folder / "pages.db").exists():
            fill(folder / "pages.db", options.results)
        with closing(connect(folder / "pages.db")) as db:
            print(f"{db.scalar('SELECT count(*) FROM results'):,} results")
        with serve(folder) as address:
            measure(address, options.repeats)


if __name__ == "__main__":
    main()
