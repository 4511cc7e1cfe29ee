"""Decision models on live runs: their spending, what explains their failures, and the run page."""

import json

import pytest

from agentlens_otel.config import parse_config
from agentlens_otel.errors import InputError
from agentlens_otel.store.ledger import DAY
from tests.support.clock import Clock
from tests.support.judged_store import cli_json, verdict
from tests.support.live import BAD, GOOD, judge, report, runs
from tests.support.pages import ServeWithPages as Serve
from tests.support.scripted_decider import JEV, LUNA, needs_decisions
from tests.support.scripted_judge import Reply
from tests.support.waiting import eventually

pytestmark = needs_decisions
WHY = "Quoted a zebra refund"


def chat(prompt):
    if "<known_problems>" in prompt:
        placed = [{"reason": number + 1, "problem": 1} for number in range(prompt.count(WHY))]
        named = [{"name": "Invents refunds", "description": "It makes them up."}]
        return json.dumps({"reasoning": "", "problems": named, "sorted": placed})
    return json.dumps({"reasoning": WHY, "verdict": "fail", "step": 1})


@pytest.fixture
def settings(decider, monkeypatch):
    """A chat model for the words, and a judge that names a decision model."""
    monkeypatch.setenv("TYPESAFE_API_BASE", decider.address)
    monkeypatch.setenv("TYPESAFE_API_KEY", "key")
    decider.decide, decider.script = lambda text, question: 0.9 if GOOD in text else 0.07, chat
    return {
        "judge": decider.settings | {"price": {"input": 1, "output": 2}},
        "evaluators": [judge(model=JEV, rate=1)],
        "explain": True,
    }


def served(serve, spans):
    serve.send(spans)
    serve.settle()
    serve.upkeep()
    serve.finish()


def page(serve, path):
    return serve.request("GET", path).body.decode()


@pytest.mark.parametrize("model", [JEV, LUNA])
def test_alone_it_gives_a_rate_and_is_never_asked_for_words(settings, decider, model):
    settings = {"judge": decider.settings_for(model), "evaluators": [judge(rate=1)]}
    with Serve(settings | {"sampling": {"rate": 0.01, "budget_usd_per_day": 1}}) as serve:
        served(serve, runs(2, GOOD, distinct=True) + runs(6, BAD, distinct=True))
        spent = serve.receiver.store.ledger.balance(serve.clock()).spent_today
        counted = serve.metric("agentlens_judge_cost_usd_total")
        shown = page(serve, f"/runs/{next(each for each in serve.results() if not each.passed).trace_id}")

    assert (report("helpful")["judge_rate"]["estimate"], len(decider.calls), decider.requests) == (
        0.25,
        8,
        [],
    )
    assert (spent, counted) == pytest.approx([8 * (0.000042 if model == JEV else 0.0001)] * 2)
    assert [(each["name"], each["count"]) for each in cli_json("problems")] == [("Fails helpful", 6)]
    for words in ("7% likely to be met (a pass needs 50%)", "Misses the criteria", "93%", "no reasons"):
        assert words in shown


def test_a_chat_model_explains_failures_for_the_inbox_and_for_problems(settings, decider):
    # Sorting may take a fifth of what judging does.
    decider.usage["usage"]["input_tokens"] = 10**6
    with Serve(settings) as serve:
        served(serve, runs(1, GOOD) + runs(5, BAD, distinct=True))
        eventually(
            lambda: serve.upkeep() or [each["name"] for each in cli_json("problems")] == ["Invents refunds"]
        )
        failed = next(each for each in serve.results() if not each.passed)
        eventually(lambda: failed.trace_id in page(serve, "/?q=zebra"))
        shown = page(serve, f"/runs/{failed.trace_id}")
        calls = serve.metric(
            "agentlens_judge_calls_total", evaluator="helpful", judge_model="openai/scripted"
        )
        kinds = serve.receiver.store.db.query("SELECT DISTINCT kind FROM problems WHERE kind <> 'other'")

    assert failed.reason == f"{WHY} (judge verdict fail: 7% likely to be met (a pass needs 50%))"
    assert (failed.score, failed.model, bool(failed.blamed_span_id)) == (0.07, "jev-1.14.0", True)
    assert (len(decider.calls), calls, kinds) == (6, 10, [("named",)])
    assert ("was asked why it failed" in shown, shown.count(WHY)) == (True, 1)


