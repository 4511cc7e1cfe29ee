import asyncio

import pytest

from agentlens_otel import Case, JudgeCache, Run
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators import MockLLM, PairwiseJudge
from tests.support.replies import winner

CASE = Case("c", input="Which?")
# The reply with A first, the reply with B first, then winner, preference and confidence.
OUTCOMES = [
    ("1", "2", "a", 1, 1),
    ("1", "tie", "a", 0.75, 0.5),
    ("1", "1", "tie", 0.5, 0),
    ("tie", "2", "a", 0.75, 0.5),
    ("tie", "tie", "tie", 0.5, 1),
    ("tie", "1", "b", 0.25, 0.5),
    ("2", "2", "tie", 0.5, 0),
    ("2", "tie", "b", 0.25, 0.5),
    ("2", "1", "b", 0, 1),
]


@pytest.mark.parametrize("strict", [False, True], ids=["lenient", "strict"])
@pytest.mark.parametrize(("first", "second", "better", "preference", "confidence"), OUTCOMES)
def test_all_nine_outcomes(first, second, better, preference, confidence, strict):
    judge = PairwiseJudge("c", strict=strict, client=MockLLM([winner(first), winner(second)]), cache="off")
    better = "tie" if strict and confidence < 1 else better

    result = judge.compare("x", "y", CASE)

    assert (result.winner, result.preference, result.confidence) == (better, preference, confidence)
    assert (result.consistent, result.error) == (confidence == 1, None)
    for_b = result.to_eval_result()
    assert (for_b.evaluator, for_b.passed, for_b.score) == ("pairwise", better != "a", 1 - preference)
    assert [order["first"] for order in for_b.details["orders"]] == ["a", "b"]
    assert result.to_eval_result(candidate="a").passed == (better != "b")


@pytest.mark.parametrize("replies", [["hm", winner("1")], [winner("1"), "hm"]], ids=["first", "second"])
def test_one_order_never_decides(replies):
    client = MockLLM(replies)

    result = PairwiseJudge("c", client=client, retries=0, cache="off").compare("x", "y", CASE)

    assert (result.winner, result.confidence, client.calls) == ("tie", 0, 2)
    assert result.to_eval_result().details["error"] == {"type": "unreadable_reply", "message": result.error}


def test_a_swapped_rerun_is_free():
    client = MockLLM({r"(?s)RIGHT.*WRONG": winner("1")}, default=winner("2"))
    judge = PairwiseJudge("c", client=client, cache=JudgeCache())
    right, wrong = (
        Run("q", "RIGHT", tools=["look"], system="one"),
        Run("q", "WRONG", context="p", system="two"),
    )
    assert judge.estimate(right, wrong)["calls"] == 2
    assert judge.compare(right, wrong).winner == "a"

    swapped = asyncio.run(judge.acompare(wrong, right))

    assert (swapped.winner, swapped.cached, client.calls) == ("b", True, 2)
    assert judge.estimate(wrong, right)["calls"] == 0


def test_a_template_sees_both_orders():
    client = MockLLM([winner("tie")], cycle=True)

    PairwiseJudge("c", template="$input $output_1 $output_2", client=client, cache="off").compare(
        "x", "y", CASE
    )

    assert [request.last_user_message for request in client.requests] == ["Which? x y", "Which? y x"]


def test_two_runs_without_answers_are_an_error():
    assert PairwiseJudge("c").compare(Run(), Run("q")).to_eval_result().outcome == "error"


def test_a_template_that_shows_one_side_is_refused():
    with pytest.raises(InputError, match=r"\$output_1 but not \$output_2"):
        PairwiseJudge("Better", template="$criteria $output_1")
