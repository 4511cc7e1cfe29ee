"""A judge with a `rate` of its own, beside everything else that sampling touches."""

import random

import pytest

from agentlens_otel import evaluator
from agentlens_otel.config import parse_config
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators import build_evaluator, build_evaluators
from agentlens_otel.store.alarms import AlarmStates
from tests.support.judged_store import cli, cli_json, read_rows, verdict
from tests.support.live import BAD, GOOD, holds, judge, report, runs, turn, write_config
from tests.support.pages import ServeWithPages as Serve
from tests.support.scripted_judge import Reply
from tests.support.traces import TraceBuilder

EVERY, SOME = judge(name="every", rate=1), judge(name="some")


@pytest.fixture
def settings(settings):
    more = {"sampling": {"rate": 0.25}, "evaluators": [EVERY, SOME], "blame": False, "problems": False}
    return settings | more


def traffic(good=30, bad=10):
    return runs(good, GOOD, seed=1) + runs(bad, BAD, seed=2, error="crashed")


def served(settings, spans=None):
    with Serve(settings) as serve:
        serve.send(spans or traffic())
        serve.settle()
    return serve


def chances(serve, name):
    return {each.trace_id: each.probability for each in serve.results(name)}


def rejudge(settings, *evaluators):
    write_config(settings | {"evaluators": evaluators})
    return cli("rejudge")


def test_each_judge_gets_its_share_and_the_smaller_lies_inside_the_larger(settings):
    settings["evaluators"] += [judge(name="half", rate=0.5), judge(name="none", rate=0)]
    with Serve(settings) as serve:
        serve.send(traffic())
        serve.settle()
        status = serve.request("GET", "/status").body.decode()
        weighted = serve.metric("agentlens_evaluations_weighted_total", evaluator="some")

    every, half, some = (chances(serve, name) for name in ("every", "half", "some"))
    assert [set(each.values()) for each in (every, half, some)] == [{1}, {0.5}, {0.25}]
    assert (len(every), serve.results("none"), weighted) == (40, [], 4 * len(some))
    assert some.keys() < half.keys() < every.keys()
    assert report("every")["judge_rate"]["estimate"] == 0.75
    for count in (40 - len(some), 40):
        assert f"{count} runs were sampled for other judges only" in status


def test_rules_hold_for_every_judge(settings):
    rules = [{"when": {"error": True}, "rate": 0}, {"when": {"attributes": {"tier": "gold"}}, "rate": 1}]
    settings |= {"sampling": {"rate": 0, "rules": rules}}

    serve = served(settings, traffic(5, 5) + runs(2, GOOD, attributes={"tier": "gold"}))

    assert (len(serve.results("every")), len(serve.results("some"))) == (7, 2)
    assert report("every")["uncovered_share"] == 0


def test_the_rate_is_no_part_of_the_version_and_a_panel_takes_its_judges():
    assert build_evaluator(judge(rate=0.1)).version == build_evaluator(judge()).version
    assert build_evaluator({"llm_panel": {"judge": EVERY, "models": ["a/b", "a/c"]}}).rate == 1


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        (judge(rate=5), "rate: Input should be less than or equal to 1"),
        (judge(rate=True), "rate: expected a number"),
        ({"no_error": {"rate": 0.5}}, "sees every run"),
    ],
)
def test_a_rate_that_makes_no_sense_is_refused(entry, complaint):
    with pytest.raises(InputError, match=complaint):
        build_evaluator(entry)


def test_your_own_evaluator_takes_a_rate_unless_the_name_is_its_functions():
    ours = evaluator(lambda run: True, name="ours", register=False).bind(rate=0.5)
    theirs = evaluator(lambda run, case, rate: True, name="theirs", register=False).bind(rate=7)
    anything = evaluator(lambda run, case, **more: True, name="anything", register=False).bind(rate=7)

    built = build_evaluators(parse_config({"evaluators": [ours, theirs, anything]}), None)

    assert [each.rate for each in built] == [0.5, None, None]
    assert (built[0].model_name, theirs.params, anything.params) == ("custom", {"rate": 7}, {"rate": 7})


