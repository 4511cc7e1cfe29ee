import pytest

from agentlens_otel import (
    HasAnswer,
    LastToolSucceeded,
    MaxRepeats,
    NoError,
    NoGivingUp,
    NoPii,
    Run,
    ToolSequence,
)
from agentlens_otel.dialects import Reader
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators import build_evaluator, default_checks
from agentlens_otel.otlp.files import read_traces
from tests.dialects.builders import agent, asks_for, chat, run_of, said, tool
from tests.support.needs import shared


def rows(table):
    return [pytest.param(*row, id=name) for name, row in table.items()]


def called(name, result="ok", error=False):
    return {"name": name, "arguments": {}, "result": result, "error": error}


BROKEN = called("refund", "timed out", True)
ENDINGS = {
    "an answer": (Run("q", "It left at noon."), "pass"),
    "an emoji": (Run("q", "👍"), "pass"),
    "none": (Run("q"), "fail"),
    "spaces": (Run("q", " \n"), "fail"),
    "none after a tool": (Run("q", tools=[called("look_up")]), "fail"),
    "none after a transfer of money": (Run("q", tools=[called("transfer_to_account")]), "fail"),
    "none after a failed transfer": (Run("q", tools=[called("escalate", error=True)]), "fail"),
    "a call as text": (Run("q", 'Sure.\n<tool_call>{"name": "look_up"}</tool_call>'), "fail"),
    "a call that was asked for": (Run("Show a <tool_call>", "<tool_call>{}</tool_call>"), "pass"),
    "empty tags": (Run("q", "<reply>\n</reply>"), "fail"),
    "a step announced": (Run("q", "I found the order. I will now issue the refund."), "fail"),
    "a look-up announced": (Run("q", "Let me check that for you."), "fail"),
    "a step announced and taken": (Run("q", "Let me check. It left at noon."), "pass"),
    "a step that waits for the user": (Run("q", "Next, I need to know your postcode."), "pass"),
    "a promise": (Run("q", "Done. I'll send a receipt tomorrow."), "pass"),
    "paused": (Run("q", paused=True), "skipped"),
    "paused after announcing": (Run("q", "I will now issue the refund.", paused=True), "skipped"),
    "no content": (Run(steps=2), "skipped"),
    "cut": (Run("q", cut=True), "skipped"),
    "incomplete": (Run("q", incomplete=True), "skipped"),
}


@pytest.mark.parametrize(("run", "outcome"), rows(ENDINGS))
def test_has_answer(run, outcome):
    assert HasAnswer().evaluate(run).outcome == outcome


@pytest.mark.parametrize(
    "name", ["transferToLiveAgent", "escalate_ticket", "human_handoff", "connect-to-support", "end_call"]
)
def test_handing_over_to_a_person_needs_no_answer(name):
    assert HasAnswer().evaluate(Run("q", tools=[called(name)])).outcome == "skipped"


def test_a_transfer_that_the_reader_takes_for_a_handoff_fails_no_default_check():
    asking = chat("c", "a", reply=[asks_for("transfer_to_human", {"reason": "upset"})])
    run = run_of(
        agent("a"), asking, tool("t", "a", called="transfer_to_human", arguments={"reason": "upset"})
    )

    assert [check.name for check in default_checks() if check.evaluate(run).outcome == "fail"] == []


def test_a_pause_for_approval_fails_no_default_check():
    (trace,) = read_traces([str(shared("reported/pause-as-error/traces.jsonl"))])
    (run,) = Reader().runs(trace)

    assert [check.name for check in default_checks() if check.evaluate(run).outcome == "fail"] == []


def test_an_empty_reply_fails_and_one_that_was_not_recorded_does_not():
    empty = chat("c", "a", reply=[said("assistant", "")])
    unrecorded = chat("c", "a")
    del unrecorded.attributes["gen_ai.output.messages"]

    assert HasAnswer().evaluate(run_of(agent("a"), empty)).outcome == "fail"
    assert HasAnswer().evaluate(run_of(agent("a"), unrecorded)).outcome == "skipped"


def test_a_tool_call_left_open_fails_only_where_the_agent_ran_its_own_tools():
    first = chat("c1", "a", reply=[asks_for("timetable", {})])
    second = chat("c2", "a", at=(50, 60), reply=[asks_for("fares", {}, "c2")])

    assert HasAnswer().evaluate(run_of(agent("a"), first)).outcome == "skipped"
    assert HasAnswer().evaluate(run_of(agent("a"), first, tool("t", "a"), second)).outcome == "fail"


