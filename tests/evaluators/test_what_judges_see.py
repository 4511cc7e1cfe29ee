"""Tools, agents, turns and steps in a judge's prompt, and the step that a check blames."""

import re

import pytest

from agentlens_otel import (
    ContextRelevance,
    Conversation,
    LLMPassFail,
    MockLLM,
    PolicyAdherence,
    Resolution,
    Run,
    TaskCompletion,
    ToolDefinition,
    UserFrustration,
)
from agentlens_otel.dialects import Reader
from agentlens_otel.evaluators.building import build_evaluator
from agentlens_otel.otlp.files import read_traces
from tests.support.judged_store import verdict
from tests.support.replies import score
from tests.support.traces import AGENT, TOOL, TraceBuilder, chat, otlp_request


@pytest.fixture
def read(tmp_path):
    def run_of(spans):
        (tmp_path / "traces.pb").write_bytes(otlp_request(spans).SerializeToString())
        [run] = (run for trace in read_traces([str(tmp_path / "traces.pb")]) for run in Reader().runs(trace))
        return run

    return run_of


def between(tag, prompt):
    return re.search(f"<{tag}>\n(.*)\n</{tag}>", prompt, re.S)[1]


def test_a_tool_takes_one_line():
    schema = {"properties": {"order_id": {"description": "x" * 999}, "amount": {}}, "required": ["order_id"]}
    tools = [
        ToolDefinition("refund", "Pays\nan order back. " + "More. " * 99, schema),
        ToolDefinition("ping"),
    ]

    ping, refund = between(
        "available_tools", TaskCompletion().prompt(Run("q", "a", available_tools=tools))
    ).splitlines()

    assert ping == "ping"
    assert refund.startswith("refund(order_id, amount?): Pays an order back.")
    assert len(refund) < 240
    assert "<available_tools>" not in TaskCompletion().prompt(Run("q", "a"))


def test_a_run_shows_who_did_what_and_what_was_said_between_calls(read):
    trace = TraceBuilder()
    top = trace.span("invoke_agent support", None, AGENT, until=9)
    billing = trace.span("invoke_agent billing", top, AGENT | {"gen_ai.agent.name": "billing"}, at=3, until=6)
    spans = [
        trace.span("chat", top, chat(answer="You qualify."), at=1, until=2),
        trace.span("execute_tool get_order", billing, TOOL, at=4, until=5),
        trace.span("chat", top, chat(answer="All done."), at=7, until=8),
    ]

    prompt = TaskCompletion().prompt(read([top, billing, *spans]))

    shown = re.findall(r"<(?:agent_name|message_text|tool_name)>([^<]*)", between("agent_steps", prompt))
    assert shown == ["support", "You qualify.", "billing", "billing", "get_order"]
    assert prompt.count("All done.") == 1


@pytest.mark.parametrize("judge", [Resolution(), UserFrustration(scope="conversation")])
def test_a_conversation_shows_each_turn_once_though_every_run_repeats_the_history(judge):
    history, runs = [], []
    for number in (1, 2, 3):
        runs.append(
            Run(
                f"ask{number}",
                f"say{number}",
                tools=[{"name": f"do{number}"}],
                history=[*history],
                start_ns=number,
            )
        )
        history += [
            {"role": "user", "content": f"ask{number}"},
            {"role": "assistant", "content": f"say{number}"},
        ]

    prompt = judge.prompt(Conversation.of(reversed(runs)))

    assert " ".join(re.findall(r"(?:ask|do|say)\d", prompt)) == "ask1 do1 say1 ask2 do2 say2 ask3 do3 say3"


def test_policy_adherence_needs_rules_from_somewhere():
    client, run = MockLLM([score(5)] * 2), Run("q", "a")

    assert PolicyAdherence(client=client).evaluate(run).outcome == "skipped"
    assert PolicyAdherence(client=client).evaluate(run.replace(system="Be brief.")).outcome == "pass"
    assert PolicyAdherence("Be brief.", client=client).evaluate(run).outcome == "pass"


@pytest.mark.parametrize(
    ("documents", "shown"),
    [("[]", "[nothing was found]"), ('[{"id": "7", "score": 0.9}]', None), (None, None)],
)
def test_an_empty_search_is_judged_and_an_unrecorded_one_is_not(read, documents, shown):
    trace = TraceBuilder()
    spans = trace.run()
    search = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.query.text": "returns"}
    search |= {"gen_ai.retrieval.documents": documents} if documents is not None else {}
    run = read([*spans, trace.span("retrieval help", spans[2], search, at=0.21, until=0.22)])

    result = ContextRelevance(client=MockLLM([score(1)])).evaluate(run)

    assert result.outcome == ("fail" if shown else "skipped")
    assert not shown or shown in between("step_to_judge", result.prompt)


def test_a_step_is_judged_on_what_came_before_it_and_only_up_to_the_limit():
    run = Run("q", "ANSWER", tools=[{"name": "pay", "arguments": f"call{number}"} for number in range(3)])
    client = MockLLM([verdict(True)] * 2)

    result = LLMPassFail("c", steps={"name": "pay", "limit": 2}, client=client).evaluate(run)

    assert re.findall(r"call\d|ANSWER|next call", result.prompt) == ["call0", "next call", "call0", "call1"]
    assert (result.passed, len(result.steps), result.details["steps_over_limit"]) == (True, 2, 1)


@pytest.mark.parametrize(
    ("check", "crash", "blamed"),
    [
        pytest.param("no_error", None, "second", id="the call that failed"),
        pytest.param("no_error", "timeout", "second", id="the innermost step that has the run's error"),
        pytest.param("no_error", "out of memory", "agent", id="not an error that the run went on from"),
        pytest.param("last_tool_succeeded", None, "second", id="the last call"),
        pytest.param({"max_repeats": 1}, None, "second", id="the first repeat too many"),
        pytest.param({"tool_sequence": {"forbidden": "get_order"}}, None, "first", id="the forbidden call"),
        pytest.param("grounded_numbers", None, "answer", id="an invented amount"),
        pytest.param({"contains": "sorry"}, None, "answer", id="a missing word"),
        pytest.param({"max_steps": 1}, None, None, id="all steps spend a budget alike"),
    ],
)
def test_a_failed_check_names_the_step_at_fault(read, check, crash, blamed):
    trace = TraceBuilder()
    top = trace.span("invoke_agent support", None, AGENT, until=9, error=crash)
    spans = {
        "agent": top,
        "plan": trace.span("chat", top, chat(answer="One moment."), at=1, until=2),
        "first": trace.span("execute_tool get_order", top, TOOL, at=3, until=4),
        "second": trace.span("execute_tool get_order", top, TOOL, at=5, until=6, error="timeout"),
        "answer": trace.span("chat", top, chat(answer="I refunded $977.13."), at=7, until=8),
    }

    result = build_evaluator(check).evaluate(read([*spans.values()]))

    assert (result.outcome, result.blamed_span_id) == ("fail", blamed and spans[blamed].span_id.hex())


def test_a_check_that_passes_blames_nothing(read):
    result = build_evaluator({"contains": "refund"}).evaluate(read(TraceBuilder().run()))

    assert (result.outcome, result.blamed_span_id) == ("pass", None)
