import sys
from pathlib import Path

import pytest

from agentlens_otel.errors import InputError
from agentlens_otel.offline.api import compare, evaluate
from tests.support.offline import configure, dataset

pytestmark = pytest.mark.usefixtures("own_tracer_provider")
AGENT = """
def run(request, model=None):
    return {"echo": request, "model": model} if isinstance(request, dict) else f"You said: {request}"
"""
CHECKS = """
from agentlens_otel.evaluators import evaluator

@evaluator(replace=True)
def short(trace, case, limit=100):
    return len(trace.output) <= limit
"""
AGENTLENS_SUITE = """
name: echo
description: Every key and spelling of an AgentLens suite.
agent: suite_agent:run
model: openai:gpt-4o-mini
repetitions: 2
concurrency: 2
timeout_s: 30
metadata: {owner: support}
imports: [suite_checks]
defaults:
  tags: [smoke]
  evaluators:
    - no_error
    - {latency_budget: 60000}
    - {short: 200}
cases:
  - id: 010
    input: 2026-01-05
    expected: "You said: 2026-01-05"
    tags: [text, smoke]
    evaluators:
      - {exact_match: null}
      - contains: [You, said]
      - {name: contains, params: {text: YOU, case_sensitive: false}}
      - {short: 5}
  - id: structured
    input: {items: [{text: hi}]}
    expected: {schema: {type: object, required: [echo]}}
    evaluators:
      - json_schema
      - exact_match: {value: "openai:gpt-4o-mini", path: model}
      - tool_sequence: {tools: [], forbidden: [delete]}
"""


@pytest.fixture(autouse=True)
def _modules_are_forgotten():
    yield
    for name in ("suite_agent", "suite_checks"):
        sys.modules.pop(name, None)


def suite(text, folder="evals", header="name: s\nagent: suite_agent:run\n"):
    Path(folder).mkdir(exist_ok=True)
    for name, content in {
        "suite_agent.py": AGENT,
        "suite_checks.py": CHECKS,
        "s.yaml": header + text,
    }.items():
        Path(folder, name).write_text(content)
    return f"{folder}/s.yaml"


def test_an_agentlens_suite_runs_unchanged():
    evaluation = evaluate(suite(AGENTLENS_SUITE, header=""))

    text = {"exact_match": True, "contains": True, "contains_2": True, "short": False}
    structured = {"short": True, "json_schema": True, "exact_match": True, "tool_sequence": True}
    defaults = {"no_error": True, "latency_budget": True}
    assert [
        (case.label, case.example.case.tags, {result.evaluator: result.passed for result in case.results})
        for case in evaluation.cases
    ] == [("010", ("smoke", "text"), defaults | text)] * 2 + [
        ("structured", ("smoke",), defaults | structured)
    ] * 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cases.jsonl", '{"id": "a", "input": "hi", "evaluators": [{"contains": "hi"}]}\n'),
        ("cases.json", '[{"id": "a", "input": "hi", "evaluators": [{"contains": "hi"}]}]'),
        ("cases.yml", "- {id: a, input: hi, evaluators: [contains: hi]}"),
    ],
)
def test_cases_may_be_in_a_file_beside_the_suite(name, text):
    path = suite(f"cases: {name}")
    Path("evals", name).write_text(text)

    assert [(each.case_id, each.evaluator, each.passed) for each in evaluate(path).results] == [
        ("a", "contains", True)
    ]


def test_a_case_without_evaluators_gets_those_of_the_configuration():
    configure({"regex": "said"})

    assert [each.evaluator for each in evaluate(suite("cases: [{id: a, input: hi}]")).results] == ["regex"]


def test_both_sides_are_scored_by_the_candidate_suites_evaluators():
    baseline = dataset("old.jsonl", [{"id": "a", "input": "hi", "output": "What?"}])

    comparison = compare(baseline, suite("cases: [{id: a, input: hi, evaluators: [contains: said]}]"))

    assert {name: change.delta for name, change in comparison.evaluators.items()} == {"contains": 1}


def test_two_checkouts_of_one_agent_are_not_mistaken_for_each_other():
    sides = [suite("cases: [{id: a, input: hi}]", folder) for folder in ("old", "new")]

    with pytest.raises(InputError, match="another module named suite_agent is already loaded"):
        compare(*sides)


@pytest.mark.parametrize(
    ("text", "messages"),
    [
        pytest.param("cases: []", ["has no cases"], id="no cases"),
        pytest.param("cases: []\ntimeout: 3", ["did you mean 'timeout_s'"], id="an unknown key"),
        pytest.param("cases: [{id: a, input: x}]\nimports: [gone]", ["cannot import gone"], id="no module"),
        pytest.param(
            "cases:\n- {id: a, input: x}\n- {id: a, input: y}", ["line 5: the id 'a'"], id="id twice"
        ),
        pytest.param(
            "cases:\n- {id: a}\n- {id: b, input: x, expect: y}",
            ["line 4: no 'input'", "line 5: unknown key 'expect'; did you mean 'expected'"],
            id="two bad cases",
        ),
        pytest.param(
            "cases:\n- {id: a, input: x, evaluators: [contain]}\n- {id: b, input: x, evaluators: [regex]}",
            ["line 4: ", "'contain'", "line 5: "],
            id="two bad evaluators",
        ),
    ],
)
def test_problems_come_together_with_their_lines(text, messages):
    with pytest.raises(InputError, match=r"^evals/s\.yaml") as refusal:
        evaluate(suite(text))

    assert [message for message in messages if message not in str(refusal.value)] == []


def test_a_null_input_and_an_agent_without_spans_run_as_in_agentlens():
    Path("s.yaml").write_text(
        "{name: s, agent: 'builtins:repr', cases: [{id: a, input: null, evaluators: [{max_steps: 2}]}]}"
    )

    evaluation = evaluate("s.yaml")

    assert (evaluation.passed, evaluation.cases[0].example.run.output) == (True, "None")
    assert "is it instrumented?" in evaluation.notes[0]
