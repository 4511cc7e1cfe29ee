"""A store that is full, locked, read-only or from the future, and a clock that jumps."""

import resource
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from agentlens_otel.config import DEFAULT_STORE
from agentlens_otel.store.connect import connect
from tests.support.clock import Clock
from tests.support.scripted_judge import Reply, approve
from tests.support.serve import CLI, Serve, ServeProcess
from tests.support.traces import distinct_runs
from tests.support.waiting import eventually

CHECK = {"evaluators": ["no_error"]}
YEAR = 365 * 86400


def traces_of(spans):
    return sorted({span.trace_id.hex() for span in spans})


def judged(serve):
    return sorted(result.trace_id for result in serve.results())


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_refuses_spans_and_loses_none_that_was_acknowledged():
    with ServeProcess(CHECK) as serve:
        unlimited = resource.prlimit(serve.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(serve.process.pid, resource.RLIMIT_FSIZE, (2**21, unlimited[1]))
        accepted = []
        while (response := serve.post_spans(spans := distinct_runs(20))).status == 200:
            accepted += spans
            assert len(accepted) < 30_000
        assert (response.status, response.headers["Retry-After"]) == (503, "1")
        eventually(lambda: serve.post_spans(spans).status == serve.request("GET", "/healthz").status == 503)
        assert serve.metric("agentlens_requests_refused_total", reason="store")

        resource.prlimit(serve.process.pid, resource.RLIMIT_FSIZE, unlimited)
        eventually(lambda: serve.request("GET", "/healthz").status == 200)
        serve.send(spans)

        eventually(lambda: judged(serve) == traces_of(accepted + spans))
        assert "Traceback" not in serve.log


def test_a_locked_store_refuses_spans_until_it_is_free():
    with Serve(CHECK) as serve, closing(sqlite3.connect(DEFAULT_STORE, isolation_level=None)) as other:
        before, during = distinct_runs(1), distinct_runs(1)
        serve.send(before)
        other.execute("BEGIN IMMEDIATE")

        assert serve.post_spans(during).status == 503
        assert serve.metric("agentlens_requests_refused_total", reason="store") == 1

        other.execute("ROLLBACK")
        serve.send(during)
        serve.clock.advance(11)
        eventually(lambda: judged(serve) == traces_of(before + during))


def make_read_only():
    """Permissions would not stop root. SQLite also refuses to write a file with a later write version."""
    with Path(DEFAULT_STORE).open("r+b") as file:
        file.seek(18)
        file.write(b"\x03")


def make_newer():
    with closing(connect(DEFAULT_STORE)) as db:
        db.execute("INSERT INTO migrations VALUES ('999_future')")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        pytest.param(make_read_only, "readonly", id="read-only"),
        pytest.param(make_newer, "newer agentlens-otel", id="from a newer release"),
        pytest.param(
            lambda: Path(DEFAULT_STORE).write_text("notes " * 999), "not a database", id="other file"
        ),
    ],
)
def test_serve_refuses_a_store_that_it_cannot_write_and_leaves_it_as_it_is(spoil, message):
    connect(DEFAULT_STORE).close()
    spoil()
    before = Path(DEFAULT_STORE).read_bytes()

    command = [*CLI, "serve", "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert message in done.stderr
    assert Path(DEFAULT_STORE).read_bytes() == before


def test_several_receivers_open_a_new_store_at_once_and_share_its_traces():
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        serves = list(pool.map(stack.enter_context, [ServeProcess(CHECK) for _ in range(3)]))
        spans = distinct_runs(10)

        for index, serve in enumerate(serves):
            serve.send(spans[index::3])

        eventually(lambda: judged(serves[0]) == traces_of(spans))


@pytest.mark.parametrize("restart", [False, True], ids=["while running", "while stopped"])
def test_a_clock_set_back_a_year_stalls_nothing(backend, judge_server, restart):
    backend.status, judge_server.script = lambda *_: 503, lambda _: Reply(status=429)
    clock, export = Clock(), {"endpoint": backend.url, "forward": True}
    settings = {"judge": judge_server.settings, "evaluators": [{"llm_rubric": "Helps"}], "export": export}
    with ExitStack() as stack:
        serve = stack.enter_context(Serve(settings, clock))
        serve.send(waiting_for_the_judge := distinct_runs(1))
        serve.advance(11)
        eventually(lambda: serve.metric("agentlens_judge_errors_total"))
        eventually(lambda: serve.metric("agentlens_export_failures_total", signal="traces"))
        serve.send(still_open := distinct_runs(1))
        if restart:
            stack.close()

        backend.status, judge_server.script = lambda *_: 200, approve
        clock.advance(-YEAR)
        if restart:
            serve = stack.enter_context(Serve(settings, clock))

        eventually(lambda: clock.advance(1) or len(backend.spans()) == 8)
        assert judged(serve) == traces_of(waiting_for_the_judge + still_open)


def test_a_clock_set_forward_during_a_judge_call_does_not_repeat_it(judge_server, mended):
    judge_server.script = lambda prompt: mended.wait() and approve(prompt)
    with Serve({"judge": judge_server.settings, "evaluators": [{"llm_rubric": "Helps"}]}) as serve:
        serve.send(distinct_runs(1))
        serve.advance(11)
        eventually(lambda: judge_server.prompts)

        serve.send(distinct_runs(1))
        serve.advance(3600)
        eventually(lambda: len(judge_server.prompts) > 1)
        mended.set()
        serve.finish()

        assert ([each.outcome for each in serve.results()], len(judge_server.prompts)) == (["pass"] * 2, 2)


@pytest.mark.parametrize("offset", [-50 * YEAR, 50 * YEAR], ids=["behind", "ahead"])
def test_a_senders_clock_has_no_say_in_waits_or_retention(offset):
    spans = distinct_runs(1)
    for span in spans:
        span.start_time_unix_nano += offset * 10**9
        span.end_time_unix_nano += offset * 10**9
    with Serve(CHECK) as serve:
        serve.send(spans)
        serve.advance(9)
        assert judged(serve) == []

        serve.advance(2)
        assert serve.receiver.pipeline.catch_up(time.monotonic() + 60)
        assert judged(serve) == traces_of(spans)
