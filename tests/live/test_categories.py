"""Classifiers give categories, whose shares allow for sampling and never pose as a pass rate."""

import json
import re
from pathlib import Path

import pytest

from agentlens_otel import LLMClassify, MockLLM, Run, evaluator
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators import build_evaluator
from tests.support.judged_store import cli, cli_json
from tests.support.live import BAD, GOOD, fair, holds, judge, report, runs, turn, write_config
from tests.support.pages import ServeWithPages as Serve

TOPICS = {"Billing": "Payments and refunds", "late delivery": None}
RUN = Run("Where is it?", "On its way")


def topic(**more):
    return {"llm_classify": {"name": "topic", "question": "What is wanted?", "categories": TOPICS} | more}


def reply(category):
    return json.dumps({"reasoning": "It says so.", "category": category})


@pytest.fixture
def settings(settings, judge_server):
    def script(prompt):
        if '"category"' not in prompt:
            return fair(prompt)
        return reply("billing" if "zmoney" in prompt else "late delivery")

    judge_server.script = script
    return settings | {"evaluators": [topic()], "blame": False, "problems": False}


@pytest.mark.parametrize(
    ("said", "fail_on", "expected"),
    [
        pytest.param("billing", [], ("classified", "Billing", None), id="spelled as configured"),
        pytest.param("other", [], ("classified", "other", None), id="other is always there"),
        pytest.param("late delivery", "Late Delivery", ("fail", "late delivery", 0), id="in fail_on"),
        pytest.param("Billing", ["other"], ("pass", "Billing", 1), id="not in fail_on"),
        pytest.param("returns", [], ("error", None, None), id="not on offer"),
    ],
)
def test_a_reply_becomes_a_category(said, fail_on, expected):
    classifier = LLMClassify(TOPICS, fail_on=fail_on, client=MockLLM([reply(said)] * 2), cache="off")

    result = classifier.evaluate(RUN)

    assert (result.outcome, result.category, result.score) == expected
    assert "- Billing: Payments and refunds\n- late delivery\n- other" in result.prompt


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"categories": []}, "list from 1 to 99"),
        ({"categories": [f"c{n}" for n in range(100)]}, "list from 1 to 99"),
        ({"categories": "a, b"}, "expected a list"),
        ({"categories": ["a", "A"]}, "listed twice"),
        ({"categories": [True, False]}, "in quotes"),
        ({"fail_on": ["biling"]}, "Billing"),
        ({"steps": "tool"}, "takes no `steps`"),
    ],
)
def test_a_bad_entry_is_refused(more, message):
    with pytest.raises(InputError, match=message):
        build_evaluator(topic(**more))


def test_all_that_can_change_a_category_changes_the_version():
    changes = [
        {},
        {"question": "Why?"},
        {"categories": ["a"]},
        {"fail_on": "other"},
        {"scope": "conversation"},
    ]

    assert len({build_evaluator(topic(**each)).version for each in changes}) == len(changes)


@pytest.mark.parametrize(
    ("returned", "outcome", "category"),
    [
        (" billing ", "classified", "billing"),
        (("billing", "It is about money"), "classified", "billing"),
        ({"category": "pass"}, "classified", "pass"),
        ({"category": "billing", "passed": False}, "fail", "billing"),
        ({"category": ["a detail"], "passed": True}, "pass", None),
        ("PASS", "error", None),
        ("0.8", "error", None),
        ("", "error", None),
        ("A reason, returned by mistake. " * 5, "error", None),
    ],
)
def test_what_a_function_returns(returned, outcome, category):
    result = evaluator(lambda run: returned, register=False).evaluate(RUN)

    assert (result.outcome, result.category) == (outcome, category)


