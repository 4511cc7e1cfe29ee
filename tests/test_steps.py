"""The steps of a run that was stored or written without a timeline, and how a timeline is stored."""

import json

from agentlens_otel.model import Run, Step, ToolCall

CALLS = [ToolCall("find", {"id": 1}, "a long result"), ToolCall("refund", {}, "declined", True)]


def test_a_run_without_a_timeline_has_steps_for_its_passages_and_tools():
    run = Run("q", "a", CALLS, ["passage"], span_id="0" * 16)

    steps = run.known_steps()

    assert [(step.kind, step.output, step.error) for step in steps] == [
        ("retrieval", ["passage"], None),
        ("tool", "a long result", None),
        ("tool", "declined", "declined"),
    ]
    assert len({bytes.fromhex(step.span_id) for step in steps}) == 3
    assert steps == Run(**run.to_json()).known_steps()
    assert run.span_of(steps[1].span_id) == run.span_id


def test_a_step_without_a_span_is_held_by_its_parent():
    timeline = [Step("model", span_id="m"), Step("tool", span_id="t", parent_id="m", has_span=False)]
    run = Run(span_id="top", timeline=timeline)

    assert [run.span_of(step_id) for step_id in ("t", "m", "other")] == ["m", "m", "top"]


def test_a_tool_result_is_stored_once():
    run = Run(tools=CALLS, timeline=[Step("model"), *map(Step.of_call, CALLS)])

    stored = json.dumps(run.to_stored())

    assert stored.count("a long result") == 1
    assert Run(**json.loads(stored)) == run
