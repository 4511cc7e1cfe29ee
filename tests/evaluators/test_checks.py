import pytest

from agentlens_otel import Case, Run
from agentlens_otel.evaluators import build_evaluator


def rows(table):
    return [pytest.param(*row, id=name) for name, row in table.items()]


def outcome_of(spec, run, expected=None):
    result = build_evaluator(spec).evaluate(run, Case("c", expected=expected))
    return result.outcome, result.score


PASS, FAIL, SKIP = ("pass", 1), ("fail", 0), ("skipped", None)
AGE = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}
ANSWERS = {
    "equal but for padding": ({"exact_match": "Paris"}, " Paris\n", None, PASS),
    "padding kept": ({"exact_match": {"value": "Paris", "strip": False}}, "Paris ", None, FAIL),
    "case differs": ({"exact_match": "Paris"}, "paris", None, FAIL),
    "case ignored": ({"exact_match": {"value": "Straße", "case_sensitive": False}}, "STRASSE", None, PASS),
    "spaces": ({"exact_match": {"value": "a b", "normalise_whitespace": True}}, "a \n b", None, PASS),
    "composed accents": ("exact_match", "cafe\u0301", "caf\u00e9", PASS),
    "1 is 1.0": ("exact_match", '{"b": 2, "a": 1.0}', {"a": 1, "b": 2}, PASS),
    "true is not 1": ("exact_match", "[true]", [1], FAIL),
    "zero is an expected value": ("exact_match", "0", 0, PASS),
    "path": ({"exact_match": {"value": "x", "path": "items.0.t"}}, '{"items": [{"t": "x"}]}', None, PASS),
    "path as a list": ({"exact_match": {"value": 2, "path": ["a.b", 1]}}, '{"a.b": [1, 2]}', None, PASS),
    "missing path": ({"exact_match": {"value": "x", "path": "a.b"}}, '{"a": 1}', None, FAIL),
    "nothing expected": ("exact_match", "Paris", None, SKIP),
    "no answer recorded": ({"exact_match": "Paris"}, None, None, SKIP),
    "empty answer": ({"exact_match": "Paris"}, "", None, FAIL),
    "contains half": ({"contains": ["a", "z"]}, "abc", None, ("fail", 0.5)),
    "contains any": ({"contains": {"text": ["a", "z"], "mode": "any"}}, "abc", None, ("pass", 0.5)),
    "contains a number": ({"contains": 42}, "it is 42", None, PASS),
    "contains the expected": ("contains", "abc", ["b", "c"], PASS),
    "regex search": ({"regex": r"\d+"}, "no 12", None, PASS),
    "regex match": ({"regex": {"pattern": r"\d+", "mode": "match"}}, "no 12", None, FAIL),
    "regex flags": (
        {"regex": {"pattern": "^B.c", "ignore_case": 1, "multiline": 1, "dotall": 1}},
        "a\nb\nc",
        None,
        PASS,
    ),
    "schema, fenced": ({"json_schema": {"schema": AGE}}, '```json\n{"age": 3}\n```', None, PASS),
    "schema broken": ({"json_schema": {"schema": AGE}}, '{"age": "3"}', None, FAIL),
    "schema from the case": ("json_schema", '{"age": 3}', {"schema": AGE}, PASS),
    "not JSON": ({"json_schema": {"schema": {}}}, "NaN", None, FAIL),
    "unparsed": ({"json_schema": {"schema": {"type": "string"}, "parse_json": False}}, "3", None, PASS),
    "the case's schema is wrong": ("json_schema", "3", {"schema": {"type": "int"}}, ("error", None)),
}


@pytest.mark.parametrize(("spec", "output", "expected", "outcome"), rows(ANSWERS))
def test_answer_checks(spec, output, expected, outcome):
    assert outcome_of(spec, Run("q", output), expected) == outcome


