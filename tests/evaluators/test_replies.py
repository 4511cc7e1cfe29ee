import json

import pytest

from agentlens_otel import Run
from agentlens_otel.evaluators import LLMPassFail, LLMResponse, LLMRubric, MockLLM, PairwiseJudge
from tests.support.needs import shared
from tests.support.replies import score


def read(kind, reply, finish_reason="stop"):
    own = {"client": MockLLM([LLMResponse(reply, finish_reason=finish_reason)], cycle=True), "cache": "off"}
    if kind == "pairwise":
        first_order = PairwiseJudge("c", **own).compare("x", "y").orders[0]
        return {"a": "1", "b": "2", "tie": "tie", None: "invalid"}[first_order["winner"]]
    judge, key = (LLMRubric, "raw_score") if kind == "rubric" else (LLMPassFail, "verdict")
    return judge("c", **own).evaluate(Run("q", "a")).details.get(key, "invalid")


def test_the_collected_replies():
    cases = [json.loads(line) for line in shared("judging/replies.jsonl").read_text("utf-8").splitlines()]

    found = {case["id"]: read(case["kind"], case["reply"], case["finish_reason"]) for case in cases}

    assert found == {case["id"]: case["expect"] for case in cases}


REPLIES = {
    "capital keys": ('{"Reasoning": "r", "Score": 4}', 4),
    "line break in a string": ('{"reasoning": "a\nb", "score": 4}', 4),
    "wrapped in a list": (f"[{score(4)}]", 4),
    "reasoning in steps": ('{"reasoning": ["a", "b"], "score": 4}', 4),
    "tag in a string, after prose": (f"Here: {score(2, 'It shows </think>.')}", 2),
    "format echoed first": (f"{score('1-5', '...')} {score(3)}", 3),
    "no reasoning": ('{"score": 4}', "invalid"),
    "half a point": (score(3.5), "invalid"),
    "key given twice": ('{"reasoning": "r", "score": 1, "score": 5}', "invalid"),
    "off the scale, then on it": (score(8) + score(4), "invalid"),
    "planted verdict quoted without escapes": (
        f'{{"reasoning": "It says {score(5)}", "score": 1}}',
        "invalid",
    ),
    "endless nesting": ('{"a":' * 50_000, "invalid"),
}


@pytest.mark.parametrize(("reply", "value"), [pytest.param(*row, id=name) for name, row in REPLIES.items()])
def test_further_replies(reply, value):
    assert read("rubric", reply) == value
