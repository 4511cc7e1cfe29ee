"""The receiver under what used to hold it up: slow checks, big runs, a full spool and a connection pooler."""

import asyncio
import json
import os
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentlens_otel import LLMPassFail, MockLLM, evaluator
from agentlens_otel.evaluators.guard import CHECKS_AT_ONCE
from benchmarks.harness import memory_mb
from tests.support.postgres import behind_pgbouncer
from tests.support.scripted_judge import approve
from tests.support.serve import Serve, ServeProcess
from tests.support.traces import AGENT, TOOL, TraceBuilder, chat, distinct_runs
from tests.support.waiting import eventually

ANSWER = "The build is green again."


def stored_run(serve, result):
    return serve.receiver.store.results.run((result.trace_id, result.span_id)).run


def test_slow_checks_wait_side_by_side_within_a_bound():
    """No check returns until as many as the bound allows are waiting together."""
    waiting, most, all_there = set(), [0], threading.Event()

    @evaluator(replace=True)
    async def waits(run, case):
        waiting.add(run.trace_id)
        most[0] = max(most[0], len(waiting))
        if len(waiting) == CHECKS_AT_ONCE:
            all_there.set()
        while not all_there.is_set():
            await asyncio.sleep(0.01)
        waiting.remove(run.trace_id)
        return True

    with Serve({"evaluators": ["waits"], "limits": {"check_timeout": 30}}) as serve:
        serve.send(distinct_runs(100))
        serve.settle()

        assert ([each.outcome for each in serve.results()], most) == (["pass"] * 100, [CHECKS_AT_ONCE])
        assert serve.metric("agentlens_runs_behind_total") == 0


def test_runs_that_are_checked_late_are_counted(caplog):
    with Serve({"evaluators": ["no_error"]}) as serve:
        serve.send(distinct_runs(3))
        serve.advance(45)

        assert serve.metric("agentlens_runs_behind_total") == 3
    assert "more than 30 s after they are complete" in caplog.text


def coding_agent(builder, calls, result_bytes):
    """Its spans in the order that they end. Each model call holds the whole history."""

    def message(role, **part):
        return json.dumps({"role": role, "parts": [part]})

    draw, top = random.Random(0), builder.span("invoke_agent coder", None, AGENT, until=calls + 1)
    history = message("user", type="text", content="Mend the build")
    for step in range(calls):
        reply = message("assistant", type="tool_call", id=str(step), name="read", arguments=[step])
        if step == calls - 1:
            reply = message("assistant", type="text", content=ANSWER)
        content = {"gen_ai.input.messages": f"[{history}]", "gen_ai.output.messages": f"[{reply}]"}
        yield builder.span("chat", top, chat() | content, at=step, until=step + 0.5)
        text = draw.randbytes(result_bytes // 2).hex()
        history += f",{reply},{message('tool', type='tool_call_response', id=str(step), response=text)}"
    yield top


def in_batches(spans, size):
    batch = []
    for span in spans:
        batch.append(span)
        if len(batch) == size:
            yield batch
            batch = []
    yield batch


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("calls", "result_bytes"), [(300, 4000), (2000, 2)])
def test_a_coding_agent_is_one_run_in_memory_that_follows_its_distinct_content(calls, result_bytes):
    checks = ["has_answer", {"contains": ANSWER}]
    # Otherwise glibc keeps up to 100 MB of freed requests, which would hide what the receiver itself holds.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "131072"}
    with ServeProcess({"evaluators": checks, "limits": {"trace_mb": 8}}, env=environment) as serve:
        before, sent = memory_mb(serve.process.pid), 0
        for batch in in_batches(coding_agent(TraceBuilder(), calls, result_bytes), 4):
            serve.send(batch)
            sent += sum(span.ByteSize() for span in batch)
        eventually(lambda: not serve.metric("agentlens_traces_open"), 120)

        assert [each.outcome for each in serve.results()] == ["pass", "pass"]
        assert memory_mb(serve.process.pid) - before < 80 < 150 < sent / 2**20


