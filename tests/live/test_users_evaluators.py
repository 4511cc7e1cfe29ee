"""Users' own evaluators get the same guards, masks and budget live and offline."""

import re
import threading
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.trace import TracerProvider

from agentlens_otel import EvalResult, Evaluator, JudgeSpanProcessor, LLMPassFail, evaluate, evaluator
from tests.support.clock import Clock
from tests.support.judged_store import cli_json
from tests.support.live import GOOD, report, runs
from tests.support.serve import Serve
from tests.support.traces import run_agent


class Banned:
    def __init__(self, word):
        self._word = word

    def __call__(self, run):
        return self._word not in run.output

    def check(self, run):
        return self(run)


@dataclass
class Limits:
    words: set


def closing_over(value):
    return lambda run: run.output not in value


def with_default(value):
    return lambda run, case, words=value: run.output not in words


def with_parameter(run, case, banned):
    return banned(run)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda word: closing_over([word]), id="list"),
        pytest.param(lambda word: closing_over({("a", 1): {word}}), id="nested"),
        pytest.param(lambda word: closing_over(Limits({word, "c"})), id="dataclass"),
        pytest.param(lambda word: closing_over(closing_over([word])), id="function"),
        pytest.param(lambda word: closing_over(LLMPassFail(word)), id="judge"),
        pytest.param(lambda word: with_default([f"{word}!"]), id="default"),
        pytest.param(lambda word: closing_over(re.compile("a|" * 150 + word)), id="long pattern"),
        pytest.param(lambda word: closing_over(re.compile(word).search), id="built-in method"),
        pytest.param(lambda word: closing_over(SimpleNamespace(rule=Banned(word))), id="namespace"),
        pytest.param(Banned, id="object"),
        pytest.param(lambda word: Banned(word).check, id="method"),
        pytest.param(lambda word: partial(with_parameter, banned=Banned(word)), id="partial"),
    ],
)
def test_what_an_evaluator_holds_is_in_its_version(make):
    first, same, other = (evaluator(make(word), name="own", register=False).version for word in "xxy")

    assert first == same != other


def test_a_cycle_or_a_lock_does_not_unsettle_a_version():
    def make():
        held = [threading.Lock()]
        held.append(held)
        return evaluator(closing_over(held), register=False).version

    assert make() == make()


class Own(Evaluator):
    name, version = "own", "1"

    def __init__(self, release):
        self._release = release

    def applies_to(self, run, *, check_failed=False):
        return 1 / (run.input != "choke")

    def evaluate(self, run, case=None):
        if run.input == "hang":
            self._release.wait()
        return {"raise": {}.__getitem__, "forget": lambda _: None}.get(run.input, self._pass)(run.input)

    def _pass(self, _):
        return EvalResult("", 1.0, True)


TROUBLES = {
    "fine": None,
    "raise": "KeyError",
    "hang": "Timeout",
    "choke": "ZeroDivisionError",
    "forget": "TypeError",
}


@pytest.mark.parametrize("way_in", ["offline", "processor"])
def test_trouble_in_a_subclass_is_an_error_of_that_run_alone(way_in):
    release, config = threading.Event(), {"limits": {"check_timeout": 1}, "sampling": {"rate": 1}}
    if way_in == "offline":
        cases = [{"id": name, "input": name, "output": "ok"} for name in TROUBLES]
        results = [each.results[0].to_json() for each in evaluate(cases, [Own(release)], config=config).cases]
    else:
        provider = TracerProvider()
        provider.add_span_processor(JudgeSpanProcessor([Own(release)], config=config))
        ids = [run_agent(provider.get_tracer("shop"), name) for name in TROUBLES]
        provider.shutdown() if provider.force_flush() else pytest.fail("not flushed")
        stored = cli_json("results", "--db", ".agentlens/agentlens.db")
        results = sorted(stored, key=lambda each: ids.index(each["trace_id"]))
    release.set()

    assert [each["details"].get("error", {}).get("type") for each in results] == [*TROUBLES.values()]
    assert {(each["evaluator"], each["version"]) for each in results} == {("own", "1")}


def asks_a_judge(**options):
    inner = LLMPassFail("Helps", max_tokens=20)
    return evaluator(lambda run: inner.evaluate(run), name="own", register=False, **options)


def test_an_inner_judge_sees_and_leaves_only_masked_text(settings, judge_server):
    with Serve(settings | {"evaluators": [asks_a_judge()], "redact": {"presets": ["email"]}}) as serve:
        serve.send(runs(1, f"{GOOD}, ann@example.com"))
        serve.settle()
        [result] = serve.results()

    assert result.passed
    assert "[email 1]" in result.prompt
    assert "ann@" not in result.prompt + judge_server.prompts[0]


def test_a_checks_judge_calls_are_in_the_spend_and_stop_at_the_budget(settings, judge_server):
    ask = asks_a_judge()
    as_bool = evaluator(lambda run: bool(ask(run).passed), name="own", register=False)
    sampling = {"rate": 0.01, "budget_usd_per_day": 0.005}
    with Serve(
        settings | {"evaluators": [as_bool], "sampling": sampling, "limits": {"check_timeout": 60}}, Clock()
    ) as serve:
        serve.send(runs(100, GOOD, distinct=True))
        serve.settle()
        spent = serve.metric("agentlens_budget_spent_usd")

    calls, figures = len(judge_server.requests), report("own", "--until", "2030-01-01")
    assert 0 < spent == pytest.approx(calls * 0.00014)
    assert spent <= 0.005
    assert (figures["judged"], figures["errors"], figures["judge_rate"]["estimate"]) == (
        calls,
        100 - calls,
        1,
    )
    assert figures["uncovered_share"] == pytest.approx(1 - calls / 100)


def test_an_evaluator_can_ask_to_be_sampled(settings, judge_server):
    with Serve(settings | {"evaluators": [asks_a_judge(sampled=True)], "sampling": {"rate": 0.1}}) as serve:
        serve.send(runs(100, GOOD, seed=5, distinct=True))
        serve.settle()
        results = serve.results()

        assert serve.metric("agentlens_budget_spent_usd") == pytest.approx(len(results) * 0.00014)
    assert 0 < len(results) == len(judge_server.requests) < 25
    assert {(each.passed, each.probability) for each in results} == {(True, 0.1)}
