"""How much `eval` adds to the judge calls it makes, and what a cached rerun costs.

    python benchmarks/offline.py [--cases 1000] [--concurrency 50] [--repeats 5]

Each repeat times two fresh processes, from start to exit, against one judge that takes 200 ms:
`agentlens-otel eval` on an empty cache, and the same requests through bare litellm. They take
turns to go first, so that a busy machine weighs on both.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import namedtuple
from pathlib import Path

from aiohttp import web

JUDGE_SECONDS = 0.2
TARGET = 1.3
BARE = """
import asyncio, json, sys
import litellm

async def main(requests, api_base, concurrency):
    slots = asyncio.Semaphore(concurrency)
    async def call(request):
        async with slots:
            await litellm.acompletion(**request | {"model": "openai/slow"}, api_base=api_base, api_key="none")
    await asyncio.gather(*map(call, requests))

asyncio.run(main(json.load(open("requests.json")), sys.argv[1], int(sys.argv[2])))
"""
EVAL = ["-m", "agentlens_otel", "eval", "cases.jsonl", "--json"]
Timing = namedtuple("Timing", "seconds cpu stderr")


class SlowJudge:
    def __init__(self):
        self.requests = []
        loop = asyncio.new_event_loop()
        self.api_base = f"http://127.0.0.1:{loop.run_until_complete(self._listen())}/v1"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _listen(self):
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._answer)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner.addresses[0][1]

    async def _answer(self, request):
        self.requests.append(await request.json())
        await asyncio.sleep(JUDGE_SECONDS)
        message = {"role": "assistant", "content": json.dumps({"reasoning": "It does.", "score": 5})}
        return web.json_response(
            {
                "id": "chatcmpl-1",
                "object": "chat.completion",
                "created": 1,
                "model": "slow",
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 400, "completion_tokens": 20, "total_tokens": 420},
            }
        )


def children_cpu():
    times = os.times()
    return times.children_user + times.children_system


def timed(judge, folder, arguments, *, calls):
    """Time a Python process, which must call the judge `calls` times."""
    judge.requests.clear()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AGENTLENS_")}
    environment |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}
    start, cpu_before = time.perf_counter(), children_cpu()
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    seconds = time.perf_counter() - start
    if done.returncode or len(judge.requests) != calls:
        sys.exit(f"expected {calls} calls, saw {len(judge.requests)}\n{done.stderr[-2000:]}")
    return Timing(seconds, children_cpu() - cpu_before, done.stderr)


def write_inputs(folder, judge, options):
    cases = [
        {"id": n, "input": f"Please refund order {n}.", "output": f"I have refunded ${n}.50 for order {n}."}
        for n in range(options.cases)
    ]
    (folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    settings = {"model": "openai/slow", "api_base": judge.api_base, "concurrency": options.concurrency}
    config = {"judge": settings, "evaluators": [{"llm_rubric": "Confirms the refund amount"}]}
    (folder / "agentlens.yaml").write_text(json.dumps(config))


def measure(folder, options):
    judge, ratios = SlowJudge(), []
    write_inputs(folder, judge, options)
    # Not timed: it records the requests for bare litellm to repeat, and fills the cache for the rerun.
    timed(judge, folder, EVAL, calls=options.cases)
    (folder / "requests.json").write_text(json.dumps(judge.requests))
    for repeat in range(options.repeats):
        sides = [
            ("eval", [*EVAL, "--db", f"empty-{repeat}.db"]),
            ("bare", ["-c", BARE, judge.api_base, str(options.concurrency)]),
        ]
        took = {
            name: timed(judge, folder, arguments, calls=options.cases)
            for name, arguments in (reversed(sides) if repeat % 2 else sides)
        }
        ratios.append(took["eval"].seconds / took["bare"].seconds)
        times = [f"{name} {took[name].seconds:.2f} s (CPU {took[name].cpu:.2f} s)" for name, _ in sides]
        print(f"{', '.join(times)}, ratio {ratios[-1]:.2f}")
    ratio = statistics.median(ratios)
    print(f"median ratio {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}); the target is {TARGET}")

    seconds_cached, _, imports = timed(judge, folder, ["-X", "importtime", *EVAL], calls=0)
    loaded = any(line.rpartition("|")[2].strip() == "litellm" for line in imports.splitlines())
    print(
        f"cached rerun {seconds_cached:.2f} s, no calls, litellm {'imported' if loaded else 'not imported'}"
    )
    return ratio <= TARGET and not loaded


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--concurrency", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=5)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if measure(Path(scratch), parser.parse_args()) else 1)