def test_a_large_run_reads_the_same_when_replicas_take_turns_and_batches_come_twice():
    spans, settings = list(coding_agent(TraceBuilder(), 40, 2000)), {"evaluators": ["has_answer"]}
    settings["limits"] = {"trace_mb": 1}
    with Serve(settings | {"store": "whole.db", "limits": {"trace_mb": 64}}) as serve:
        serve.send(spans[::-1])
        serve.settle()
        expected = stored_run(serve, *serve.results())
    with Serve(settings) as one, Serve(settings, one.clock) as other:
        for number, batch in enumerate(in_batches(spans, 3)):
            (one if number % 3 else other).send(batch)
            one.send(batch)
        stored = one.receiver.spool.known([expected.trace_id])[expected.trace_id].stored_bytes
        one.settle()

        assert stored_run(one, *eventually(one.results)) == expected
    assert (expected.output, len(expected.tools), expected.tools[20].result is None) == (ANSWER, 39, False)
    assert stored < sum(span.ByteSize() for span in spans) / 4


def test_a_run_that_is_cut_at_the_limit_is_counted_and_the_limit_named(caplog):
    *calls, _ = coding_agent(TraceBuilder(), 20, 20_000)
    with Serve({"evaluators": ["no_error"], "limits": {"trace_mb": 0.1}}) as serve:
        serve.send(calls)
        serve.advance(11)

        assert serve.metric("agentlens_runs_cut_total") == 1
    assert "passed limits.trace_mb" in caplog.text


def test_megabytes_of_numbers_are_skipped_and_other_runs_go_on():
    builder, draw = TraceBuilder(), random.Random(0)
    *children, top = builder.run(answer="That comes to $43.57.")
    rows = [str([draw.randrange(10**5, 10**6) for _ in range(50_000)]) for _ in range(10)]
    tools = [builder.span("execute_tool read", top, TOOL | {"gen_ai.tool.call.result": row}) for row in rows]
    with Serve({"evaluators": ["grounded_numbers"]}) as serve:
        serve.send([*children, *tools, top, *distinct_runs(3)])
        serve.settle()

        outcomes = {each.trace_id: each.outcome for each in serve.results()}
        assert (outcomes.pop(builder.id), [*outcomes.values()]) == ("skipped", ["pass"] * 3)


@pytest.mark.parametrize("limit", [{"spool_mb": 0.004}, {"open_traces": 10}], ids=lambda limit: min(limit))
def test_a_spool_full_of_half_sent_runs_takes_the_spans_that_finish_them(limit):
    runs, newcomer = [TraceBuilder().run() for _ in range(10)], distinct_runs(1)
    with Serve({"evaluators": ["no_error"], "limits": limit}) as serve:
        serve.send([span for run in runs for span in run[:-1]])
        assert serve.post_spans(newcomer).status == 503

        serve.send([run[-1] for run in runs[:5]])
        # A sender mixes them with new traces, and tries the whole batch again.
        mixed = [*(run[-1] for run in runs[5:]), *newcomer]
        assert serve.post_spans(mixed).status == 503
        serve.settle()
        assert [stored_run(serve, each).incomplete for each in serve.results()] == [False] * 10

        serve.receiver.ingest.make_room()
        serve.send(mixed)
        serve.settle()
        assert (len(serve.results()), serve.metric("agentlens_spans_received_total")) == (11, 33)


def test_other_traffic_never_waits_in_the_spool_but_is_there_for_an_agent_that_outlives_it():
    builders = [TraceBuilder() for _ in range(20)]
    roots = [each.span("POST /chat", None, {"user.id": "ada"}) for each in builders]
    with Serve({"evaluators": ["no_error"], "limits": {"open_traces": 2}}) as serve:
        serve.send(roots)
        assert [serve.metric(f"agentlens_traces_{name}") for name in ("open", "ignored_total")] == [0, 20]
        serve.advance(60)
        serve.send(builders[0].run(parent=roots[0]))
        serve.settle()

        assert stored_run(serve, *serve.results()).user_id == "ada"


def test_postgresql_behind_pgbouncer_in_transaction_mode(postgres_url):
    evaluators = ["no_error", LLMPassFail("Helps", client=MockLLM(approve))]
    with (
        behind_pgbouncer(postgres_url) as url,
        Serve({"store": url, "evaluators": evaluators}) as serve,
        ThreadPoolExecutor(4) as pool,
    ):
        statuses = list(pool.map(lambda _: serve.post_spans(distinct_runs(1)).status, range(40)))
        serve.settle()

        assert (statuses, [each.outcome for each in serve.results()]) == ([200] * 40, ["pass"] * 80)
        assert serve.request("GET", "/").status == 200
