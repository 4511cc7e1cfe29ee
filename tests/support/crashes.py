"""Killing a `serve` again and again under load, then comparing what it acknowledged with what came out."""

import http.client
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple

from agentlens_otel.store.connect import connect
from tests.support.backend import Backend
from tests.support.scripted_judge import ScriptedJudge
from tests.support.serve import ServeProcess
from tests.support.traces import TraceBuilder
from tests.support.waiting import eventually

EVALUATORS = {"no_error": "no_error", "llm_rubric": {"llm_rubric": "Helps"}}


class Damage(NamedTuple):
    """Each must be zero."""

    results_lost: int = 0
    results_stored_twice: int = 0
    results_not_exported: int = 0
    results_exported_under_two_ids: int = 0
    spans_not_forwarded: int = 0


class Outcome(NamedTuple):
    runs: int
    damage: Damage
    spans_sent_again: int
    judge_calls_repeated: int
    seconds_to_drain: float


def _send_until(stop, serve, runs_a_second):
    """Like an exporter, it sends a request again until it is acknowledged. Roots follow their children."""
    acknowledged = []
    while not stop.wait(4 / runs_a_second):
        runs = [(builder := TraceBuilder()).run(f"Refund order {builder.id}") for _ in range(4)]
        for spans in ([span for run in runs for span in run[:-1]], [run[-1] for run in runs]):
            eventually(lambda spans=spans: _is_acknowledged(serve, spans))
            acknowledged += spans
    return acknowledged


def _is_acknowledged(serve, spans):
    with suppress(OSError, http.client.HTTPException):
        return serve.post_spans(spans).status == 200
    return False


def _is_drained(db):
    tables = ("spool_traces WHERE is_open = 1", "jobs", "spool_held", "outbox")
    return not db.query(" UNION ALL ".join(f"SELECT 1 FROM {table}" for table in tables) + " LIMIT 1")


def crash_under_load(kills, seed=0, runs_a_second=10):
    """Loading litellm takes seconds, so only every fifth kill waits until judge calls are under way."""
    draw, stop = random.Random(seed), threading.Event()
    with ScriptedJudge() as judge, Backend() as backend, ThreadPoolExecutor(1) as sender:
        export = {"endpoint": backend.url, "forward": True}
        settings = {"judge": judge.settings, "evaluators": [*EVALUATORS.values()], "export": export}
        with ServeProcess(settings) as serve:
            sending = sender.submit(_send_until, stop, serve, runs_a_second)
            try:
                for number in range(kills):
                    if number % 5 == 0:
                        before = len(judge.prompts)
                        eventually(lambda before=before: len(judge.prompts) > before, 150)
                    time.sleep(draw.uniform(0.05, 1.5))
                    serve.kill()
                    serve.start()
                restarted = time.monotonic()
            finally:
                stop.set()
            spans = sending.result()
            with closing(connect(serve.config.store)) as db:
                eventually(lambda: _is_drained(db), 100 + 20 * kills)
            seconds, results = time.monotonic() - restarted, serve.results()
    expected = {(span.trace_id.hex(), name) for span in spans for name in EVALUATORS}
    stored = Counter((each.trace_id, each.evaluator) for each in results if each.passed)
    arrived = Counter(span.span_id for span in backend.spans())
    exported = {(span.trace_id, span.name.split()[1], span.span_id) for span in backend.spans("evaluate")}
    told = {(trace_id, name) for trace_id, name, _ in exported}
    damage = Damage(
        len(expected - stored.keys()),
        stored.total() - len(stored),
        len(expected - told),
        len(exported) - len(told),
        len({span.span_id.hex() for span in spans} - arrived.keys()),
    )
    repeated_calls = len(judge.prompts) - len(set(judge.prompts))
    return Outcome(len(spans) // 3, damage, arrived.total() - len(arrived), repeated_calls, seconds)
