"""`rejudge` describes all runs, whatever the earlier judges and retention did."""

import signal
import subprocess
import time

import pytest

from tests.support.clock import Clock
from tests.support.judged_store import cli, cli_json, read_rows
from tests.support.live import BAD, GOOD, fair, judge, report, runs, write_config
from tests.support.pages import ServeWithPages
from tests.support.scripted_judge import Reply
from tests.support.serve import CLI, Serve
from tests.support.waiting import eventually

DAY = 86400


def nine_in_ten(tens=1, **more):
    return runs(9 * tens, GOOD, **more) + runs(tens, BAD, error="crashed", **more)


def rejudged(settings, *evaluators, **more):
    write_config(settings | {"evaluators": evaluators} | more)
    return cli_json("rejudge")


@pytest.mark.parametrize("checks", [["no_error"], []])
def test_a_new_judge_sees_the_runs_that_the_old_one_left_out(settings, checks):
    old = judge(name="old", when={"check_failed": True} if checks else {"error": True})
    with Serve(settings | {"evaluators": [*checks, old]}) as serve:
        serve.send(nine_in_ten(3))
        serve.settle()

    rejudged(settings, *checks, old, judge())

    assert (report("helpful")["judged"], report("helpful")["judge_rate"]["estimate"]) == (30, 0.9)


def test_runs_kept_only_for_a_failed_check_are_not_in_the_sample(settings):
    with Serve({"evaluators": ["no_error"], "sampling": {"rate": 0.25}}) as serve:
        serve.send(nine_in_ten(40, seed=4))
        serve.settle()

    rejudged(settings, judge())

    assert report("helpful")["judge_rate"]["estimate"] == pytest.approx(0.9, abs=0.06)


def test_dataset_runs_that_outlived_the_others_are_neither_rejudged_nor_drawn(settings):
    settings |= {"evaluators": [judge()]}
    with ServeWithPages(settings, Clock(time.time() - 40 * DAY)) as serve:
        serve.send(runs(10, BAD) + runs(10, GOOD))
        serve.settle()
        failed = [f"{each.trace_id}:{each.span_id}" for each in serve.results() if not each.passed]
        serve.post("/marks", {"run": failed, "action": "add"})
        serve.clock.advance(39 * DAY)
        serve.send(nine_in_ten(2))
        serve.settle()
        serve.upkeep()
        assert len(serve.results()) == 30

    cli("review", "export", "-n", 100, "--since", "2020-01-01")
    assert len(read_rows()) == 20
    rejudged(settings, judge("Helps more"))
    assert report("helpful")["judge_rate"]["estimate"] == 0.9


def test_a_stored_error_outside_the_rates_gives_way_to_the_verdict(settings, judge_server):
    with ServeWithPages({"evaluators": []}) as serve:
        serve.send(spans := runs(1, GOOD))
        serve.settle()
    judge_server.script = lambda prompt: "no idea"
    with ServeWithPages(settings | {"evaluators": [judge()]}, serve.clock) as serve:
        serve.feedback(spans[0].trace_id.hex(), "down")
        serve.settle()
        assert [(each.outcome, each.probability) for each in serve.results()] == [("error", None)]
    judge_server.script = fair

    rejudged(settings, judge())

    assert (report("helpful")["judge_rate"]["estimate"], report("helpful")["errors"]) == (1, 0)


def test_expired_results_are_retried_and_the_verdicts_exported(settings, judge_server, backend):
    judge_server.script = lambda prompt: Reply(status=503)
    settings |= {"evaluators": [judge()], "export": {"endpoint": backend.url}}
    with Serve(settings, Clock(time.time() - 2 * DAY)) as serve:
        serve.send(nine_in_ten())
        serve.advance(11)
        serve.clock.advance(DAY + 1)
        serve.finish()
    judge_server.script = fair

    [done] = rejudged(settings, judge())

    figures, spans = report("helpful"), backend.spans("evaluate")
    assert (done["pass"], done["fail"], figures["errors"], figures["uncovered_share"]) == (9, 1, 0, 0)
    assert figures["judge_rate"]["estimate"] == 0.9
    assert len({span.span_id for span in spans}) == 20
    assert sum("gen_ai.evaluation.score.value" in span.attributes for span in spans) == 10


def test_a_new_judge_can_ask_for_a_spans_attribute(settings):
    with Serve({"evaluators": [], "redact": {"presets": ["email"]}}) as serve:
        secrets = {"user.email": "ann@example.com", "http.request.header.authorization": "hunter2"}
        serve.send(runs(3, GOOD, attributes={"user.tier": "gold", **secrets}) + runs(2, BAD))
        serve.settle()
        stored = str(serve.receiver.store.db.query("SELECT attributes FROM runs"))

    [done] = rejudged(settings, judge(when={"attributes": {"user.tier": "gold"}}))

    assert (done["pass"], done["fail"], done["passed_over"]) == (3, 0, 2)
    assert "ann@" not in stored
    assert "hunter2" not in stored


def test_a_new_version_inherits_the_runs_that_had_no_chance(settings):
    spent = {"sampling": {"rate": 1, "budget_usd_per_day": 0}}
    for more, spans in (({}, runs(10, GOOD)), (spent, runs(30, BAD))):
        with Serve(settings | {"evaluators": [judge()]} | more) as serve:
            serve.send(spans)
            serve.settle()

    rejudged(settings, judge("Helps more"))

    assert (report("helpful")["judged"], report("helpful")["uncovered_share"]) == (10, 0.75)


def test_an_interrupted_rejudge_is_finished_by_serve_outside_the_budget(settings, held, judge_server):
    with Serve({"evaluators": []}) as serve:
        serve.send(nine_in_ten(distinct=True))
        serve.settle()
    settings |= {"evaluators": [judge()], "sampling": {"budget_usd_per_day": 0}}
    write_config(settings)
    with subprocess.Popen([*CLI, "rejudge"], stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: judge_server.requests)
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert (process.returncode, "stay queued. The same command goes on" in said) == (130, True), said
    assert report("helpful")["waiting"] == 10
    held.set()

    with Serve(settings) as serve:
        serve.finish()

    assert (report("helpful")["judge_rate"]["estimate"], report("helpful")["waiting"]) == (0.9, 0)