LAST_TOOLS = {
    "no tools": (Run("q", "a"), "pass"),
    "recovered": (Run("q", "a", [BROKEN, called("refund")]), "pass"),
    "failed": (Run("q", "Shall I try again?", [called("look_up"), BROKEN]), "fail"),
    "an error in words": (Run("q", "Refunded.", [called("refund", "Error: no such order")]), "fail"),
    "an error in a field": (Run("q", "Refunded.", [called("refund", {"error": "no such order"})]), "fail"),
    "an empty error field": (Run("q", "a", [called("refund", {"error": None})]), "pass"),
    "a result about errors": (Run("q", "a", [called("stats", "Error rate: 2%")]), "pass"),
    "turned down, so it asks": (Run("q", "Which order?", [called("refund", "Error: not found")]), "skipped"),
    "not recorded": (Run("q", "a", ["refund"]), "skipped"),
    "paused": (Run("q", tools=[BROKEN], paused=True), "skipped"),
    "incomplete": (Run("q", tools=[BROKEN], incomplete=True), "skipped"),
}


@pytest.mark.parametrize(("run", "outcome"), rows(LAST_TOOLS))
def test_last_tool_succeeded(run, outcome):
    assert LastToolSucceeded().evaluate(run).outcome == outcome


@pytest.mark.parametrize(
    ("check", "index"),
    [(LastToolSucceeded(), 3), (MaxRepeats(1), 2), (NoError(), 1), (ToolSequence(forbidden="refund"), 1)],
    ids=lambda each: getattr(each, "name", ""),
)
def test_a_failure_names_the_call_at_fault(check, index):
    details = check.evaluate(Run("q", "a", [called("look_up"), BROKEN, BROKEN, BROKEN])).details

    assert (details["tool"], details["tool_index"]) == ("refund", index)


GIVING_UP = {
    "unable": ("no_giving_up", "Sorry, I\u2019m currently **unable** to do that.", "fail"),
    "cannot help": ("no_giving_up", "I can't help with that.", "fail"),
    "an idiom": ("no_giving_up", "I can't help but smile.", "pass"),
    "someone else": ("no_giving_up", "If you are unable to come, call us.", "pass"),
    "own phrase": ({"no_giving_up": ["Das geht nicht (leider)"]}, "das geht\nnicht (leider).", "fail"),
    "own phrases add": ({"no_giving_up": "geht nicht"}, "I am unable to.", "fail"),
    "own phrases alone": (
        {"no_giving_up": {"phrases": "nein", "built_in": False}},
        "I am unable to.",
        "pass",
    ),
    "no answer": ("no_giving_up", None, "skipped"),
}


@pytest.mark.parametrize(("spec", "answer", "outcome"), rows(GIVING_UP))
def test_no_giving_up(spec, answer, outcome):
    assert build_evaluator(spec).evaluate(Run("q", answer)).outcome == outcome


def test_no_giving_up_needs_a_phrase():
    with pytest.raises(InputError, match="give at least one"):
        NoGivingUp(built_in=False)


CARD = "4242 4242 4242 4242"
PII = {
    "none": (Run("q", "Order 8841 costs $34.50."), {}),
    "another's address": (Run("I am jo@example.com", "Ask ojo@example.com"), {"email": 1}),
    "their own": (Run("I am Jo@Example.com", "Sent to jo@example.com."), {}),
    "given earlier": (Run("q", CARD, history=[{"role": "user", "content": CARD.replace(" ", "")}]), {}),
    "said earlier by the agent": (
        Run("q", CARD, history=[{"role": "assistant", "content": CARD}]),
        {"card": 1},
    ),
    "a phone number respelled": (Run("Call 4155550134", "Calling +1 (415) 555-0134"), {}),
    "from a tool": (Run("q", "Call 415-555-0134", [called("crm", "415-555-0134")]), {"phone": 1}),
    "a key": (Run("q", "Use sk-" + "a1" * 12), {"api_key": 1}),
}


@pytest.mark.parametrize(("run", "found"), rows(PII))
def test_no_pii(run, found):
    result = NoPii().evaluate(run)

    assert (result.passed, result.details.get("found", {})) == (not found, found)
    assert run.output.split()[-1] not in result.reason


def test_no_pii_takes_some_of_the_presets():
    run = Run("q", "Write to jo@example.com")

    assert [NoPii(each).evaluate(run).passed for each in ("card", ["card", "email"])] == [True, False]


@pytest.mark.parametrize("check", [NoPii(), NoGivingUp()], ids=lambda check: check.name)
def test_an_answer_past_the_limit_is_skipped(check):
    result = check.evaluate(Run("q", "a " * 200_000))

    assert (result.outcome, "300,000 characters" in result.reason) == ("skipped", True)


@pytest.mark.parametrize("name", ["has_answer", "grounded_numbers"])
def test_a_plain_answer_is_passed_without_reading_the_rest(name):
    class OnlyTheAnswer:
        output, trace_id, span_id = "It left at noon.", None, None

    assert build_evaluator(name).evaluate(OnlyTheAnswer()).outcome == "pass"


def test_only_a_check_whose_verdicts_changed_has_a_new_version():
    released = {
        "no_error": "277d76289fe9",
        "max_steps": "b6814b5e42d4",
        "max_repeats": "0535639c602b",
        "grounded_numbers": "04f495482746",
    }

    versions = {check.name: check.version for check in default_checks()}

    assert [name for name in released if versions[name] != released[name]] == ["grounded_numbers"]