def test_a_panel_of_steps_has_the_step_that_failed_explained(settings, decider):
    decider.decide = lambda text, question: 0.1
    panel = {"judge": judge(), "models": [JEV, "typesafe/jev-preview"], "steps": "tool"}
    with Serve(settings | {"evaluators": [{"llm_panel": panel}]}) as serve:
        served(serve, runs(1, BAD))

    [result], [prompt] = serve.results(), decider.prompts
    assert (WHY in result.reason, "<step_to_judge>" in prompt, BAD in prompt) == (True, True, False)


def test_an_explanation_is_cached_and_is_no_part_of_the_version(settings, decider):
    for more in ({"explain": False}, {}, {}):
        with Serve(settings | {"blame": False} | more) as serve:
            served(serve, runs(1, BAD))

    assert [WHY in each.reason for each in serve.results()] == [False, True, True]
    assert (len(decider.calls), len(decider.requests), len({each.version for each in serve.results()})) == (
        1,
        1,
        1,
    )


def test_a_chat_model_that_finds_no_fault_changes_no_verdict(settings, decider):
    decider.script = lambda prompt: verdict(True)
    with Serve(settings) as serve:
        served(serve, runs(1, BAD))
        [result] = serve.results()
        assert "found no fault. The verdict stands" in page(serve, f"/runs/{result.trace_id}")

    assert (result.passed, result.blamed_span_id, len(decider.requests)) == (False, None, 1)


@pytest.mark.parametrize("reply", [Reply(status=401), Reply(status=503), Reply("no JSON")])
def test_a_failing_chat_model_holds_up_no_verdict_and_no_grouping(settings, decider, reply):
    decider.script = lambda prompt: reply
    with Serve(settings) as serve:
        serve.send(runs(1, BAD))
        serve.advance(11)
        eventually(lambda: decider.requests)
        serve.send(runs(1, GOOD))
        eventually(lambda: serve.advance(11) or not serve.receiver.store.jobs.pending())
        assert [each.outcome for each in serve.results()] == ["fail", "pass"]
        serve.upkeep()
        assert "could not be explained" in page(serve, "/status")

    [problem] = cli_json("problems")
    assert (problem["count"], problem["id"] != "unsorted") == (1, True)


def test_explanations_stop_while_there_is_still_money_for_verdicts(settings, decider):
    with Serve(settings | {"sampling": {"budget_usd_per_day": 1}}, Clock(20_000 * DAY + 60)) as serve:
        serve.receiver.store.ledger.book(serve.clock(), spent=0.1)
        served(serve, runs(1, BAD))
        assert "go unexplained" in page(serve, "/status")

    assert ([each.outcome for each in serve.results()], decider.requests) == (["fail"], [])


@pytest.mark.parametrize("change", [{"explain": False}, {"evaluators": [judge("Helps more", model=JEV)]}])
def test_a_reload_leaves_no_failure_waiting_for_an_explanation(settings, decider, change):
    decider.script = lambda prompt: Reply(status=429, headers={"Retry-After": "60"})
    with Serve(settings) as serve:
        serve.send(runs(1, BAD))
        serve.advance(11)
        eventually(lambda: decider.requests)
        serve.receiver.pipeline.reconfigure(parse_config(settings | change | {"store": serve.config.store}))
        eventually(lambda: serve.upkeep() or not serve.receiver.store.jobs.pending())
        serve.upkeep()

    assert [each["id"] != "unsorted" for each in cli_json("problems")] == [True]


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        ({"judge": {"model": JEV}}, "explain: judge.model is not a chat model"),
        ({"explain": {"model": JEV}}, "explain.model: typesafe/jev-latest is a decision model"),
        ({"problems": {"model": JEV}}, "problems.model: typesafe/jev-latest is a decision model"),
        (
            {"explain": {"model": "openai/unlisted"}, "sampling": {"budget_usd_per_day": 1}},
            "needs the price of openai/unlisted",
        ),
    ],
)
def test_words_need_a_chat_model(settings, more, complaint):
    with pytest.raises(InputError, match=complaint), Serve(settings | more):
        pass
