"""The receiver is killed, or told to stop, at a bad moment."""

import time

import pytest

from tests.support.crashes import Damage, crash_under_load
from tests.support.scripted_judge import approve
from tests.support.serve import Serve, ServeProcess
from tests.support.traces import distinct_runs
from tests.support.waiting import eventually


@pytest.mark.timeout(400)
def test_kills_under_load_lose_nothing_and_store_nothing_twice():
    outcome = crash_under_load(kills=3, runs_a_second=5)

    assert outcome.runs > 0
    assert outcome.damage == Damage()


def test_sigterm_with_a_hung_judge_sends_held_spans_and_keeps_the_jobs(backend, judge_server, mended):
    judge_server.script = lambda prompt: mended.wait() and approve(prompt)
    settings = {
        "judge": judge_server.settings,
        "evaluators": [{"llm_rubric": "Helps"}],
        "export": {"endpoint": backend.url, "forward": True, "hold": 600},
    }
    with ServeProcess(settings) as serve:
        serve.send(distinct_runs(3))
        eventually(lambda: len(judge_server.prompts) == 3, 150)

        assert serve.stop() == 0
        assert "Traceback" not in serve.log
    assert len(backend.spans("invoke_agent")) == 3

    mended.set()
    # Its clock stands still, so no lease can run out: the jobs were given back.
    with Serve(settings) as serve:
        serve.finish()
        assert [result.outcome for result in serve.results()] == ["pass"] * 3


def test_sigterm_with_a_hung_backend_keeps_what_is_unsent(backend, mended):
    backend.status = lambda *_: mended.wait() and 503
    settings = {"evaluators": ["no_error"], "export": {"endpoint": backend.url, "forward": True}}
    with ServeProcess(settings) as serve:
        serve.send(distinct_runs(1))
        eventually(lambda: serve.results() and backend.headers)

        assert serve.stop() == 0

    backend.status = lambda *_: 200
    with Serve(settings) as serve:
        serve.advance(15)
        serve.finish()
    assert len(backend.spans()) == 4


def test_a_backend_known_to_be_failing_does_not_get_the_whole_deadline(backend, mended):
    backend.status = lambda *_: 503
    with Serve({"evaluators": ["no_error"], "export": {"endpoint": backend.url}}) as serve:
        serve.send(distinct_runs(1))
        serve.settle()
        backend.status = lambda *_: mended.wait() and 503
        deadline = time.monotonic() + 8

        serve.receiver.stop(deadline)

        assert time.monotonic() < deadline
        mended.set()
        # It has been stopped, and leaving the block would wait for it again.
        serve.receiver.stop = lambda deadline: None
