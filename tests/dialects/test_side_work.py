"""Work around the answer that must not be taken for it, nor hide it."""

import pytest

from agentlens_otel.model import ToolCall
from tests.dialects.builders import (
    ANSWER,
    ARGUMENTS,
    QUESTION,
    RESULT,
    agent,
    asks_for,
    chat,
    run_of,
    runs_of,
    said,
    span,
)

USER = said("user", QUESTION)
RETURNED = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": RESULT}]}


def model(name):
    return {"gen_ai.request.model": name}


def chain(name, parent, at, attributes=None):
    return span(name, parent, at, {"openinference.span.kind": "CHAIN"} | (attributes or {}))


REMARKS = {
    "title in German": {"sent": f"Betitle das Gespräch:\n{QUESTION}", "reply": "Fähre nach Inishmore"},
    "title in Japanese": {"sent": f"題名を付けて: {QUESTION} {ANSWER}", "reply": "フェリーの運航"},
    "memory": {"sent": f"Anota los hechos.\nUsuario: {QUESTION}\nAsistente: {ANSWER}", "reply": "Viaja hoy."},
    "title": {"sent": f"Generate a short title for this chat:\n{QUESTION}", "reply": "Ferry times"},
    "title by instructions": {
        "sent": QUESTION,
        "reply": "Ferry times",
        "attributes": {"gen_ai.system_instructions": "You write a title for each chat."},
    },
    "title that fails": {"sent": f"Title for: {ANSWER}", "reply": None, "error": "429"},
    "follow-ups": {"sent": f"Suggest three follow-up questions.\n{ANSWER}", "reply": "And tomorrow?"},
    "verdict": {"sent": [said("system", "Moderate this."), said("user", ANSWER)], "reply": "safe"},
    "verdict as JSON": {"sent": f"Prüfe: {ANSWER}", "reply": '{"reason": "none", "flagged": false}'},
}


@pytest.mark.parametrize("remark", REMARKS.values(), ids=REMARKS)
@pytest.mark.parametrize(
    ("around", "parents"),
    [
        pytest.param([span("root")], ("root", "root"), id="no agent"),
        pytest.param([agent("a")], ("a", "a"), id="one agent"),
        pytest.param(
            [span("root"), agent("a", "root", (5, 25)), agent("b", "root", (45, 65), "titler")],
            ("a", "b"),
            id="an agent each",
        ),
        pytest.param(
            [span("root"), chain("a", "root", (5, 25)), chain("b", "root", (45, 65))],
            ("a", "b"),
            id="a chain each",
        ),
    ],
)
def test_a_remark_on_the_answer_is_not_the_answer(around, parents, remark):
    remark = remark | {"attributes": remark.get("attributes", {}) | model("small")}

    run = run_of(
        *around, chat("m", parents[0], attributes=model("large")), chat("n", parents[1], (50, 60), **remark)
    )

    assert (run.input, run.output, run.model, run.steps, run.error) == (QUESTION, ANSWER, "large", 2, None)


def test_another_model_that_revises_a_transcripts_answer_gives_the_answer():
    sent = f"Correct this.\nUser: {QUESTION}\nAssistant: Yes, it leaves at one."
    draft = chat("m", "a", reply="Yes, it leaves at one.", attributes=model("small"))

    assert run_of(agent("a"), draft, chat("n", "a", (50, 60), sent, ANSWER, model("large"))).output == ANSWER


def test_a_remark_is_known_by_its_name_in_the_code():
    later = chat("n", "update_memory", (50, 60), f"Retiens ceci : {QUESTION}", "Voyage aujourd'hui.")

    run = run_of(agent("a"), chat("m", "a"), span("update_memory", "a", (45, 65)), later)

    assert run.output == ANSWER


def test_the_call_whose_reply_the_agent_returned_is_the_one_that_answered():
    later = chat("n", "a", (50, 60), [said("system", "Other"), said("user", "x")], "Other.", model("small"))
    top = agent("a", attributes={"output.value": ANSWER})

    run = run_of(top, chat("m", "a", attributes=model("large")), later)

    assert (run.output, run.model, run.system) == (ANSWER, "large", None)


@pytest.mark.parametrize(("name", "called"), [("ferries", "ferries"), ("Crew_3fa85f64.kickoff", None)])
def test_an_agent_with_no_other_name_has_that_of_its_span(name, called):
    assert run_of(chain(name, None, (0, 100)), chat("m", name)).agent == called


