"""What real libraries exported, against what the application really did."""

import json
import random

import pytest
from click.testing import CliRunner

from agentlens_otel.cli import main
from agentlens_otel.config import Config
from agentlens_otel.dialects import Reader
from agentlens_otel.evaluators import Judge, build_evaluators
from agentlens_otel.intake.files import read_traces
from agentlens_otel.model import Trace
from tests.support.needs import shared, shared_names

pytestmark = pytest.mark.parametrize(
    "capture", [*shared_names("traces", "*--*"), *shared_names("traces", "public-*")]
)


def folder(capture):
    return shared(f"traces/{capture}")


def checked(actual, expected):
    """`actual` where `expected` has a value: null means not checked."""
    return {key: None if value is None else actual[key] for key, value in expected.items()}


def test_inspect_gives_the_expected_runs(capture):
    expected = json.loads((folder(capture) / "expected.json").read_text())

    runs = json.loads(CliRunner().invoke(main, ["inspect", "--json", str(folder(capture))]).stdout)

    listed = {each["trace_id"] for each in expected["traces"]}
    assert all(run["trace_id"] in listed or run["trace_id"] in expected["notes"] for run in runs)
    for wanted in expected["traces"]:
        (run,) = [run for run in runs if run["trace_id"] == wanted["trace_id"]]
        assert wanted.pop("content", True) == bool(run["input"] or run["output"])
        if wanted["tools"] is not None:
            run["tools"] = [checked(*pair) for pair in zip(run["tools"], wanted["tools"], strict=True)]
        assert checked(run, wanted) == wanted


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
    assert [
        (result.evaluator, result.reason) for result in results if result.outcome in ("fail", "error")
    ] == []
