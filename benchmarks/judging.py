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
from pathlib import Path
from statistics import median, quantiles

from benchmarks import workload
from benchmarks.harness import ONE_CHECK, cpu_seconds, memory_mb, post_all, scratch, wait_until_assembled
from tests.support.backend import Backend
from tests.support.needs import PROJECT
from tests.support.scripted_judge import ScriptedJudge, approve
from tests.support.serve import ServeProcess
from tests.support.traces import TraceBuilder
from tests.support.waiting import eventually

RUNS, WARM_UP, REPEATS, CONCURRENCY = 1000, 64, 3, 16
SETTLE, JUDGE_LATENCY, LOAD_SECONDS = 1, 0.2, 40
JUDGE = {"llm_pass_fail": "Answers the request"}


def bare_litellm(api_base: str, requests: list[dict]) -> float:
    """CPU seconds a call, for the very requests that the receiver made."""
    import litellm

    async def ask_all(some: list[dict]) -> None:
        slots = asyncio.Semaphore(CONCURRENCY)

        async def ask(request: dict) -> None:
            async with slots:
                await litellm.acompletion(
                    **request | {"model": "openai/scripted"}, api_base=api_base, api_key="x"
                )

        await asyncio.gather(*map(ask, some))

    async def timed() -> float:
        await ask_all(requests[:WARM_UP])
        start = time.process_time()
        await ask_all(requests[WARM_UP:])
        return (time.process_time() - start) / RUNS

    return asyncio.run(timed())


def served(judge: ScriptedJudge) -> tuple[float, float]:
    """CPU seconds a run, from ingest to its stored verdict, and peak memory."""
    settings = {"judge": judge.settings, "evaluators": [JUDGE], "store": f"{uuid.uuid4()}.db"}
    with ServeProcess(settings) as serve:
        for runs, seed in ((WARM_UP, 1), (RUNS, 2)):
            bodies, calls = workload.requests(runs, seed=seed), len(judge.requests) + runs
            start = cpu_seconds(serve.process.pid)
            post_all(serve.url, bodies)
            eventually(lambda calls=calls: len(judge.requests) == calls, 300)
            eventually(lambda: not serve.metric("agentlens_jobs_pending"))
        return (cpu_seconds(serve.process.pid) - start) / RUNS, memory_mb(serve.process.pid)


def cpu_per_run() -> None:
    rounds = []
    for _ in range(REPEATS):
        with ScriptedJudge() as judge:
            ours, memory = served(judge)
            Path("requests.json").write_text(json.dumps(judge.requests))
            command = [sys.executable, "-m", "benchmarks.judging", judge.api_base]
            bare = subprocess.run(
                command, env=os.environ | {"PYTHONPATH": str(PROJECT)}, capture_output=True, check=True
            )
        rounds.append((float(bare.stdout), ours, memory))
    bare, ours, memory = zip(*rounds, strict=True)
    ratio = median(b / a for a, b in zip(bare, ours, strict=True))
    print(
        f"CPU a judged run: bare litellm {median(bare) * 1e3:.1f} ms, "
        f"ours {median(ours) * 1e3:.1f} ms, ratio {ratio:.2f}"
    )
    print(f"Peak memory with litellm loaded: {max(memory):.0f} MB")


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
        print(bare_litellm(sys.argv[1], json.loads(Path("requests.json").read_text())))
    else:
        with scratch():
            cpu_per_run()
            delay_to_verdict()
