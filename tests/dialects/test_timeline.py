"""Who did what in a run, and which tools it had."""

import pytest

from agentlens_otel.model import ToolDefinition
from tests.dialects.builders import ANSWER, QUESTION, RESULT, agent, asks_for, chat, run_of, said, tool

SCHEMA = {"type": "object"}
TIMETABLE = {"name": "timetable", "description": "Departures"}


def test_a_sub_agent_inside_a_tool_keeps_its_own_steps_and_words():
    announces = asks_for("ask_harbour", {"q": "Wind?"})
    announces["parts"].insert(0, {"type": "text", "content": "I will ask the harbour."})

    run = run_of(
        agent("top"),
        chat("m1", "top", (1, 5), reply=announces),
        tool("t1", "top", (6, 50), "ask_harbour", {"q": "Wind?"}, "Calm"),
        agent("sub", "t1", (7, 49), called="harbour"),
        chat("m2", "sub", (8, 20), sent="Wind?", reply="Calm"),
        chat("m3", "top", (60, 70)),
    )

    assert [(s.kind, s.span_id, s.parent_id, s.agent, s.input, s.output) for s in run.timeline] == [
        ("agent", "top", None, "ferries", QUESTION, ANSWER),
        ("model", "m1", "top", "ferries", QUESTION, "I will ask the harbour."),
        ("tool", "t1", "top", "ferries", {"q": "Wind?"}, "Calm"),
        ("agent", "sub", "t1", "harbour", "Wind?", "Calm"),
        ("model", "m2", "sub", "harbour", "Wind?", "Calm"),
        ("model", "m3", "top", "ferries", None, ANSWER),
    ]


def test_a_call_without_a_span_hangs_under_the_model_call_that_asked_for_it():
    asked = asks_for("timetable", {})
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": RESULT}]}

    run = run_of(
        agent("top"),
        chat("m1", "top", (1, 5), reply=asked),
        chat("m2", "top", (10, 20), sent=[said("user", QUESTION), asked, result]),
    )

    assert [step.kind for step in run.timeline] == ["agent", "model", "tool", "model"]
    step = run.timeline[2]
    assert (step.output, step.has_span, run.span_of(step.span_id)) == (RESULT, False, "m1")


def test_calls_asked_for_together_keep_the_order_of_the_runs_tools():
    both = asks_for("fares", {})
    both["parts"] += asks_for("timetable", {}, "c2")["parts"]

    run = run_of(
        agent("top"),
        chat("m1", "top", (1, 5), reply=both),
        tool("second", "top", (6, 20), "timetable"),
        tool("first", "top", (7, 20), "fares", error="sold out"),
    )

    assert [(s.span_id, s.error) for s in run.timeline[2:]] == [("first", "sold out"), ("second", None)]


@pytest.mark.parametrize(
    "request_",
    [
        {"tools": [{"type": "function", "function": TIMETABLE | {"parameters": SCHEMA}}]},
        {"tools": [TIMETABLE | {"input_schema": SCHEMA}]},
        {"config": {"tools": [{"functionDeclarations": [TIMETABLE | {"parameters": SCHEMA}]}]}},
        {"toolConfig": {"tools": [{"toolSpec": TIMETABLE | {"inputSchema": {"json": SCHEMA}}}]}},
    ],
    ids=["OpenAI", "Anthropic", "Gemini", "Bedrock"],
)
def test_the_tools_in_a_raw_request_are_read(request_):
    run = run_of(chat("m", sent=request_ | {"messages": [said("user", QUESTION)]}))

    assert run.available_tools == (ToolDefinition("timetable", "Departures", SCHEMA),)
