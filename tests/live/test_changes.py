"""A check keeps every failure and few passes, which must not bias what changed."""

import random

import pytest

from tests.support.judged_store import cli_json
from tests.support.live import BAD, GOOD, holds, judge, report, write_config
from tests.support.serve import Serve
from tests.support.traces import TOOL, TraceBuilder

CHECK = {"contains": GOOD}


def traffic(ids, tool, good, bad, *, at=0, **attributes):
    spans = []
    for answer in [GOOD] * good + [BAD] * bad:
        builder = TraceBuilder(ids)
        _, model, agent = builder.run(answer=answer, at=at, attributes=attributes)
        spans += [builder.span("execute_tool", agent, TOOL | {"gen_ai.tool.name": tool}), model, agent]
    return spans


def two_releases(sampling):
    ids = random.Random(1)
    with Serve({"evaluators": [CHECK], "sampling": sampling}) as serve:
        serve.clock.advance(-300)
        for name, bad in (("1", 2), ("2", 48)):
            spans = traffic(ids, "get_price", 100 - bad, bad) + traffic(ids, "search", 98, 2)
            serve.send(spans, resource={"service.version": name})
            serve.settle()
            serve.clock.advance(200)
    return cli_json("changes", "--from", "1", "--to", "2")


def test_a_check_is_compared_on_all_its_failures_and_its_weighted_passes():
    findings = {each["factor"]: each for each in two_releases({"rate": 0.3})["findings"]}

    assert next(iter(findings)) == "tool"
    assert findings["tool"]["value"] == "get_price"
    assert (findings["overall"]["before"], findings["overall"]["after"]) == (0.98, 0.75)
    assert (findings["problem"]["before"], findings["problem"]["after"]) == pytest.approx((0.02, 0.25))
    rates = {each["value"]: each["judge_rate"] for each in report("contains", "--by", "tool")["by"]["values"]}
    assert holds(rates["get_price"], 0.75)
    assert holds(rates["search"], 0.98)
    # Checks are counted by the hour, and this period begins within one.
    assert cli_json("changes", "--since", "3m")["findings"][0]["value"] == "get_price"


def test_without_kept_passes_only_exact_counts_are_compared():
    answer = two_releases({"rate": 0, "rules": [{"when": {"check_failed": True}, "rate": 1}]})

    assert {each["factor"] for each in answer["findings"]} == {"overall", "problem"}
    assert "no fair sample" in answer["notes"][0]
    by = report("contains", "--by", "tool")["by"]
    assert by["values"] == []
    assert "no fair sample" in by["notes"][0]


def test_failures_of_runs_that_are_never_sampled_give_no_rate():
    ids, rules = random.Random(1), [{"when": {"attributes": {"tier": "test"}}, "rate": 0}]
    with Serve({"evaluators": [CHECK], "sampling": {"rate": 1, "rules": rules}}) as serve:
        serve.send(traffic(ids, "search", 45, 5) + traffic(ids, "probe", 9, 1, tier="test"))
        serve.settle()

    assert [each["value"] for each in report("contains", "--by", "tool")["by"]["values"]] == ["search"]


def test_a_conversation_lends_its_category_to_its_turns_and_has_all_their_tools(settings, judge_server):
    fair = judge_server.script
    judge_server.script = lambda p: (
        '{"reasoning": "", "category": "billing"}' if '"category"' in p else fair(p)
    )
    topic = {"llm_classify": {"name": "topic", "categories": ["billing"], "scope": "conversation"}}
    settings |= {"evaluators": [CHECK, topic, judge(scope="conversation")], "sampling": {"rate": 1}}
    write_config(settings)
    chat = {"session.id": "one"}
    with Serve(settings) as serve:
        serve.send(traffic(None, "search", 1, 0, **chat) + traffic(None, "pay", 0, 1, at=60, **chat))
        serve.settle()
        serve.advance(1000)
        serve.upkeep()
        serve.finish()

    def sides(name, by):
        return {each["value"]: each["judged"] for each in report(name, "--by", by)["by"]["values"]}

    assert sides("contains", "topic") == {"billing": 2}
    assert sides("helpful", "topic") == {"billing": 1}
    assert sides("helpful", "tool") == {"search": 1, "pay": 1}
