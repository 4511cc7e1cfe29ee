"""The span processor in hosts that are easily held up: by slow checks, big runs, gevent and worker pools."""

from contextlib import closing
from pathlib import Path

import pytest

from agentlens_otel.config import DEFAULT_STORE
from agentlens_otel.store.connect import connect
from agentlens_otel.store.store import Store
from tests.faults.test_hosts import outcomes


def test_a_gevent_host_gets_verdicts_and_keeps_the_use_of_asyncio(run_host):
    Path("patched.py").write_text("from gevent import monkey; monkey.patch_all(); import host")
    run_host(
        """
        import gevent
        from agentlens_otel import LLMRubric

        async def waits(run, case):
            await asyncio.sleep(0.1)
            return True

        start(LLMRubric("Helps"), evaluator(waits), evaluator(name="plain")(lambda run: True))
        gevent.joinall([gevent.spawn(run_agent, tracer, f"Order {number}") for number in range(20)])
        assert provider.force_flush(90_000)
        assert asyncio.run(waits(None, None))
        """,
        script="patched.py",
    )

    assert outcomes() == ["pass"] * 60


@pytest.mark.parametrize(("method", "ending"), [("fork", "close"), ("spawn", "terminate")])
def test_a_pools_workers_leave_their_runs_queued_and_say_so(run_host, method, ending):
    done = run_host(
        f"""
        import multiprocessing
        from agentlens_otel import LLMRubric, MockLLM

        start(LLMRubric("Helps", client=MockLLM(lambda request: time.sleep(600))))

        def task(number):
            return run_agent(tracer, f"Order {{number}}")

        if __name__ == "__main__":
            pool = multiprocessing.get_context("{method}").Pool(2)
            pool.map(task, range(6))
            pool.{ending}()
            pool.join()
        """
    )

    assert "not judged yet stay queued" in done.stderr
    assert "force_flush()" in done.stderr
    with closing(connect(DEFAULT_STORE)) as db:
        assert Store(db).jobs.pending() == 6


def test_with_preload_the_first_verdict_imports_next_to_nothing(run_host):
    done = run_host("""
        start(preload=True)
        before = set(sys.modules)
        run_agent(tracer)
        assert provider.force_flush(60_000)
        print(*sorted(set(sys.modules) - before))
    """)

    assert outcomes() == ["pass"]
    # Without it there are about two thousand.
    assert len(done.stdout.split()) < 100, done.stdout


def test_a_slow_check_neither_delays_nor_costs_a_forwarded_span(run_host, backend):
    """The check does not return until the backend has every span but the tops, which wait for it."""
    names = []

    def receive(signal, request):
        for by_resource in request.resource_spans if signal == "traces" else ():
            names.extend(span.name for scope in by_resource.scope_spans for span in scope.spans)
        if names.count("chat") == names.count("GET /health") == 300:
            Path("forwarded").touch()
        return 200

    backend.status = receive
    run_host(
        """
        start(evaluator(name="slow")(lambda run: eventually(lambda: os.path.exists("forwarded"))))
        for _ in range(300):
            run_agent(tracer)
            tracer.start_span("GET /health").end()
            time.sleep(0.002)
        assert provider.force_flush(60_000)
        """,
        export={"endpoint": backend.url, "forward": True, "hold": 100},
        limits={"check_timeout": 100},
    )

    assert (outcomes(), names.count("invoke_agent support")) == (["pass"] * 300, 300)


@pytest.mark.parametrize("calls", [300, 2000])
def test_a_coding_agent_is_one_run_in_memory_that_follows_its_distinct_content(run_host, calls):
    done = run_host(
        f"""
        import json, resource
        from agentlens_otel import LLMPassFail, MockLLM
        from tests.support.scripted_judge import approve

        def message(role, **part):
            return json.dumps({{"role": role, "parts": [part]}})

        llm = MockLLM(approve)
        provider.add_span_processor(processor := JudgeSpanProcessor([LLMPassFail("Helps", client=llm)]))
        run_agent(tracer)
        assert provider.force_flush()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        history, sent = message("user", type="text", content="Mend the build"), 0
        with tracer.start_as_current_span("invoke_agent coder", attributes=AGENT):
            for step in range({calls}):
                reply = message("assistant", type="tool_call", id=str(step), name="read", arguments=[step])
                if step == {calls} - 1:
                    reply = message("assistant", type="text", content="The build is green again.")
                content = {{"gen_ai.input.messages": f"[{{history}}]"}}
                content["gen_ai.output.messages"] = f"[{{reply}}]"
                tracer.start_span("chat", attributes=chat() | content).end()
                sent += len(history)
                text = os.urandom({"2000" if calls == 300 else "50"}).hex()
                result = message("tool", type="tool_call_response", id=str(step), response=text)
                history += f",{{reply}},{{result}}"
                if step % 10 == 0:
                    # Stands for the time that a real model takes, in which the processor reads on.
                    processor._engine._assembly.catch_up(time.monotonic() + 60)
        assert provider.force_flush(90_000)
        assert "The build is green again." in llm.requests[-1].last_user_message
        print(sent / 2**20, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**10)
        """
    )

    sent_mb, grown_mb = map(float, done.stdout.split())
    assert (outcomes(), done.stderr) == (["pass"] * 2, "")
    assert grown_mb < 80 < 150 < sent_mb
