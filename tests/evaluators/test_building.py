import asyncio
import re
import sys
from pathlib import Path

import pytest

from agentlens_otel import Case, EvalResult, Run
from agentlens_otel.config import parse_config
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators import Contains, MockLLM, build_evaluator, build_evaluators, evaluator
from agentlens_otel.evaluators.llm.client import LLMRequest

RUN = Run("q", "four words of answer", service="shop")
CHECKS = ["no_error", "max_steps", "max_repeats", "grounded_numbers", "has_answer", "last_tool_succeeded"]


def built(**config):
    return build_evaluators(parse_config(config), None)


@pytest.mark.parametrize(
    "spec",
    [
        {"contains": "x"},
        {"contains": ["x"]},
        {"contains": {"text": "x", "mode": None}},
        {"contains": {"value": "x"}},
        {"name": "contains", "params": {"text": "x"}},
    ],
    ids=str,
)
def test_spellings(spec):
    assert build_evaluator(spec) == Contains("x")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("no_eror", "entry 2: unknown evaluator 'no_eror'; did you mean 'no_error'?"),
        ({"llm_rubric": {"criteria": "c", "exemplars": []}}, "unknown parameter 'exemplars'; valid: "),
        ({"llm_rubric": {"criteria": "c", "nature": 1}}, "unknown parameter 'nature'; valid: "),
        ({"llm_rubric": {"critera": "c"}}, "unknown parameter 'critera'; did you mean 'criteria'?"),
        ("max_steps", "max_steps: needs `value`"),
        ({"max_steps": -1}, "max_steps: value: Input should be greater"),
        ({"max_steps": True}, "max_steps: value: expected a number"),
        ({"max_steps": 3, "name": "n"}, "indented under it"),
        ({"grounded_numbers": 3}, "takes no value"),
        ({"regex": "("}, "not a regular expression"),
        ({"json_schema": {"type": "object"}}, "goes under `schema:`"),
        ({"json_schema": {"schema": {"type": "int"}}}, "schema: $.type"),
        ({"llm_rubric": " "}, "criteria: String should have at least 1"),
        ({"llm_rubric": {"criteria": "c", "template": "$ouput"}}, "did you mean '$output'?"),
        ({"tone": {"when": {"servce": "x"}}}, "when: unknown key 'servce'"),
        ({"llm_checklist": ["a", "a"]}, "two criteria are called 'a'"),
        ({"llm_criteria": {"criteria": {"a": {"anchors": {7: "x"}}}}}, "from 1 to 5"),
        ({"llm_panel": {"criteria": "c", "models": ["openai/a", "openai:a"]}}, "each must be different"),
        ({"llm_panel": {"judge": "no_error", "models": ["a", "b"]}}, "must be a judge"),
        ({"no_error": {"name": "first"}}, "two evaluators are called 'first'; set a different `name`"),
        (7, "an entry is a name"),
    ],
    ids=str,
)
def test_bad_entries(spec, words):
    with pytest.raises(InputError, match=re.escape(words)):
        built(evaluators=[{"no_error": {"name": "first"}}, spec])


def test_the_default_set():
    recovered = Run("q", "a", steps=6, span_errors=["timeout"])

    assert [(each.name, each.evaluate(recovered).passed) for each in built()] == [
        (name, True) for name in CHECKS
    ]
    assert [each.name for each in built(judge={"model": "m"})] == [
        *CHECKS,
        "answer_relevance",
        "faithfulness",
        "task_completion",
    ]


def test_unnamed_evaluators_of_one_kind_are_numbered():
    specs = [{"contains": "a"}, {"contains": "b"}, {"regex": {"pattern": "c", "name": "contains_2"}}]

    assert [each.evaluate(RUN).evaluator for each in built(evaluators=specs)] == [
        "contains",
        "contains_3",
        "contains_2",
    ]


@pytest.mark.parametrize(("service", "applies"), [("shop", True), ("bank", False)])
def test_when(service, applies):
    assert build_evaluator({"tone": {"when": {"service": service}}}).applies_to(RUN) == applies