def test_shares_allow_for_sampling_and_there_is_no_pass_rate(settings):
    rule = {"when": {"attributes": {"tier": "gold"}}, "rate": 1}
    settings |= {"sampling": {"rate": 0.2, "rules": [rule]}, "alarm": {"floor": 0.9}}
    write_config(settings)
    with Serve(settings) as serve:
        serve.send(runs(40, "zmoney", 1, attributes={"tier": "gold"}) + runs(160, "parcel", 2))
        serve.settle()
        entry = report("topic")

        assert serve.metric("agentlens_categories_weighted_total", category="Billing") == 40
        assert serve.metric("agentlens_evaluations_total", outcome="classified") == entry["classified"]
        assert not re.search(r"^agentlens_(pass_rate|alarm)", serve.get("/metrics"), re.MULTILINE)

    assert entry["classified"] < 90
    assert holds(entry["categories"]["Billing"], 0.2)
    assert entry["categories"]["Billing"]["high"] < 0.4
    assert (entry["judge_rate"], entry["skipped"], entry["alarms"]) == (None, 0, [])
    assert "pass rate" not in cli("report").stdout
    # A period that begins within an hour is read from the results, not from the hourly sums.
    [recent] = cli_json("report", "--since", "10m")
    assert recent["categories"]["Billing"] == pytest.approx(entry["categories"]["Billing"])


def test_a_conversation_that_resumes_counts_under_its_last_category(settings):
    settings |= {"evaluators": [topic(scope="conversation")], "sampling": {"rate": 1}}
    with Serve(settings) as serve:
        for number, answer in enumerate(["parcel", "zmoney"]):
            serve.send(turn("one", number, answer))
            serve.settle()
            serve.advance(1000)
            serve.upkeep()
            serve.finish()

        assert serve.metric("agentlens_categories_total") == 1

    assert {name: share["estimate"] for name, share in report("topic")["categories"].items()} == {
        "Billing": 1
    }


def test_a_function_with_endless_categories_is_bounded_and_redacted():
    evaluator(lambda run: run.output if "@" in run.output else run.input, name="echo", replace=True)
    settings = {"evaluators": ["echo"], "limits": {"label_values": 5}, "redact": {"presets": ["email"]}}
    with Serve(settings | {"sampling": {"rate": 0}}) as serve:
        serve.send(runs(50, "ann@example.com"))
        serve.settle()
        serve.send(runs(150, GOOD, distinct=True))
        serve.settle()

        assert len(re.findall(r"^agentlens_categories_total", serve.get("/metrics"), re.MULTILINE)) == 6

    shares = {name: share["estimate"] for name, share in report("echo")["categories"].items()}
    assert (len(shares), shares["[email 1]"], shares["__other__"]) == (101, 0.25, 51 / 200)


def test_offline_it_is_counted_and_gates_nothing(settings, judge_server):
    write_config(settings | {"evaluators": [topic(), {"contains": GOOD}]})
    for name, last in (("old", f"parcel {GOOD}"), ("new", None)):
        answers = [f"zmoney {GOOD}"] * 3 + [last]
        rows = ({"id": f"c{n}", "input": f"Ask {n}", "output": each} for n, each in enumerate(answers))
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))

    totals = cli_json("eval", "old.jsonl", "--fail-under", "1")["summary"]["evaluators"]["topic"]
    gated = json.loads(cli("compare", "old.jsonl", "new.jsonl", "--json", "--strict", exit_code=1).stdout)

    assert totals["categories"] == {"Billing": 3, "late delivery": 1}
    assert (totals["pass_rate"], totals["skipped"]) == (None, 0)
    assert list(gated["evaluators"]) == ["contains"]

    judge_server.script = lambda prompt: BAD
    write_config(settings | {"evaluators": [topic(question="And now?"), {"contains": GOOD}]})
    assert cli_json("eval", "old.jsonl", "--fail-under", "1")["summary"]["evaluators"]["topic"]["error"] == 4


def test_it_can_be_rejudged_and_is_not_offered_for_labelling(settings):
    with Serve(settings | {"evaluators": [judge()]}) as serve:
        serve.send(runs(3, f"zmoney {GOOD}"))
        serve.settle()
    write_config(settings | {"evaluators": [topic(), judge()]})

    assert [each["classified"] for each in cli_json("rejudge", "--evaluator", "topic")] == [3]
    assert report("topic")["categories"]["Billing"]["estimate"] == 1
    assert report("helpful", "--by", "topic")["by"]["values"][0]["judged"] == 3
    cli("review", "export")
    for command in (["review", "export"], ["audit"]):
        assert "gives categories" in cli(*command, "--evaluator", "topic", exit_code=2).stderr
