"""The cache, calls in flight and concurrency."""

import asyncio
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agentlens_otel import JudgeCache, Run
from agentlens_otel.background import judging
from agentlens_otel.config import DEFAULT_STORE, JudgeSettings
from agentlens_otel.evaluators import JudgeBusyError, LLMResponse, LLMRubric, MockLLM, Usage
from agentlens_otel.store.connect import connect
from tests.support.replies import score

RUN = Run("q", "a", trace_id="t1")


def approving():
    return MockLLM([LLMResponse(score(5), usage=Usage(9, 3, 0.25), model="mock-7")], cycle=True)


def test_a_hit_is_free_and_names_the_model_that_answered():
    client, database = approving(), connect(":memory:")
    judge = LLMRubric("c", client=client, cache=JudgeCache(database))

    paid, hit = judge.evaluate(RUN), judge.evaluate(RUN.replace(trace_id="t2"))

    assert (paid.cost_usd, paid.details["cached"], client.calls) == (0.25, False, 1)
    assert (hit.cost_usd, hit.details["cached"], hit.model, hit.reason) == (0, True, "mock-7", paid.reason)
    assert database.query("SELECT trace_id FROM verdict_subjects ORDER BY 1") == [("t1",), ("t2",)]
    assert judge.uncached().evaluate(RUN).details["cached"] is False


def test_errors_are_not_cached():
    judge = LLMRubric("c", client=MockLLM(["hm", score(5)]), retries=0, cache="memory")

    assert [judge.evaluate(RUN).outcome for _ in range(2)] == ["error", "pass"]


@pytest.mark.parametrize(
    ("own", "variable", "files", "in_bound", "calls"),
    [
        pytest.param("own.db", "env.db", ["own.db"], 0, 1, id="its own"),
        pytest.param(None, "env.db", ["env.db"], 0, 1, id="the variable"),
        pytest.param(None, "", [], 1, 1, id="the bound one"),
        pytest.param(None, "memory", [], 0, 1, id="memory"),
        pytest.param(None, "OFF", [], 0, 2, id="off"),
        pytest.param(False, "env.db", [], 0, 2, id="off, as YAML reads it"),
    ],
)
def test_which_cache_is_used(own, variable, files, in_bound, calls, monkeypatch):
    monkeypatch.setenv("AGENTLENS_JUDGE_CACHE", variable)
    client, bound = approving(), JudgeCache()
    judge = LLMRubric("c", client=client, cache=own).bind(JudgeSettings(), bound)

    judge.evaluate(RUN)
    judge.evaluate(RUN)

    assert ([path.name for path in Path().glob("*.db")], len(bound), client.calls) == (files, in_bound, calls)


def test_a_lone_judge_opens_the_default_store_at_first_use():
    judge = LLMRubric("c", client=approving())
    judge.prompt(RUN)
    assert not Path(DEFAULT_STORE).exists()

    judge.evaluate(RUN)

    assert len(JudgeCache(DEFAULT_STORE)) == 1


def test_a_broken_cache_loses_no_verdict(caplog):
    database = connect(":memory:")
    database.execute("DROP TABLE verdicts")

    assert LLMRubric("c", client=approving(), cache=JudgeCache(database)).evaluate(RUN).passed
    assert len(caplog.records) == 1


class HeldClient:
    """Answers nobody until `expected` calls are waiting together."""

    def __init__(self, expected):
        self.expected, self.calls, self.active, self.peak = expected, 0, 0, 0
        self.entered, self.released = asyncio.Event(), asyncio.Event()

    async def acomplete(self, request):
        self.calls += 1
        self.active += 1
        self.peak = max(self.peak, self.active)
        if self.active == self.expected:
            self.entered.set()
        await self.released.wait()
        self.active -= 1
        return LLMResponse(score(5))


async def ask_while_held(client, judges_and_runs, cancel_first=False):
    tasks = [asyncio.create_task(judge.aevaluate(run)) for judge, run in judges_and_runs]
    await client.entered.wait()
    # A question that is queued behind the others has returned, so they have all reached their wait.
    await LLMRubric("c", client=approving(), cache="memory").aevaluate(RUN)
    if cancel_first:
        tasks.pop(0).cancel()
    client.released.set()
    return await asyncio.gather(*tasks)