def test_a_schema_reference_is_never_fetched(judge_server, monkeypatch):
    connections = []
    monkeypatch.setattr(judge_server, "verify_request", lambda *request: connections.append(request))

    outcome = outcome_of({"json_schema": {"schema": {"$ref": judge_server.api_base}}}, Run("q", "1"))

    assert (outcome, connections) == (("error", None), [])


def searches(*arguments):
    return Run(tools=[{"name": "search", "arguments": each} for each in arguments])


def sequence(tools, **params):
    return {"tool_sequence": {"tools": list(tools), **params}}


RUNS = {
    "cut answer": ({"contains": "z"}, Run("q", "ab", cut=True), SKIP),
    "no error": ("no_error", Run(), PASS),
    "run failed": ({"no_error": False}, Run(error="boom"), FAIL),
    "recovered": ("no_error", Run(span_errors=["boom"]), FAIL),
    "recovered, allowed": ({"no_error": False}, Run(span_errors=["boom"]), PASS),
    "steps at the limit": ({"max_steps": 4}, Run(steps=4), PASS),
    "steps over": ({"max_steps": 4}, Run(steps=5), ("fail", 0.8)),
    "steps unknown": ({"max_steps": 4}, Run(), SKIP),
    "cost at the limit": ({"cost_budget": 0.3}, Run(cost_usd=0.1 + 0.2), PASS),
    "cost over": ({"cost_budget": 1}, Run(cost_usd=4), ("fail", 0.25)),
    "cost from tokens": ({"cost_budget": 1}, Run(model="gpt-4o-mini", input_tokens=9, output_tokens=9), PASS),
    "cost unknown": ({"cost_budget": 1}, Run(), FAIL),
    "cost unknown, allowed": ({"cost_budget": {"max_usd": 1, "on_unknown": "pass"}}, Run(), PASS),
    "latency at the limit": ({"latency_budget": 2}, Run(start_ns=0, end_ns=2_000_000), PASS),
    "latency over": ({"latency_budget": 1}, Run(start_ns=0, end_ns=2_000_000), ("fail", 0.5)),
    "unfinished": ({"latency_budget": 1}, Run(start_ns=0), FAIL),
    "untimed": ({"latency_budget": 1}, Run(), SKIP),
    "repeats at the limit": ("max_repeats", searches(1, 1, 1, 2), PASS),
    "repeats over": ("max_repeats", searches(1, 1, 2, 1, 1), FAIL),
    "repeats spelled apart": ({"max_repeats": 1}, searches('{"b":1,"a":2}', {"a": 2, "b": 1}), FAIL),
    "arguments not recorded": ({"max_repeats": 1}, searches(None, None), SKIP),
    "in order, with extras": (sequence("ac"), Run(tools="abc"), PASS),
    "out of order": (sequence("ca"), Run(tools="abc"), ("fail", 0.5)),
    "strict": (sequence("ab", mode="strict"), Run(tools="abcd"), ("fail", 0.5)),
    "subset": (sequence("ca", mode="subset"), Run(tools="abc"), PASS),
    "subset counts repeats": (sequence("aa", mode="subset"), Run(tools="ab"), ("fail", 0.5)),
    "no extras": (sequence("a", allow_extra=False), Run(tools="abbb"), ("fail", 0.25)),
    "forbidden": (sequence("a", forbidden="b"), Run(tools="ab"), FAIL),
    "nothing forbidden called": (sequence("", forbidden=["z"]), Run(tools="ab"), PASS),
    "no tools expected": ("tool_sequence", Run(tools="ab"), SKIP),
}


@pytest.mark.parametrize(("spec", "run", "outcome"), rows(RUNS))
def test_run_checks(spec, run, outcome):
    assert outcome_of(spec, run) == outcome


def test_a_result_names_its_evaluator_run_and_case():
    check = build_evaluator({"tool_sequence": {"name": "route"}})

    result = check.evaluate(Run(tools=["a"], trace_id="t", span_id="s"), Case("c", expected={"tools": ["a"]}))

    assert (result.evaluator, result.version, result.passed) == ("route", check.version, True)
    assert (result.trace_id, result.span_id, result.case_id) == ("t", "s", "c")
