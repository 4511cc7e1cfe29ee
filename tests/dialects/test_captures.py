"""What real libraries exported, against what the application really did."""

import json
import random

import pytest
from click.testing import CliRunner

from agentlens_otel.cli import main
from agentlens_otel.config import Config
from agentlens_otel.dialects import Reader
from agentlens_otel.evaluators import Judge, build_evaluators
from agentlens_otel.model import Run, Trace
from agentlens_otel.otlp.files import read_traces
from tests.support.captures import CAPTURES, assert_expected_runs, folder

pytestmark = pytest.mark.parametrize("capture", CAPTURES)


def test_inspect_gives_the_expected_runs(capture):
    shown = CliRunner().invoke(main, ["inspect", "--json", str(folder(capture))]).stdout

    assert_expected_runs(capture, json.loads(shown))


def test_order_and_repeats_change_nothing(capture):
    reader, draw = Reader(), random.Random(capture)

    def jumbled(items):
        items = [*items, *draw.sample(list(items), len(items) // 2)]
        return draw.sample(items, len(items))

    for trace in read_traces([str(folder(capture))]):
        runs = reader.runs(trace)
        for _ in range(3):
            assert reader.runs(Trace(trace.trace_id, jumbled(trace.spans), jumbled(trace.logs))) == runs


def test_the_default_checks_pass_good_answers(capture):
    checks = [each for each in build_evaluators(Config(), None) if not isinstance(each, Judge)]
    runs = [run for trace in read_traces([str(folder(capture))]) for run in Reader().runs(trace)]

    results = [check.evaluate(run) for run in runs for check in checks]

    assert checks
    flagged = [(each.evaluator, each.reason) for each in results if each.outcome in ("fail", "error")]
    # In these captures the refund really fails.
    expected = "last_tool_succeeded" if capture.endswith("--tool-error") else None
    assert [(name, reason) for name, reason in flagged if name != expected] == []


def test_the_timeline_holds_every_call_once_and_is_stored_whole(capture):
    for run in (run for trace in read_traces([str(folder(capture))]) for run in Reader().runs(trace)):
        steps, spans = run.timeline, {span.span_id for span in run.spans}
        ids = [step.span_id for step in steps]

        assert sum(step.kind == "model" for step in steps) == (run.steps or 0)
        assert [(s.name, s.input, s.output, bool(s.error)) for s in steps if s.kind == "tool"] == [
            (call.name, call.arguments, call.result, bool(call.error)) for call in run.tools
        ]
        assert len(set(ids)) == len(ids) > 0
        assert all(step.parent_id in (None, *ids[:index]) for index, step in enumerate(steps))
        assert all((step.span_id in spans) == step.has_span for step in steps)
        assert set(run.context) <= {text for s in steps if s.kind == "retrieval" for text in s.output or ()}
        assert Run(**json.loads(json.dumps(run.to_stored()))) == run
        if offered := {tool.name for tool in run.available_tools}:
            assert {call.name for call in run.tools} <= offered
