"""After a live failure, a second call asks the judge which step was at fault."""

import json
import re
from pathlib import Path

import pytest

from agentlens_otel import evaluate
from tests.support.judged_store import cli_json, verdict
from tests.support.live import BAD, GOOD, judge, runs, turn, write_config
from tests.support.scripted_judge import USAGE
from tests.support.serve import Serve
from tests.support.traces import otlp_request


def is_blame(prompt):
    return "<reviewer_finding>" in prompt


def blaming(step):
    def script(prompt):
        if is_blame(prompt):
            return json.dumps({"reasoning": "Scripted.", "step": step})
        return verdict(BAD not in prompt)

    return script


def blamed(serve, spans):
    serve.send(spans)
    serve.settle()
    return serve.results()[-1].blamed_span_id


@pytest.fixture
def settings(settings, judge_server):
    judge_server.script = blaming(1)
    return settings | {"evaluators": [judge()], "problems": False}


def test_only_a_failure_is_asked_about_and_an_equal_one_is_free(settings, judge_server, backend):
    good, bad, same = runs(1, GOOD), runs(1, BAD), runs(1, BAD)
    tools = [bad[0].span_id.hex(), same[0].span_id.hex()]
    with Serve(settings | {"export": {"endpoint": backend.url}}) as serve:
        assert [blamed(serve, spans) for spans in (good, bad, same)] == [None, *tools]
        assert serve.metric("agentlens_judge_calls_total") == 3

    assert [*map(is_blame, judge_server.prompts)] == [False, False, True]
    events = [each for each in backend.events() if each.name == "agentlens.blame"]
    assert [each.attributes["agentlens.blamed_span_id"] for each in events] == tools
    assert {each["blamed_span_id"] for each in cli_json("results", "--failed")} == set(tools)


@pytest.mark.parametrize(
    ("step", "calls"),
    [
        pytest.param(0, 1, id="no single step is an answer"),
        pytest.param(3, 2, id="a number that was not offered is asked for again"),
        pytest.param("00f067aa0ba902b7", 2, id="so is an id"),
    ],
)
def test_the_verdict_stands_without_a_step(settings, judge_server, step, calls):
    judge_server.script = blaming(step)
    with Serve(settings) as serve:
        assert blamed(serve, runs(1, BAD)) is None
        assert [each.outcome for each in serve.results()] == ["fail"]

    assert sum(map(is_blame, judge_server.prompts)) == calls


def test_a_conversation_can_fail_in_an_earlier_turn(settings, judge_server):
    judge_server.script = blaming(2)
    first, last = turn("a", 1, BAD), turn("a", 2)
    with Serve(settings | {"evaluators": [judge(scope="conversation")]}) as serve:
        serve.send([*last, *first])
        serve.settle()
        serve.advance(900)
        serve.finish()
        [result] = serve.results()

    assert (result.span_id, result.blamed_span_id) == (last[2].span_id.hex(), first[1].span_id.hex())
    assert re.findall(r'step="(\d)"', judge_server.prompts[-1]) == ["1", "2", "3", "4"]


def test_a_judge_of_steps_knows_the_step_without_asking(settings, judge_server):
    judge_server.script = lambda prompt: verdict(False)
    with Serve(settings | {"evaluators": [judge(steps="tool")]}) as serve:
        spans = runs(1, GOOD)
        assert blamed(serve, spans) == spans[0].span_id.hex()

    assert len(judge_server.prompts) == 1


@pytest.mark.parametrize(("budget", "calls"), [(1, 1), (2.5, 2)])
def test_it_is_asked_only_if_the_budget_covers_it(settings, judge_server, monkeypatch, budget, calls):
    """A call is expected to cost next to nothing, and turns out to cost a dollar."""
    monkeypatch.setitem(USAGE, "prompt_tokens", 1_000_000)
    settings["judge"]["price"] = {"input": 1, "output": 0}
    settings |= {"sampling": {"rate": 1, "budget_usd_per_day": budget}}
    with Serve(settings) as serve:
        serve.clock.advance(86400 - serve.clock() % 86400 + 43200)
        assert bool(blamed(serve, runs(1, BAD))) is (calls == 2)
        assert [each.outcome for each in serve.results()] == ["fail"]
        assert serve.metric("agentlens_judge_cost_usd_total") == pytest.approx(calls)

    assert len(judge_server.prompts) == calls


def test_it_can_be_turned_off_and_no_command_asks_it(settings, judge_server):
    with Serve(settings | {"blame": False}) as serve:
        spans = runs(1, BAD)
        assert blamed(serve, spans) is None
    Path("traces.pb").write_bytes(otlp_request(spans).SerializeToString())

    evaluate("traces.pb", config=settings | {"evaluators": [judge("Is right")]})
    write_config(settings | {"evaluators": [judge("Is kind")]})
    assert [each["fail"] for each in cli_json("rejudge")] == [1]

    assert [*map(is_blame, judge_server.prompts)] == [False] * 3
