"""A stop on purpose is no failure, and a failure is no pause."""

import pytest

from agentlens_otel.model import Event
from tests.dialects.builders import ANSWER, ARGUMENTS, agent, asks_for, chat, run_of, span, tool

ASKS = chat("m", "a", reply=asks_for("timetable", ARGUMENTS))


def raised(name):
    return {"error": "error", "events": [Event("exception", attributes={"exception.type": name})]}


@pytest.mark.parametrize(
    "ending",
    [
        {"error": "ApprovalRequired: "},
        raised("pydantic_ai.exceptions.CallDeferred"),
        raised("langgraph.errors.GraphInterrupt"),
        {"error": "GraphInterrupt((Interrupt(value='Sure?'),))Traceback (most recent call last)"},
        {"error": "(Interrupt(value='Sure?', id='1'),)"},
        {"error": "ParentCommand(Command(graph='x', goto='billing'))"},
        raised("GeneratorExit"),
        raised("asyncio.exceptions.CancelledError"),
        {"error": "This operation was aborted"},
    ],
    ids=str,
)
@pytest.mark.parametrize("reaches_the_top", [False, True])
def test_a_stop_on_purpose_is_a_pause(ending, reaches_the_top):
    top = agent("a", **(ending if reaches_the_top else {}))

    run = run_of(top, ASKS, tool("t", "a", result=None, **ending))

    assert (run.paused, run.error, run.span_errors) == (True, None, ())
    assert [(call.result, call.error) for call in run.tools] == [(None, False)]


@pytest.mark.parametrize(
    ("top", "error", "later"),
    [
        pytest.param(None, "ValueError: ApprovalRequired is not set", [], id="only mentioned"),
        pytest.param("TimeoutError", "CancelledError", [], id="the run timed out"),
        pytest.param(None, "CancelledError", [chat("n", "a", (50, 60))], id="the tool timed out"),
        pytest.param(None, "AbortError: aborted due to timeout", [], id="aborted by a timer"),
    ],
)
def test_a_failure_stays_one(top, error, later):
    run = run_of(agent("a", error=top), ASKS, tool("t", "a", result=None, error=error), *later)

    assert (run.paused, run.tools[0].error) == (False, True)
    assert f"t: {error}" in run.span_errors


@pytest.mark.parametrize("reply", [ANSWER, None])
def test_a_run_that_goes_on_after_a_handoff_is_not_paused(reply):
    handoff = tool("t", "a", called="transfer_to_billing", arguments=None, result=None, error="ParentCommand")

    run = run_of(agent("a"), handoff, chat("n", "a", (50, 60), reply=reply))

    assert (run.paused, run.span_errors, run.output) == (False, (), reply)


@pytest.mark.parametrize(
    ("returned", "called", "paused"),
    [
        ({"__interrupt__": [{"value": "Sure?"}]}, "timetable", True),
        ({"calls": [], "approvals": [{"tool_name": "timetable"}]}, "timetable", True),
        ({"finishReason": "suspended"}, "timetable", True),
        (None, "transfer_to_billing", True),
        (None, "adk_request_confirmation", True),
        (None, "timetable", False),
    ],
)
def test_a_pause_without_an_exception(returned, called, paused):
    run = run_of(
        agent("a", attributes={"output.value": returned}), chat("m", "a", reply=asks_for(called, {}))
    )

    assert (run.paused, run.output) == (paused, None)


@pytest.mark.parametrize(
    ("attributes", "error"),
    [
        ({"langfuse.observation.type": "agent", "langfuse.observation.level": "ERROR"}, "error"),
        ({"langfuse.observation.type": "agent", "langfuse.observation.level": "WARNING"}, None),
        ({"genkit:type": "flow", "genkit:state": "error"}, "error"),
        ({"gen_ai.operation.name": "invoke_agent", "error.type": "Timeout"}, "Timeout"),
        ({"gen_ai.operation.name": "invoke_agent", "error.type": "GeneratorExit"}, None),
    ],
)
def test_a_failure_that_only_an_attribute_records(attributes, error):
    assert run_of(span("a", attributes=attributes), chat("m", "a")).error == error


@pytest.mark.parametrize(
    ("error", "paused"),
    [
        ("UserInputRequiredException: ", True),
        ("shop.RefundApprovalNeeded: 120", True),
        ("WebSocketDisconnect: 1001", True),
        ("System.OperationCanceledException: The operation was canceled.", True),
        ("TaskCanceledException: canceled due to the configured HttpClient.Timeout", False),
        ("ApprovalServiceError: 500", False),
    ],
)
def test_stops_by_other_names(error, paused):
    run = run_of(agent("a", error=error), chat("m", "a", reply=None))

    assert (run.paused, run.error is None) == (paused, paused)


@pytest.mark.parametrize(("result", "paused"), [(None, True), ("Booked", False), ("", False)])
def test_an_approval_that_only_a_missing_result_shows(result, paused):
    run = run_of(
        agent("a"),
        chat("m0", "a", (1, 2), reply=asks_for("timetable", ARGUMENTS, "c0")),
        tool("t0", "a", (3, 4)),
        chat("m", "a", reply=asks_for("book", ARGUMENTS)),
        tool("t", "a", called="book", result=result),
    )

    assert run.paused == paused
