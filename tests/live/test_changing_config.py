"""A changed configuration is taken up without a restart, and queued jobs follow their judge."""

import signal
from pathlib import Path

import pytest

from agentlens_otel.config import parse_config
from agentlens_otel.evaluators.llm import catalog
from tests.support.clock import Clock
from tests.support.live import BAD, GOOD, judge, report, runs
from tests.support.pages import Browsing, ServeWithPages
from tests.support.scripted_judge import Reply
from tests.support.serve import Serve, ServeProcess
from tests.support.waiting import eventually


class Process(ServeProcess, Browsing):
    pass


@pytest.fixture
def retired(settings, judge_server):
    """The same settings, with a model that does not answer."""
    with type(judge_server)(lambda prompt: Reply(status=503)) as down:
        yield settings | {"judge": down.settings | {"model": "openai/retired"}}


def test_a_full_queue_goes_to_the_new_model_after_a_restart(settings, retired):
    common = {"evaluators": [judge()], "limits": {"pending_jobs": 100}}
    with Serve(retired | common) as serve:
        serve.send(runs(100, BAD))
        serve.advance(11)
        assert serve.metric("agentlens_jobs_pending") == 100

    with Serve(settings | common, serve.clock) as serve:
        serve.finish()
        serve.send(runs(50, GOOD))
        serve.settle()

    figures = report("helpful")
    assert (figures["judged"], figures["judge_rate"]["estimate"]) == (150, pytest.approx(1 / 3))


def test_a_job_that_the_new_when_turns_down_is_counted_and_ends(settings, retired):
    with Serve(retired | {"evaluators": [judge()]}) as serve:
        serve.send(runs(2, GOOD, attributes={"tier": "gold"}) + runs(3, BAD))
        serve.advance(11)

        gold = settings | {"evaluators": [judge(when={"attributes": {"tier": "gold"}})]}
        serve.receiver.pipeline.reconfigure(parse_config(gold))
        serve.finish()

        assert serve.receiver.store.db.scalar("SELECT sum(awaiting) FROM runs") == 0
    assert (report("helpful")["judged"], report("helpful")["left_out"]) == (2, 3)


def test_jobs_stay_with_a_version_for_as_long_as_a_process_has_it(settings, retired):
    with Serve(retired | {"evaluators": [judge()]}) as old:
        old.send(runs(3, GOOD))
        old.advance(11)
        old.upkeep()
        with Serve(settings | {"evaluators": [judge()]}, old.clock) as new:
            new.upkeep()
            assert new.results() == []


def test_going_back_to_the_older_version_takes_the_jobs_too(settings, retired):
    clock = None
    for each in (settings, retired, settings):
        with Serve(each | {"evaluators": [judge()]}, clock) as serve:
            clock = serve.clock
            serve.send(runs(2, GOOD))
            serve.advance(11) if each is retired else serve.settle()

    assert [each.outcome for each in serve.results()] == ["pass"] * 6


def test_serve_follows_its_file(settings):
    def judged_by():
        trace_id = (spans := runs(1, GOOD))[0].trace_id.hex()
        serve.send(spans)
        return eventually(lambda: {each.evaluator for each in serve.results() if each.trace_id == trace_id})

    with Process({"evaluators": ["no_error"]}) as serve:
        serve.rewrite_config(settings | {"evaluators": [judge()], "assembly": {"settle": 500}})
        eventually(lambda: "took up the changes" in serve.log)
        assert judged_by() == {"helpful"}
        assert "a change to assembly.settle needs a restart" in serve.log

        serve.rewrite_config("evaluators: [no_eror]")
        eventually(lambda: "The last good configuration stays" in serve.read("/status"))
        assert "agentlens.yaml: evaluators, entry 1: unknown evaluator 'no_eror'" in serve.log
        assert judged_by() == {"helpful"}

        Path("a_script.py").write_text("raise SystemExit(2)")
        for text, complaint in [("", "the file is empty"), ("imports: [a_script]", "SystemExit: 2")]:
            serve.rewrite_config(text)
            serve.process.send_signal(signal.SIGHUP)
            eventually(lambda: complaint in serve.log)  # noqa: B023
        assert judged_by() == {"helpful"}

        serve.rewrite_config({"evaluators": ["max_repeats"], "assembly": {"settle": 0.1}})
        serve.process.send_signal(signal.SIGHUP)
        eventually(lambda: "The last good configuration stays" not in serve.read("/status"))
        eventually(lambda: serve.log.count("took up the changes") == 2)
        assert judged_by() == {"max_repeats"}


def test_a_model_that_is_about_to_be_shut_down_is_named_at_the_start(caplog):
    if not catalog.shutdown_warning("openai/gpt-4o-mini", Clock()()):
        pytest.skip("this litellm lists no date for the model")
    with ServeWithPages({"judge": {"model": "openai/gpt-4o-mini"}}, Clock()) as serve:
        eventually(lambda: "2027-01-14" in serve.read("/status"))
    assert "2027-01-14" in caplog.text