def test_several_remarks_follow_one_answer():
    later = [
        chat(name, "root", (at, at + 5), **REMARKS[name]) for name, at in [("verdict", 30), ("title", 40)]
    ]

    assert run_of(span("root"), chat("m", "root"), *later).output == ANSWER


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param((QUESTION, "ferry Inishmore today"), "Answer from: ferry Inishmore today", id="rewrite"),
        pytest.param((QUESTION, "Ja, um zwölf."), "Translate: Ja, um zwölf.", id="translation"),
        pytest.param((QUESTION, "It may be."), f"Improve.\nQ: {QUESTION}\nDraft: It may be.", id="revision"),
        pytest.param((QUESTION, "headlines"), f"Write a title. {QUESTION}", id="router"),
        pytest.param(
            ("Write a title for my essay", "A first try"),
            "Write a title better than: A first try",
            id="the user wants a title",
        ),
        pytest.param(
            (QUESTION, "It may be."),
            [USER, said("assistant", "It may be."), said("user", "Give it a title")],
            id="next turn",
        ),
    ],
)
def test_the_last_step_of_a_pipeline_is_the_answer(first, second):
    run = run_of(span("root"), chat("m", "root", (10, 20), *first), chat("n", "root", (30, 40), second))

    assert run.output == ANSWER


@pytest.mark.parametrize(
    ("returned", "output", "tools"),
    [
        pytest.param(RESULT, '{"departs": "12:00"}', 0, id="returned"),
        pytest.param({"messages": [USER], "parsed": RESULT}, '{"departs": "12:00"}', 0, id="in the state"),
        pytest.param({"messages": [USER]}, None, 1, id="waiting for approval"),
    ],
)
def test_structured_output_through_a_schemas_tool(returned, output, tools):
    top = chain("top", None, (0, 100), {"output.value": returned})

    run = run_of(top, chat("m", "top", reply=asks_for("Sailing", RESULT)))

    assert (run.output, len(run.tools)) == (output, tools)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        pytest.param(None, ToolCall("(name not recorded)", None, RESULT, False), id="call recorded nowhere"),
        pytest.param(
            asks_for("timetable", ARGUMENTS), ToolCall("timetable", ARGUMENTS, RESULT, False), id="in a reply"
        ),
    ],
)
def test_a_tool_result_is_kept_when_the_request_omits_its_call(reply, expected):
    run = run_of(span("root"), chat("m", "root", reply=reply), chat("n", "root", (30, 40), [USER, RETURNED]))

    assert run.tools == (expected,)


def test_of_nested_retrievers_the_outer_one_gives_the_context():
    def retriever(name, parent, text):
        own = {"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.content": text}
        return span(name, parent, (1, 5), own)

    run = run_of(agent("a"), retriever("r", "a", "kept"), retriever("s", "r", "candidate"), chat("m", "a"))

    assert run.context == ("kept",)


def test_splitting_documents_is_no_run():
    texts = {"input.value": "A document", "output.value": "Its chunks"}

    assert runs_of(chain("SentenceSplitter.__call__", None, (0, 9), texts)) == []


def test_the_steps_of_a_missing_chain_stay_one_run():
    run = run_of(chain("fill", "gone", (0, 9)), chat("m", "gone"), chain("tidy", "gone", (21, 22)))

    assert (run.span_id, run.incomplete, run.input, run.output) == ("gone", True, QUESTION, ANSWER)


def test_of_unrelated_calls_under_a_plain_root_the_answer_keeps_its_own_request():
    earlier = chat("m", "root", (10, 20), "When is the next bus?", "At nine.")

    run = run_of(span("root"), earlier, chat("n", "root", (30, 40)))

    assert (run.input, run.output) == (QUESTION, ANSWER)


def test_a_pipeline_keeps_the_request_that_started_it():
    rewrite = chat("m", "root", reply="ferry Inishmore today")

    run = run_of(span("root"), rewrite, chat("n", "root", (30, 40), "Answer from: ferry Inishmore today"))

    assert (run.input, run.output) == (QUESTION, ANSWER)


@pytest.mark.parametrize(
    ("model", "last", "is_remark"),
    [
        ("small", "Fähre nach Inishmore", True),
        ("small", "เวลาเรือข้ามฟาก", True),
        ("small", '{"facts": ["pyta o prom"]}', True),
        ("small", "Ja, sie fährt um zwölf.", False),
        ("big", "Mittags ab Doolin", False),
    ],
)
def test_a_late_call_that_is_sent_the_exchange_as_messages(model, last, is_remark):
    sent = [said("user", QUESTION), said("assistant", ANSWER), said("user", "Bitte ganz kurz")]
    run = run_of(
        agent("a"),
        chat("m", "a", attributes={"gen_ai.request.model": "big"}),
        chat("n", "a", (30, 40), sent, last, {"gen_ai.request.model": model}),
    )

    assert run.output == (ANSWER if is_remark else last)
