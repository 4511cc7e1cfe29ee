"""What live judging costs on top of the model call: CPU for each judged run, and the delay to a verdict.

python -m benchmarks.judging
"""

import asyncio
import json
import os
import subprocess
import sys
import time
import uuid
from statistics import median, quantiles

from benchmarks import workload
from benchmarks.harness import ONE_CHECK, cpu_seconds, memory_mb, post_all, scratch, wait_until_assembled
from tests.support.backend import Backend
from tests.support.needs import PROJECT
from tests.support.scripted_judge import ScriptedJudge, approve
from tests.support.serve import ServeProcess
from tests.support.traces import TraceBuilder
from tests.support.waiting import eventually

RUNS, WARM_UP, REPEATS, CONCURRENCY = 320, 64, 7, 16
SETTLE, JUDGE_LATENCY, LOAD_SECONDS = 1, 0.2, 40
DEFAULT_CHECKS = [
    {"no_error": {"include_spans": False}},
    {"max_steps": 30},
    *("max_repeats", "grounded_numbers", "has_answer", "last_tool_succeeded"),
]
JUDGE = {"llm_pass_fail": "Answers the request"}


def bare_litellm(api_base: str) -> None:
    """For each line on stdin, make the requests that the receiver made, and print the CPU seconds."""
    import litellm

    async def ask(request: dict, slots: asyncio.Semaphore) -> None:
        async with slots:
            await litellm.acompletion(
                **request | {"model": "openai/scripted"}, api_base=api_base, api_key="x"
            )

    async def take_turns() -> None:
        slots = asyncio.Semaphore(CONCURRENCY)
        for line in sys.stdin:
            requests, start = json.loads(line), time.process_time()
            await asyncio.gather(*(ask(request, slots) for request in requests))
            # litellm finishes its logging after the call returns.
            await asyncio.sleep(0.2)
            print(time.process_time() - start, flush=True)

    asyncio.run(take_turns())


def served(serve: ServeProcess, judge: ScriptedJudge, runs: int, seed: int) -> float:
    """CPU seconds for these runs, from ingest to their stored verdicts."""
    bodies, calls = workload.requests(runs, seed=seed), len(judge.requests) + runs
    start = cpu_seconds(serve.process.pid)
    post_all(serve.url, bodies)
    eventually(lambda: len(judge.requests) == calls, 300)
    # A scrape costs the receiver CPU too, so the first should be the last.
    time.sleep(0.3)
    eventually(lambda: not serve.metric("agentlens_jobs_pending"))
    return cpu_seconds(serve.process.pid) - start


def cpu_per_run(title: str, checks: list) -> None:
    """The receiver and bare litellm take turns, because the machine's speed drifts."""
    settings = {
        "evaluators": [*checks, JUDGE],
        "sampling": {"rate": 1},
        "assembly": {"settle": SETTLE},
        "blame": False,
        "store": f"{uuid.uuid4()}.db",
    }
    with (
        ScriptedJudge() as judge,
        ServeProcess(settings | {"judge": judge.settings}) as serve,
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.judging", judge.api_base],
            env=os.environ | {"PYTHONPATH": str(PROJECT)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as baseline,
    ):
        turns = []
        for seed, runs in enumerate([WARM_UP, *[RUNS] * REPEATS]):
            ours = served(serve, judge, runs, seed)
            print(json.dumps(judge.requests[-runs:]), file=baseline.stdin, flush=True)
            turns.append((float(baseline.stdout.readline()) / runs, ours / runs))
        memory = memory_mb(serve.process.pid)
    bare, ours = zip(*turns[1:], strict=True)
    ratio = median(b / a for a, b in zip(bare, ours, strict=True))
    print(
        f"{title}, CPU a judged run: bare litellm {median(bare) * 1e3:.1f} ms, "
        f"ours {median(ours) * 1e3:.1f} ms, ratio {ratio:.2f}. Peak memory: {memory:.0f} MB"
    )


def peak_requests_per_second() -> float:
    bodies = workload.requests(12_800)
    with ServeProcess(ONE_CHECK | {"store": "peak.db"}) as serve:
        start = time.monotonic()
        post_all(serve.url, bodies)
        eventually(lambda: not serve.metric("agentlens_traces_open"))
        return len(bodies) / (time.monotonic() - start)


def delay_to_verdict() -> None:
    """After each request of load comes one run that is always judged, timed until its span is exported."""
    pace = peak_requests_per_second() / 2
    bodies, sent, exported = workload.requests(int(pace * LOAD_SECONDS) * 64), {}, {}

    def note_arrival(signal: str, request) -> int:
        for by_resource in request.resource_spans if signal == "traces" else ():
            for span in by_resource.scope_spans[0].spans:
                if span.name == "evaluate llm_pass_fail":
                    exported[span.trace_id.hex()] = time.monotonic()
        return 200

    with (
        ScriptedJudge(lambda prompt: time.sleep(JUDGE_LATENCY) or approve(prompt)) as judge,
        Backend() as backend,
    ):
        backend.status = note_arrival
        settings = {
            "judge": judge.settings,
            "evaluators": [*ONE_CHECK["evaluators"], JUDGE],
            "sampling": {"rate": 0, "rules": [{"when": {"service": "probe"}, "rate": 1}]},
            "assembly": {"settle": SETTLE},
            "export": {"endpoint": backend.url},
            "store": "delay.db",
        }
        with ServeProcess(settings) as serve:
            serve.send(TraceBuilder().run("Load litellm first"), service="probe")
            eventually(lambda: exported)
            start = time.monotonic()
            for number, body in enumerate(bodies):
                time.sleep(max(0, start + number / pace - time.monotonic()))
                post_all(serve.url, [body])
                if number % 2:
                    probe = TraceBuilder()
                    sent[probe.id] = time.monotonic()
                    serve.send(probe.run(f"Request {number}"), service="probe")
            wait_until_assembled(serve)
            eventually(lambda: sent.keys() <= exported.keys())
    extra = [exported[trace_id] - at - SETTLE - JUDGE_LATENCY for trace_id, at in sent.items()]
    print(
        f"Delay beyond settle and the judge, at {pace * 512:.0f} spans a second (half of peak), "
        f"{len(extra)} runs: median {median(extra):.2f} s, "
        f"99th percentile {quantiles(extra, n=100)[98]:.2f} s"
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        bare_litellm(sys.argv[1])
    else:
        with scratch():
            cpu_per_run("The default checks and one judge", DEFAULT_CHECKS)
            cpu_per_run("One judge alone", [])
            delay_to_verdict()