def test_a_burst_thins_both_judges_alike(settings, held):
    with Serve(settings | {"limits": {"pending_jobs": 60}}) as serve:
        serve.send(traffic(90, 30))
        serve.advance(11)
        assert serve.receiver.store.jobs.pending() <= 60
        held.set()
        serve.finish()

    every, some = chances(serve, "every"), chances(serve, "some")
    assert some
    assert max(every.values()) < 1
    assert {key: pytest.approx(every[key] / 4) for key in some} == some
    assert holds(report("every")["judge_rate"], 0.75)


def test_a_cheap_judge_goes_on_when_the_money_would_not_cover_a_dear_one(settings):
    settings["evaluators"] = [
        judge(name="every", rate=1, max_tokens=50),
        judge(name="some", max_tokens=10**6),
    ]

    serve = served(settings | {"sampling": {"rate": 1, "budget_usd_per_day": 1}}, traffic(3, 1))

    assert (report("every")["judged"], report("every")["uncovered_share"]) == (4, 0)
    assert (serve.results("some"), report("some")["uncovered_share"]) == ([], 1)
    # Its next version inherits no gap from the dear judge.
    rejudge(settings, judge("Helps more", "every", rate=1))
    assert (report("every")["judged"], report("every")["uncovered_share"]) == (4, 0)


def test_a_thumbs_down_brings_in_the_other_judges_outside_their_rates(settings):
    with Serve(settings | {"sampling": {"rate": 0}}) as serve:
        serve.send(spans := runs(1, BAD))
        serve.settle()
        serve.feedback(spans[0].trace_id.hex(), "down")
        serve.settle()

    assert {each.evaluator: each.probability for each in serve.results()} == {"every": 1, "some": None}


def test_the_alarm_bets_in_full_on_a_judge_that_sees_every_run(settings):
    with Serve(settings | {"sampling": {"rate": 0.001}, "alarm": {"floor": 0.9}}) as serve:
        serve.send(runs(20, BAD, seed=3))
        serve.settle()
        [state] = AlarmStates(serve.receiver.store.db).all()

    assert (state.evaluator, state.raised_at is not None) == ("every", True)


def test_rejudging_takes_the_share_that_the_judge_asks_for(settings):
    serve = served(settings)

    done = rejudge(settings, judge(name="new"), judge(name="half", rate=0.5), judge(name="all", rate=1))

    some, half = chances(serve, "some"), chances(serve, "half")
    assert (chances(serve, "new"), chances(serve, "all")) == (some, chances(serve, "every"))
    assert (set(half.values()), some.keys() < half.keys(), len(half) < 40) == ({0.5}, True, True)
    assert f"new: {40 - len(some)} of the 40 stored runs are outside its sample" in done.output


def test_rejudging_cannot_take_more_than_was_kept(settings):
    serve = served(settings | {"evaluators": ["no_error", SOME]})

    rejudge(settings, EVERY)

    assert chances(serve, "every") == chances(serve, "some")


def test_runs_that_only_a_condition_kept_do_not_pass_for_all_runs(settings):
    served(settings | {"sampling": {"rate": 0}, "evaluators": [judge(rate=1, when={"error": True})]})

    rejudge(settings, EVERY)

    assert (report("every")["judged"], report("every")["uncovered_share"]) == (10, 0.75)


