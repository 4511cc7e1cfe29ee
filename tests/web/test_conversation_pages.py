"""The page of a conversation, and the timeline on the page of a run."""

import json
import re

import pytest

from agentlens_otel.demo.evaluators import remembers_order
from agentlens_otel.model import EvalResult
from agentlens_otel.model.run import Step
from tests.support.pages import ServeWithPages, link, words
from tests.support.traces import TraceBuilder

FORGETS = "What is your order number?"


@pytest.fixture
def serve():
    with ServeWithPages({"evaluators": ["no_error", remembers_order]}) as server:
        yield server


def say(serve, number, request, answer, *, service="shop", idle=False, **top):
    attributes = {"gen_ai.conversation.id": "chat"}
    serve.send(
        TraceBuilder().run(request, answer, at=10 * number, attributes=attributes, **top), service=service
    )
    serve.settle()
    if idle:
        serve.advance(900)
        serve.finish()
        serve.upkeep()


def turns(page):
    return [words(each) for each in re.findall(r'<li id="turn-\d+"[^>]*>(.*?)</li>', page, re.S)]


def test_every_turn_shows_in_order_with_its_verdicts_beside_the_one_for_the_whole(serve):
    say(serve, 2, "A refund", FORGETS)
    say(serve, 1, "About order 12", "Yes?")
    assert "Still open" in serve.read("/conversations/chat")
    say(serve, 3, "Never mind", "Sorry", error="crashed", idle=True)

    page = serve.get(link(serve.get("/"), "About order 12"))

    first, second, third = turns(page)
    assert re.search("About order 12.*get_order.*Yes.*1 passed no_error", first)
    assert re.search("blamed by remembers_order.*A refund", second)
    assert re.search("Never mind.*no_error: fail.*crashed", third)
    assert re.search("The whole conversation fail remembers_order.*At fault: turn 2", words(page))
    assert "Still open" not in page
    assert re.search(r"<summary autofocus>\s*<span[^>]*><span[^>]*>model", serve.get(link(page, "at fault")))
    assert re.search(r"0.0% \S+ From 1 conversation\b", serve.read("/"))


def test_only_the_last_verdict_counts_in_the_inbox_and_among_the_problems(serve):
    say(serve, 1, "About order 12", "Yes?")
    say(serve, 2, "A refund", FORGETS, idle=True)
    say(serve, 3, "Never mind", "Sorry", idle=True)

    assert "Given after turn 2. The conversation went on" in serve.read("/conversations/chat")
    assert serve.listed() == ["About order 12"]
    assert "remembers_order · 1 conversation " in serve.read("/problems")


def test_the_inbox_counts_conversations_apart_from_runs(serve):
    say(serve, 1, "About order 12", "Yes?")
    say(serve, 2, "A refund", FORGETS, idle=True)
    assert "<h2>1 failed conversation</h2>" in serve.get("/")

    serve.send(TraceBuilder().run(error="crashed"))
    serve.settle()

    assert "<h2>1 failed run and 1 conversation</h2>" in serve.get("/")


def test_a_failed_conversation_goes_into_the_dataset_whole(serve):
    say(serve, 1, "About order 12", "Yes?")
    say(serve, 2, "A refund", FORGETS, idle=True)
    run = re.search(r'name="run" value="([^"]*)"', serve.get("/"))[1]

    serve.post("/marks", {"action": "add", "run": run, "with_turns": 1})

    rows = map(json.loads, serve.get("/dataset.jsonl").splitlines())
    assert [(row["session_id"], row["input"]) for row in rows] == [
        ("chat", "About order 12"),
        ("chat", "A refund"),
    ]


def test_two_services_with_one_id_stay_apart(ui):
    ui.add("Of the shop", session_id="chat")
    ui.add("Of the bank", session_id="chat", service="bank")

    bank = ui.get("/conversations/chat?service=bank")

    assert ["Of the bank" in each for each in turns(bank)] == [True]
    assert ["Of the shop" in each for each in turns(ui.get(link(bank, "shop")))] == [True]
    assert "No turn of this conversation is stored" in ui.read("/conversations/other", 404)


@pytest.mark.parametrize("session_id", ["a/b?c#d", "..", " 会话 ", "<b>x</b>", "50%", "{x}"])
def test_any_id_leads_to_its_conversation(ui, session_id):
    trace_id, _ = ui.add("<b>Hello</b>", session_id=session_id)

    page = ui.get(link(ui.get(f"/runs/{trace_id}"), "conversation"))

    assert ["<b>Hello</b>" in each for each in turns(page)] == [True]
    assert "<b>Hello" not in page
    assert "<b>x" not in page


def steps(page):
    found = re.findall(r'<li class="depth-(\d)">(.*?)</summary>', page, re.S)
    return [(int(depth), words(text)) for depth, text in found]


def test_the_timeline_is_a_tree_that_opens_at_the_blamed_step(ui):
    ms = 10**6
    stored = ui.store.run(
        timeline=[
            Step("agent", "support", "support", "a", None, 0, 2000 * ms),
            Step("agent", "billing", "billing", "b", "a", 100 * ms, 900 * ms),
            Step("retrieval", "policies", "support", "c", "a", 150 * ms, 200 * ms),
            Step("tool", "refund", "billing", "d", "b", 300 * ms, 420 * ms),
        ]
    )
    verdicts = [{"span_id": "d", "name": "refund", "passed": False, "score": 0, "reason": "Too much."}]
    ui.store.keep(stored, EvalResult("sound", 0, False, "No.", {"steps": verdicts}, "v1", blamed_span_id="d"))

    page = ui.get(f"/runs/{stored.key[0]}")

    assert steps(page) == [
        (0, "agent support 2.0 s"),
        (1, "Handoff: support → billing agent billing 800 ms"),
        (2, "tool refund blamed by sound sound: fail 120 ms"),
        (1, "Handoff: billing → support retrieval policies 50 ms"),
    ]
    assert re.findall(r'id="step-(\w)"[^>]* open>\s*<summary autofocus', page) == ["d"]
    assert "Too much." in page


def test_steps_whose_parents_are_missing_or_form_a_circle_each_show_once(ui):
    parents = {"a": "b", "b": "a", "c": "gone", "d": "d"}
    trace_id, _ = ui.add("a", timeline=[Step("tool", name, None, name, of) for name, of in parents.items()])

    assert sorted(text for _, text in steps(ui.get(f"/runs/{trace_id}"))) == [
        f"tool {each}" for each in "abcd"
    ]