MODULE = """
from agentlens_otel.evaluators import evaluator

@evaluator
async def brief(run, case, limit):
    return len(run.output.split()) <= limit
"""


def test_custom_evaluators_are_imported_from_the_working_directory():
    Path("brevity_checks.py").write_text(MODULE)
    search_path = list(sys.path)

    found = built(imports="brevity_checks", evaluators=[{"brief": 3}, {"brief": {"limit": 4, "name": "n"}}])

    assert [(each.name, each.evaluate(RUN).passed) for each in found] == [("brief", False), ("n", True)]
    assert found[0].version != found[1].version
    assert sys.path == search_path
    for spec, words in [("brief", "needs `limit`"), ({"brief": {"limt": 1}}, "did you mean 'limit'")]:
        with pytest.raises(InputError, match=words):
            build_evaluator(spec)


def test_a_missing_module_is_named():
    with pytest.raises(InputError, match="cannot import nonesuch"):
        built(imports=["nonesuch"])


ERROR = ("error", None)
RETURNS = {
    "true": (True, ("pass", 1)),
    "at the threshold": (0.5, ("pass", 0.5)),
    "with a reason": ((0.4, "why"), ("fail", 0.4)),
    "mapping": ({"score": 0.9, "passed": False}, ("fail", 0.9)),
    "only passed": ({"passed": False}, ("fail", 0)),
    "result": (EvalResult("other", 0.2, True), ("pass", 0.2)),
    "skipped": (EvalResult.skipped("other", "why"), ("skipped", None)),
    "none": (None, ERROR),
    "text": ("yes", ("classified", None)),
    "a verdict as text": ("pass", ERROR),
    "off the scale": (2, ERROR),
    "NaN": (float("nan"), ERROR),
    "raises": (KeyError("k"), ERROR),
    "exits": (SystemExit(1), ERROR),
}


@pytest.mark.parametrize(
    ("returned", "expected"), [pytest.param(*row, id=name) for name, row in RETURNS.items()]
)
def test_what_a_custom_evaluator_returns(returned, expected):
    def plain(run, case):
        if isinstance(returned, BaseException):
            raise returned
        return returned

    async def awaited(run):
        return plain(run, None)

    async def every_way():
        both = [evaluator(function, name="own", register=False) for function in (plain, awaited)]
        return [each.evaluate(RUN) for each in both] + [await each.aevaluate(RUN, Case()) for each in both]

    assert [(each.evaluator, each.outcome, each.score) for each in asyncio.run(every_way())] == [
        ("own", *expected)
    ] * 4


def test_a_custom_evaluator_stays_callable_and_its_version_follows_its_source():
    @evaluator(threshold=0.9)
    def own(run, case):
        return 0.7

    first = own

    @evaluator(threshold=0.9)
    def own(run, case):
        return 0.8

    assert (own(RUN, None), own.evaluate(RUN).passed) == (0.8, False)
    assert build_evaluator({"own": 0.8}).evaluate(RUN).passed
    assert first.version != own.version


def test_a_taken_name_needs_replace():
    with pytest.raises(InputError, match="replace=True"):
        evaluator(name="contains")(lambda run: True)

    assert (
        evaluator(name="contains", replace=True)(lambda run: True).function
        is build_evaluator("contains").function
    )


@pytest.mark.parametrize(
    ("client", "replies"),
    [
        pytest.param(MockLLM(["1", "2"], cycle=True), "121", id="cycle"),
        pytest.param(MockLLM(["1"], default="d"), "1dd", id="default"),
        pytest.param(MockLLM({"b": "1", "[bc]": "2"}, default="d"), "d12", id="patterns"),
        pytest.param(MockLLM(lambda request: request.last_user_message), "abc", id="function"),
    ],
)
def test_mock_scripts(client, replies):
    assert "".join(client.complete(LLMRequest(text)).content for text in "abc") == replies
    assert client.calls == 3