def test_raising_a_rate_and_rejudging_counts_each_run_once_and_labels_keep_their_weight(
    settings, judge_server
):
    serve, fair = served(settings), judge_server.script
    before = chances(serve, "some")
    cli("review", "export", "--evaluator", "some", "-n", 100)
    assert len(read_rows()) == len(before)
    raised = judge(name="some", rate=1, cache="off")

    judge_server.script = lambda prompt: Reply(status=401)
    write_config(settings | {"evaluators": [raised]})
    assert "gave no verdict" in cli("rejudge", exit_code=2).output
    assert chances(serve, "some") == before

    judge_server.script = fair
    rejudge(settings, raised)
    assert chances(serve, "some") == chances(serve, "every")
    assert report("some")["judge_rate"] == pytest.approx(report("every")["judge_rate"])
    with Serve(settings) as serve:
        sql = "SELECT DISTINCT probability FROM draws WHERE evaluator = 'some'"
        assert serve.receiver.store.db.query(sql) == [(0.25,)]
    assert cli_json("rejudge")[0]["pass"] == 0


def test_a_reload_changes_the_rate_and_keeps_the_version(settings):
    with Serve(settings) as serve:
        serve.send(runs(8, GOOD, seed=1))
        serve.settle()
        changed = settings | {"evaluators": [judge(name="every", rate=0.5)], "store": serve.config.store}
        serve.receiver.pipeline.reconfigure(parse_config(changed))
        serve.send(runs(16, BAD, seed=2))
        serve.settle()

    results = serve.results("every")
    assert {(each.passed, each.probability) for each in results} == {(True, 1), (False, 0.5)}
    assert len({each.version for each in results}) == 1


def test_sampling_before_us_is_multiplied_in_and_leaves_nothing_to_rejudge(settings):
    spans, ids = [], random.Random(5)
    for _ in range(12):
        spans += TraceBuilder(ids).run("Refund", GOOD)
    for span in spans:
        span.trace_state = "ot=th:8"
    serve = served(settings | {"evaluators": [EVERY, judge(name="half", rate=0.5)]}, spans)
    before = chances(serve, "half")

    rejudge(settings, judge(name="half", rate=0.5))

    assert (set(before.values()), chances(serve, "half")) == ({0.25}, before)


class TestConversations:
    @pytest.fixture
    def settings(self, settings, judge_server):
        judge_server.script = lambda prompt: verdict(BAD not in prompt)
        whole = {"scope": "conversation"}
        return settings | {"evaluators": [judge(name="every", rate=1, **whole), judge(name="some", **whole)]}

    def talk(self, serve, number, answer=GOOD):
        serve.send([span for name in range(16) for span in turn(f"c{name}", number, answer)])
        serve.settle()
        serve.advance(900)
        serve.finish()

    def test_each_judge_keeps_its_own_chance_when_one_resumes(self, settings):
        with Serve(settings) as serve:
            self.talk(serve, 1)
        first = report("some")["judged"]
        settings["evaluators"][0] = judge(name="every", rate=0.01, scope="conversation")
        with Serve(settings, serve.clock) as serve:
            self.talk(serve, 2, BAD)

        assert 0 < first < 16
        for name, count, chance in (("every", 16, 1), ("some", first, 0.25)):
            counted = [(each.passed, each.probability) for each in serve.results(name) if each.probability]
            assert counted == [(False, chance)] * count

    def test_rejudging_takes_the_share_that_the_judge_asks_for(self, settings):
        with Serve(settings) as serve:
            self.talk(serve, 1)

        rejudge(
            settings, judge(name="new", scope="conversation"), judge(name="all", rate=1, scope="conversation")
        )

        assert (chances(serve, "new"), chances(serve, "all")) == (
            chances(serve, "some"),
            chances(serve, "every"),
        )

    @pytest.mark.parametrize("is_flushed", [False, True])
    def test_a_thumbs_down_brings_in_the_other_judge(self, settings, is_flushed):
        with Serve(settings | {"sampling": {"rate": 0}}) as serve:
            serve.send(spans := turn("a", 1, BAD))
            serve.settle()
            if is_flushed:
                serve.receiver.pipeline.flush_conversations()
            serve.feedback(spans[0].trace_id.hex(), "down")
            serve.settle()
            serve.advance(900)
            serve.finish()

        assert {each.evaluator: each.probability for each in serve.results()} == {"every": 1, "some": None}
