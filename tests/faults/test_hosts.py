"""The span processor in a host program that is a process of its own."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from textwrap import dedent

import pytest

from agentlens_otel.config import DEFAULT_STORE
from agentlens_otel.store.connect import connect
from agentlens_otel.store.results import Results
from agentlens_otel.store.store import Store
from tests.support.scripted_judge import approve
from tests.support.waiting import eventually


def results():
    with closing(connect(DEFAULT_STORE)) as db:
        return Results(db).newest(limit=None)


def outcomes():
    return sorted(result.outcome for result in results())


@pytest.mark.timeout(400)
def test_gunicorn_with_preloading_and_two_workers_on_one_store(write_host, judge_server):
    write_host("""
        start()
        warm_up = run_agent(tracer, "Warm up")

        def app(environ, start_response):
            start_response("200 OK", [])
            time.sleep(0.05)
            return [f"{os.getpid()} {run_agent(tracer, str(time.time_ns()))} {warm_up}".encode()]
    """)

    def ask(_):
        with urllib.request.urlopen(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60) as response:
            return response.read().decode().split()

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(4) as pool:
        command = [
            "gunicorn",
            "--preload",
            "--workers",
            "2",
            "--bind",
            f"fd://{listener.fileno()}",
            "host:app",
        ]
        # Newer releases put a control socket in the home folder.
        home = os.environ | {"HOME": str(Path.cwd())}
        with subprocess.Popen(
            [sys.executable, "-m", *command], pass_fds=[listener.fileno()], env=home
        ) as server:
            try:
                answers = []
                eventually(
                    lambda: answers.extend(pool.map(ask, range(8))) or len({a[0] for a in answers}) == 2
                )
                expected = sorted({trace_id for answer in answers for trace_id in answer[1:]})
                eventually(lambda: sorted(result.trace_id for result in results()) == expected, 120)
            finally:
                server.terminate()

    assert server.returncode == 0
    assert len(judge_server.prompts) == len(expected)


def test_a_child_forked_while_litellm_is_being_imported_can_judge(run_host):
    run_host("""
        from agentlens_otel import LLMRubric, Run

        start()
        run_agent(tracer)
        eventually(lambda: "litellm" in sys.modules)
        if not (child := os.fork()):
            from agentlens_otel.config import load_config
            judge = LLMRubric("Helps").bind(load_config().judge, None)
            verdict = asyncio.run(asyncio.wait_for(judge.aevaluate(Run(input="Hi", output="Hello")), 60))
            run_agent(tracer, "In the child")
            os._exit(0 if verdict.passed and provider.force_flush(60_000) else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert provider.force_flush(60_000)
    """)

    assert outcomes() == ["pass"] * 2


def test_an_asyncio_host_whose_judge_client_is_instrumented_judges_only_its_own_runs(run_host, judge_server):
    done = run_host("""
        import aiohttp, httpx

        # Instrumentation that does not honour the request to stay silent, on both of litellm's transports.
        for client, method in ((httpx.AsyncClient, "send"), (aiohttp.ClientSession, "_request")):
            async def traced(*args, _real=getattr(client, method), **kwargs):
                with tracer.start_as_current_span("chat", attributes=chat(str(time.time_ns()))):
                    print("traced")
                    return await _real(*args, **kwargs)
            setattr(client, method, traced)

        async def agent(number):
            with tracer.start_as_current_span("invoke_agent support", attributes=AGENT):
                await asyncio.sleep(0.01)
                tracer.start_span("chat", attributes=chat(f"Order {number}")).end()

        async def main():
            start()
            await asyncio.gather(*map(agent, range(10)))
            # A second flush would judge the spans that the first one's judge calls made.
            assert provider.force_flush(60_000) and provider.force_flush(60_000)

        asyncio.run(main())
    """)

    assert done.stdout.count("traced") >= 10
    assert (outcomes(), len(judge_server.prompts)) == (["pass"] * 10, 10)


HANGS = {
    "judge": """
        start()
        run_agent(tracer)
        eventually(lambda: os.path.exists("asked"), 110)
    """,
    "name lookup of the judge": """
        import socket
        asked = threading.Event()
        socket.getaddrinfo = lambda *args, **kwargs: asked.set() or time.sleep(600)
        start()
        run_agent(tracer)
        assert asked.wait(110)
    """,
    "exporter": """
        from agentlens_otel import NoError
        class Hung:
            export = shutdown = lambda *args: time.sleep(600)
        start(NoError(), exporter=Hung())
        run_agent(tracer)
    """,
    "check": """
        start(evaluator(name="hung")(lambda run, case: time.sleep(600)))
        run_agent(tracer)
    """,
    "store": """
        start()
        other = sqlite3.connect(".agentlens/agentlens.db", isolation_level=None)
        other.execute("BEGIN IMMEDIATE")
        run_agent(tracer)
    """,
}


def test_exit_is_not_held_up_by_anything_that_hangs(write_host, judge_server, mended):
    """The hosts mostly wait, so they run side by side, each in its own folder."""
    judge_server.script = lambda prompt: Path("judge/asked").touch() or (mended.wait() and approve(prompt))
    hosts = {}
    for name, program in HANGS.items():
        api_base = judge_server.api_base.replace(
            "127.0.0.1", "localhost" if "lookup" in name else "127.0.0.1"
        )
        # The first handler registered is the last to run, before the interpreter frees its modules.
        write_host(
            dedent(program) + "ended = time.monotonic()", judge=judge_server.settings | {"api_base": api_base}
        )
        Path(name).mkdir()
        Path("agentlens.yaml").rename(f"{name}/agentlens.yaml")
        timer = "import atexit; atexit.register(lambda: print(time.monotonic() - ended))"
        command = [sys.executable, "-c", timer + Path("host.py").read_text()]
        hosts[name] = subprocess.Popen(
            command, cwd=name, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
    try:
        deadline = time.monotonic() + 120
        said = {name: host.communicate(timeout=deadline - time.monotonic()) for name, host in hosts.items()}
    finally:
        for host in hosts.values():
            host.kill()

    # Five seconds is the promise; the rest is for a busy machine.
    assert {name: out for name, (out, _) in said.items() if float(out) > 8} == {}
    assert {name: log for name, (_, log) in said.items() if "Traceback" in log} == {}
    assert "1 run(s) not judged yet stay queued" in said["judge"][1]
    with closing(connect(f"judge/{DEFAULT_STORE}")) as db:
        assert Store(db).jobs.pending() == 1


def test_checks_that_raise_or_hang_cost_only_their_own_results(run_host):
    run_host(
        """
        from agentlens_otel import NoError

        start(
            evaluator(name="raises")(lambda run, case: 1 / 0),
            evaluator(name="exits")(lambda run, case: sys.exit(1)),
            evaluator(name="hangs")(lambda run, case: time.sleep(600)),
            NoError(),
        )
        for _ in range(6):
            run_agent(tracer)
        assert provider.force_flush(60_000)
        hung = threading.active_count()
        for _ in range(6):
            run_agent(tracer)
        assert provider.force_flush(60_000)
        assert threading.active_count() <= hung + 2
        """,
        limits={"check_timeout": 0.5},
    )

    found = {(each.evaluator, each.outcome) for each in results()}
    assert found == {("raises", "error"), ("exits", "error"), ("hangs", "error"), ("no_error", "pass")}
    assert len(results()) == 48


def test_forwarding_to_a_backend_that_is_down_does_not_fill_the_hosts_disk(run_host, backend):
    backend.status = lambda *_: 503
    program = """
        start()
        for _ in range(200):
            run_agent(tracer)
        assert not provider.force_flush(60_000)
    """
    settings = {"evaluators": [], "export": {"endpoint": backend.url, "forward": True}}
    run_host(program, **settings)

    # The cap is applied at the start, and every thirty seconds.
    done = run_host("start(); provider.force_flush()", **settings, limits={"outbox_mb": 0.05})

    assert "limits.outbox_mb is reached" in done.stderr
    with closing(connect(DEFAULT_STORE)) as db:
        assert Store(db).outbox.backlog()[1] <= 0.05 * 2**20


def test_a_host_with_a_locked_store_runs_on_and_its_runs_are_stored_later(run_host):
    run_host(
        """
        start()
        other = sqlite3.connect(".agentlens/agentlens.db", isolation_level=None)
        other.execute("BEGIN IMMEDIATE")
        for _ in range(20):
            run_agent(tracer)
        assert not provider.force_flush(60_000)
        other.execute("ROLLBACK")
        eventually(provider.force_flush)
        """,
        evaluators=["no_error"],
    )

    assert outcomes() == ["pass"] * 20