def test_equal_prompts_in_flight_share_one_call():
    client = HeldClient(1)
    judge = LLMRubric("c", client=client, cache="memory")

    results = asyncio.run(ask_while_held(client, [(judge, RUN)] * 5))

    assert (client.calls, [each.details["cached"] for each in results]) == (1, [False] + [True] * 4)


def test_cancelling_the_first_to_ask_spares_the_others():
    client = HeldClient(1)
    judge = LLMRubric("c", client=client, cache="memory")

    results = asyncio.run(ask_while_held(client, [(judge, RUN)] * 3, cancel_first=True))

    assert [each.outcome for each in results] == ["pass", "pass"]


def test_judges_share_the_concurrency_limit():
    client, settings = HeldClient(3), JudgeSettings(concurrency=3)
    judges = [LLMRubric(f"c{number}", client=client).bind(settings, None) for number in range(9)]

    asyncio.run(ask_while_held(client, [(judge, RUN) for judge in judges]))

    assert (client.calls, client.peak) == (9, 3)


def test_from_threads_with_loops_of_their_own_and_from_inside_a_loop():
    client = approving()
    judge = LLMRubric("c", client=client, cache="memory")

    async def both_ways():
        return judge.evaluate(RUN).passed and (await judge.aevaluate(RUN)).passed

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: asyncio.run(both_ways()), range(16)))
    assert client.calls == 1


@pytest.mark.parametrize("call", [LLMRubric.evaluate, lambda *args: asyncio.run(LLMRubric.aevaluate(*args))])
def test_a_judge_call_is_marked_as_our_own(call):
    from opentelemetry.instrumentation.utils import is_instrumentation_enabled

    client = MockLLM(lambda request: score(5, f"{judging()} {is_instrumentation_enabled()}"))

    assert call(LLMRubric("c", client=client, cache="off"), RUN).details["reasoning"] == "True False"
    assert not judging()


PROGRAM = """
import atexit, os, sys
from agentlens_otel import Run
from agentlens_otel.config import JudgeSettings
from agentlens_otel.evaluators import LLMRubric

judge = LLMRubric("c", cache="v.db").bind(JudgeSettings(model="llama3:8b", api_base=sys.argv[1]), None)
run, environment = Run("q", "a"), dict(os.environ)

def report():
    calls, result = judge.estimate(run)["calls"], judge.evaluate(run)
    clean = not any(name.startswith(("LITELLM", "FROM_DOTENV")) for name in os.environ.keys() - environment)
    print(calls, result.outcome, "litellm" in sys.modules, "jsonschema" in sys.modules and not calls, clean)

atexit.register(report)
"""


def test_judging_works_at_exit_and_a_restart_needs_no_litellm(judge_server):
    Path(".env").write_text("FROM_DOTENV=1")
    environment = {name: value for name, value in os.environ.items() if name != "LITELLM_MODE"}
    command = [sys.executable, "-c", PROGRAM, judge_server.api_base]

    runs = [subprocess.run(command, capture_output=True, text=True, env=environment) for _ in range(2)]

    assert [(run.stdout, run.stderr) for run in runs] == [
        ("1 pass True False True\n", ""),
        ("0 pass False False True\n", ""),
    ]


def test_a_forked_child_judges_on_threads_of_its_own():
    judge = LLMRubric("c", client=approving(), cache="verdicts.db")
    judge.evaluate(RUN)
    child = multiprocessing.get_context("fork").Process(
        target=judge.evaluate, args=[Run("q", "b")], daemon=True
    )

    child.start()
    child.join(30)

    assert (child.exitcode, len(JudgeCache("verdicts.db"))) == (0, 2)


def test_a_client_that_hangs_is_timed_out():
    judge = LLMRubric("c", client=HeldClient(1)).bind(JudgeSettings(timeout=0.01), None)

    with pytest.raises(JudgeBusyError, match=r"judge\.timeout"):
        asyncio.run(judge.attempt(RUN))
