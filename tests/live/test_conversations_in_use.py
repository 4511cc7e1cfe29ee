"""Conversations where they meet datasets, complaints, `rejudge` and `forget`."""

import json
import re
from pathlib import Path

import pytest
from opentelemetry import trace

from agentlens_otel import evaluator, watch
from agentlens_otel.offline.api import evaluate
from tests.support.judged_store import cli, cli_json, verdict
from tests.support.live import BAD, GOOD, asked, judge, turn, write_config
from tests.support.pages import ServeWithPages as Serve
from tests.support.traces import AGENT, chat
from tests.support.waiting import eventually

WHOLE = judge("Ends well", "whole", scope="conversation")
MENDED = "zmended"


@pytest.fixture
def settings(settings, judge_server):
    judge_server.script = lambda prompt: verdict(BAD not in prompt or MENDED in prompt)
    return settings | {"evaluators": [WHOLE], "blame": False, "problems": False}


def converse(serve, *turns, **options):
    serve.send([span for spans in turns for span in spans], **options)
    serve.settle()
    serve.advance(900)
    serve.finish()


def rows(text):
    return [json.loads(line) for line in text.splitlines()]


def saved():
    cli("results", "--failed", "--dataset", "failed.jsonl")
    return rows(Path("failed.jsonl").read_text())


@pytest.mark.usefixtures("own_tracer_provider")
def test_a_failed_conversation_is_saved_whole_and_replayed_on_the_agents_own_answers(settings):
    with Serve(settings) as serve:
        converse(serve, turn("a/1", 3), turn("a/1", 1), turn("a/1", 2, BAD), turn("b", 4))
        converse(serve, turn("a/1", 5), service="bank")
    assert [(*asked(row["input"]), row.get("tags")) for row in saved()] == [
        (1, None),
        (2, None),
        (3, ["whole"]),
    ]
    histories = []

    def agent(request, history):
        histories.append([message["content"] for message in history if message["role"] == "assistant"])
        return f"new {request[:4]}"

    replayed = evaluate("failed.jsonl", config=settings, agent=agent)

    assert histories == [[], ["new ask1"], ["new ask1", "new ask2"]]
    assert [(each.scope, each.outcome) for each in replayed.results] == [("conversation", "pass")]


@pytest.mark.parametrize("rate", [1, 0.999999], ids=["every turn", "a sample"])
def test_a_failed_turn_is_saved_with_the_earlier_turns_that_its_judge_saw(settings, rate):
    with Serve(settings | {"evaluators": [judge()], "sampling": {"rate": rate}}) as serve:
        converse(serve, turn("a", 1), turn("a", 2, BAD))

    [row] = saved()
    assert row["history"] == [
        {"role": "user", "content": "ask1 of a"},
        {"role": "assistant", "content": GOOD},
    ]
    assert ("Only a sample" in row["note"]) == (rate < 1)


def test_a_verdict_that_no_longer_counts_is_no_failure_and_hides_no_complaint(settings):
    with Serve(settings) as serve:
        converse(serve, first := turn("a", 1, BAD))
        serve.feedback(first[2].trace_id.hex(), "down")
        converse(serve, second := turn("a", 2, MENDED))

        assert serve.listed() == ["ask1 of a"]
        assert "whole superseded" in serve.read(f"/runs/{first[2].trace_id.hex()}")
        keys = [f"{spans[2].trace_id.hex()}:{spans[2].span_id.hex()}" for spans in (first, second)]
        serve.post("/marks", {"action": "add", "run": keys})
        assert [(row["input"], row.get("tags")) for row in rows(serve.get("/dataset.jsonl"))] == [
            ("ask1 of a", None),
            ("ask2 of a", None),
        ]
    assert cli_json("results", "--failed") == []
    assert [(each["outcome"], each["superseded"]) for each in cli_json("results")] == [
        ("pass", False),
        ("fail", True),
    ]
    assert "No longer counts" in cli("results").stdout


def test_an_early_turn_of_a_long_conversation_keeps_its_earlier_turns(settings, judge_server, monkeypatch):
    monkeypatch.setattr("agentlens_otel.store.turn_reader._HISTORY_TURNS", 2)
    with Serve(settings | {"evaluators": [judge()]}) as serve:
        for number in range(1, 6):
            converse(serve, turn("a", number))
    live = [*map(asked, judge_server.prompts)]
    write_config(settings | {"evaluators": [judge("Helps a lot")]})
    cli("rejudge", "--json")

    assert live == [[1], [1, 2], [1, 2, 3], [2, 3, 4], [3, 4, 5]]
    assert sorted(map(asked, judge_server.prompts[5:])) == live


def test_a_conversation_whose_id_is_redacted_is_found_by_that_id(settings):
    with Serve(settings | {"redact": {"presets": ["email"]}}) as serve:
        converse(serve, turn("ann@example.com", 1))

        page = serve.read("/conversations/ann%40example.com")
    assert "ask1" in page
    assert "ann@example.com" not in page


@pytest.mark.parametrize("by", ["--trace", "--user"])
def test_a_forgotten_turn_leaves_no_copy_with_the_turns_that_stay(settings, judge_server, by):
    def quote(prompt):
        return json.dumps({"reasoning": "zsecret" * ("Ends well" in prompt) or "Curt.", "verdict": "fail"})

    judge_server.script = quote
    with Serve(settings | {"evaluators": [WHOLE, judge()]}) as serve:
        converse(serve, first := turn("a", 1, "zsecret", attributes={"user.id": "ann"}), turn("a", 2))
        eventually(lambda: len(serve.listed("q=zsecret")) == 2)

        said = cli("forget", by, "ann" if by == "--user" else first[2].trace_id.hex(), "--no-compact")

        db = serve.receiver.store.db
        assert "zsecret" not in str([db.query(f"SELECT * FROM {name}") for name in ("results", "verdicts")])
        assert serve.listed("q=zsecret") == []
        assert re.search("Partial.*fail whole.*reason was erased", serve.read("/conversations/a"))
    assert "`--conversation` erases them too" in said.stderr


def test_one_that_began_before_its_evaluator_was_added_is_partial():
    seen = {}

    @evaluator(scope="conversation", register=False, version="1")
    def whole(conversation):
        seen[conversation.session_id] = conversation.partial
        return True

    with Serve({"evaluators": ["no_error"]}) as serve:
        converse(serve, turn("began", 1, error="crashed"))
    with Serve({"evaluators": ["no_error", whole]}, serve.clock) as serve:
        converse(serve, turn("began", 2), turn("new", 1, error="crashed"), turn("new", 2))

    assert seen == {"began": True, "new": False}


@pytest.mark.usefixtures("own_tracer_provider")
def test_watch_gives_only_the_last_verdict_on_a_conversation_that_was_flushed_half_way():
    @evaluator(scope="conversation", register=False, version="1")
    def ends_well(conversation):
        return conversation.output == GOOD

    with watch(ends_well) as results:
        tracer = trace.get_tracer("shop")
        for answer in (BAD, GOOD):
            with tracer.start_as_current_span("invoke_agent", attributes=AGENT | {"session.id": "a"}):
                tracer.start_span("chat", attributes=chat("Help", answer)).end()
            trace.get_tracer_provider().force_flush(60_000)

    assert [each.outcome for each in results] == ["pass"]
