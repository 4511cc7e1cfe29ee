import asyncio
import sys
import threading
from dataclasses import dataclass

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from agentlens_otel import Case
from agentlens_otel.errors import InputError
from agentlens_otel.offline.api import aevaluate, compare, evaluate

pytestmark = pytest.mark.usefixtures("own_tracer_provider")
CASES = [Case("a", "one"), Case("b", "two")]


def span(kind, name="step", **values):
    attributes = {"openinference.span.kind": kind, **{f"{key}.value": text for key, text in values.items()}}
    named = {"tool.name": name} if kind == "TOOL" else {}
    return trace.get_tracer("test").start_as_current_span(name, attributes=attributes | named)


def run_of(agent, **options):
    return evaluate(Case("a", "one"), ["no_error"], agent=agent, **options).cases[0].example.run


@dataclass
class Answer:
    text: str


async def pieces(request):
    for piece in ("on", "e"):
        yield piece


@pytest.mark.parametrize(
    ("agent", "output"),
    [
        pytest.param(str.upper, "ONE", id="text"),
        pytest.param(lambda request: {"n": 1}, '{"n": 1}', id="JSON"),
        pytest.param(lambda request: Answer(request), '{"text": "one"}', id="an object"),
        pytest.param(lambda request: asyncio.sleep(0, request), "one", id="async"),
        pytest.param(lambda request: iter(request), "one", id="a stream"),
        pytest.param(pieces, "one", id="an async stream"),
    ],
)
def test_an_agent_without_spans_is_judged_on_what_it_returns(agent, output):
    run = run_of(agent)

    assert (run.input, run.output, run.error) == ("one", output, None)


@pytest.mark.parametrize(
    ("kind", "returned", "output"),
    [
        pytest.param("AGENT", "returned", "traced", id="an agent span reads as in production"),
        pytest.param("LLM", "returned", "returned", id="a bare model call may be an inner step"),
        pytest.param("LLM", None, "traced", id="nothing returned"),
        pytest.param("LLM", object(), "traced", id="a framework's result object"),
        pytest.param("AGENT", [1], "[1]", id="structured output"),
    ],
)
def test_which_answer_is_judged(kind, returned, output):
    def agent(request):
        with span(kind, input=request, output="traced"):
            return returned

    assert run_of(agent).output == output


def test_concurrent_cases_keep_their_own_spans():
    together = threading.Barrier(2, timeout=30)

    def agent(request):
        with span("AGENT"), span("TOOL", request):
            together.wait()
        return "done"

    cases = evaluate(CASES, ["no_error"], agent=agent).cases

    assert [[call.name for call in case.example.run.tools] for case in cases] == [["one"], ["two"]]


def test_tool_calls_count_without_an_agent_span():
    def agent(request):
        with span("TOOL", "pay", output="paid"):
            return "done"

    run = run_of(agent)

    assert (run.input, run.output, [call.name for call in run.tools]) == ("one", "done", ["pay"])


def test_agents_called_in_turn_make_one_run():
    def agent(request):
        for name in ("plan", "act"):
            with span("AGENT", name, input=f"{name} it", output=name), span("TOOL", name):
                pass

    run = run_of(agent)

    assert (run.input, run.output, [call.name for call in run.tools]) == ("one", "act", ["plan", "act"])


def test_no_more_run_at_once_than_allowed():
    running, most = set(), []

    async def agent(request):
        running.add(request)
        await asyncio.sleep(0.01)
        most.append(len(running))
        running.remove(request)

    asyncio.run(aevaluate([Case(str(n), n) for n in range(9)], ["no_error"], agent=agent, concurrency=3))

    assert max(most) <= 3


def crash(request):
    with span("AGENT", output="half an answer"), span("TOOL", "pay"):
        raise TimeoutError("the bank")


@pytest.mark.parametrize(
    ("agent", "timeout", "error"),
    [
        pytest.param(crash, None, "TimeoutError: the bank", id="an exception"),
        pytest.param(lambda request: sys.exit(3), None, "SystemExit: 3", id="an exit"),
        pytest.param(lambda request: next(iter([])), None, "RuntimeError: StopIteration", id="StopIteration"),
        pytest.param(lambda request: asyncio.Event().wait(), 0.2, "timed out after 0.2 s", id="a timeout"),
    ],
)
def test_a_crash_fails_its_case_whatever_the_evaluators_say(agent, timeout, error):
    evaluation = evaluate(CASES, [{"latency_budget": 600_000}], agent=agent, timeout=timeout)

    assert [(case.example.run.output, case.example.run.error) for case in evaluation.cases] == [
        (None, error)
    ] * 2
    assert (evaluation.passed, evaluation.summary["agent_errors"]) == (False, 2)


def test_the_agent_gets_the_model_and_the_earlier_turns_if_it_asks():
    case = {"id": "a", "input": {"q": 1}, "history": [{"role": "user", "content": "Hi"}]}

    def agent(request, model, history):
        return [request, model, history] == [case["input"], "small", case["history"]]

    assert evaluate(case, [{"exact_match": "true"}], agent=agent, model="small").passed


def test_a_provider_that_drops_spans_is_refused():
    trace.set_tracer_provider(TracerProvider(ALWAYS_OFF))

    with pytest.raises(InputError, match="not all recorded"):
        run_of(str.upper)


def test_two_agents_are_compared_from_inside_a_running_loop():
    async def notebook():
        sides = [evaluate(CASES, [{"regex": "^[a-z]"}], agent=agent) for agent in (str.lower, str.upper)]
        return compare(*sides, strict=True)

    comparison = asyncio.run(notebook())

    assert (comparison.gate, comparison.evaluators["regex"].delta) == ("fail", -1)
