"""A full queue or a spent budget may widen a rate, but must not make it wrong."""

import pytest

from tests.support.clock import Clock
from tests.support.live import BAD, GOOD, holds, judge, report, runs
from tests.support.pages import ServeWithPages
from tests.support.scripted_judge import USAGE
from tests.support.serve import Serve
from tests.support.waiting import eventually


def send_in_parts(serve, spans, settle):
    for start in range(0, len(spans), 300):
        serve.send(spans[start : start + 300])
        serve.settle() if settle else serve.advance(11)


def test_a_burst_of_bad_runs_that_overflows_the_queue_still_counts(settings, held):
    settings |= {"evaluators": [judge()], "sampling": {"rate": 0.2}, "limits": {"pending_jobs": 30}}
    with Serve(settings) as serve:
        held.set()
        send_in_parts(serve, runs(600, GOOD, seed=1), settle=True)
        held.clear()
        send_in_parts(serve, runs(1200, BAD, seed=2), settle=False)
        assert serve.metric("agentlens_jobs_pending") <= 30
        waiting = report("helpful")
        held.set()
        serve.finish()

        assert min(result.probability for result in serve.results()) < 0.05

    rate = report("helpful")["judge_rate"]
    assert holds(rate, 1 / 3)
    assert rate["estimate"] == pytest.approx(1 / 3, abs=0.15)
    assert waiting["waiting"]
    assert holds(waiting["judge_rate"], 1 / 3)


def test_a_filling_queue_does_not_reset_the_alarm(settings, held):
    settings |= {"evaluators": [judge()], "limits": {"pending_jobs": 20}, "alarm": {"floor": 0.6}}
    with Serve(settings) as serve:
        held.set()
        serve.send(runs(8, BAD, seed=1))
        serve.settle()
        [before] = report("helpful")["alarms"]
        serve.send(runs(250, BAD, seed=2))
        serve.settle()

    [after] = report("helpful")["alarms"]
    assert after["evidence"] > 5 * before["evidence"] > 0


def test_runs_that_came_when_the_budget_was_spent_widen_the_rate(settings):
    sampling = {"rate": 1, "min_rate": 1, "budget_usd_per_day": 0.004}
    with Serve(settings | {"evaluators": [judge(max_tokens=20)], "sampling": sampling}, Clock()) as serve:
        for _ in range(25):
            serve.send(runs(1, GOOD, distinct=True))
            serve.settle()
        serve.send(runs(75, BAD))
        serve.settle()

    figures = report("helpful", "--until", "2030-01-01")
    assert figures["judge_rate"]["estimate"] == 1
    assert figures["uncovered_share"] == pytest.approx(1 - figures["judged"] / 100)
    assert holds(figures["judge_rate"], 0.25)


def test_a_small_budget_and_a_burst_give_some_verdicts_and_say_why_not_more(settings, caplog):
    settings["judge"]["price"] = {"input": 2.5, "output": 10}
    settings |= {"evaluators": [judge()], "sampling": {"budget_usd_per_day": 0.08}}
    with ServeWithPages(settings, Clock()) as serve:
        serve.send(runs(2000, GOOD, seed=3, distinct=True))
        serve.settle()
        serve.upkeep()
        status = serve.read("/status")

        assert sum(result.outcome == "pass" for result in serve.results()) >= 2
        assert 0 < serve.metric("agentlens_judge_cost_usd_total") <= 0.08
    assert "sampling.budget_usd_per_day" in caplog.text
    assert "budget_usd_per_day" in status
    assert "Add a judge" not in status


def test_replies_of_the_greatest_length_stay_within_the_budget(settings, monkeypatch):
    monkeypatch.setitem(USAGE, "completion_tokens", 2048)
    sampling = {"rate": 1, "min_rate": 1, "budget_usd_per_day": 0.03}
    with Serve(settings | {"evaluators": [judge()], "sampling": sampling}, Clock()) as serve:
        serve.send(runs(60, GOOD, distinct=True))
        serve.settle()

        assert 0.015 < serve.metric("agentlens_judge_cost_usd_total") <= 0.03


def test_expired_jobs_widen_the_rate(settings, held):
    settings["judge"] |= {"max_age": 100}
    with Serve(settings | {"evaluators": [judge()]}) as serve:
        held.set()
        serve.send(runs(20, GOOD))
        serve.settle()
        held.clear()
        serve.send(runs(20, BAD))
        serve.advance(11)
        serve.advance(101)
        eventually(lambda: len(serve.results()) == 40)

    figures = report("helpful")
    assert (figures["errors"], figures["uncovered_share"]) == (20, 0.5)
    assert holds(figures["judge_rate"], 0.5)


def test_an_evaluator_whose_when_matches_nothing_is_accounted_for(settings):
    nothing = {"when": {"service": "chekout"}}
    with ServeWithPages(settings | {"evaluators": [judge(**nothing), {"no_error": nothing}]}) as serve:
        serve.send(runs(7, GOOD))
        serve.settle()
        status = serve.read("/status")

        for name in ("helpful", "no_error"):
            assert serve.metric("agentlens_evaluations_left_out_total", evaluator=name) == 7
            assert (report(name)["left_out"], report(name)["judge_rate"]) == (7, None)
            assert name in status
    assert status.count("left out 7 runs") == 2
