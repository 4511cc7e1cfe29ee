import copy
import json
import pickle

import pytest

from agentlens_otel.dialects.decoding import CUT_MARK
from agentlens_otel.model import Message, Run, ToolCall
from tests.dialects.builders import (
    ANSWER,
    ARGUMENTS,
    QUESTION,
    RESULT,
    agent,
    asks_for,
    chat,
    run_of,
    said,
    span,
    tool,
)

USER = said("user", QUESTION)
CALL = asks_for("timetable", ARGUMENTS)
TIMETABLE = ToolCall("timetable", ARGUMENTS, RESULT, False)
OPENAI_CALL = {"id": "c1", "function": {"name": "timetable", "arguments": json.dumps(ARGUMENTS)}}


def gives(result, call_id="c1"):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": result}]}


@pytest.mark.parametrize(
    "exchange",
    [
        pytest.param([CALL, gives(RESULT)], id="gen_ai"),
        pytest.param(
            [
                {"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL]},
                {"role": "tool", "tool_call_id": "c1", "content": json.dumps(RESULT)},
            ],
            id="OpenAI chat",
        ),
        pytest.param(
            [
                {"type": "function_call", "id": "fc1", "call_id": "c1", **OPENAI_CALL["function"]},
                {"type": "function_call_output", "call_id": "c1", "output": json.dumps(RESULT)},
            ],
            id="OpenAI responses",
        ),
        pytest.param(
            [
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": "c1", "name": "timetable", "input": ARGUMENTS}],
                },
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": "c1", "content": RESULT}],
                },
            ],
            id="Anthropic",
        ),
        pytest.param(
            [
                {"role": "model", "parts": [{"functionCall": {"name": "timetable", "args": ARGUMENTS}}]},
                {"role": "user", "parts": [{"functionResponse": {"name": "timetable", "response": RESULT}}]},
            ],
            id="Gemini",
        ),
        pytest.param(
            [
                {
                    "role": "assistant",
                    "content": [{"toolUse": {"toolUseId": "c1", "name": "timetable", "input": ARGUMENTS}}],
                },
                {
                    "role": "user",
                    "content": [{"toolResult": {"toolUseId": "c1", "content": [{"json": RESULT}]}}],
                },
            ],
            id="Bedrock",
        ),
    ],
)
def test_tool_calls_that_exist_only_in_messages(exchange):
    first, second = chat("m1", "root", reply=exchange[0]), chat("m2", "root", (30, 40), [USER, *exchange])

    run = run_of(span("root"), first, second)

    assert (run.input, run.tools, run.output) == (QUESTION, (TIMETABLE,), ANSWER)


def test_a_result_nested_without_end_does_not_cost_the_run():
    run = run_of(agent("a"), chat("m", "a"), tool("t", "a", result="[" * 900 + "]" * 900))

    assert run.to_json()["tools"][0]["result"] == "[a structure too deep or malformed to show]"
    assert run.output == ANSWER


def test_earlier_turns_are_history_and_their_tools_are_not_this_runs():
    earlier = [said("system", "Be brief."), USER, CALL, gives("noon"), said("assistant", ANSWER)]

    run = run_of(chat("m", sent=[*earlier, said("user", "And back?")], reply="At five."))

    assert (run.system, run.input, run.output, run.tools) == ("Be brief.", "And back?", "At five.", ())
    assert run.history == (
        Message("user", QUESTION),
        Message("tool", 'timetable({"port": "Doolin"}) -> noon'),
        Message("assistant", ANSWER),
    )


def test_equal_calls_with_a_reused_id_all_count():
    calls = [
        chat(f"m{n}", "a", (10 * n, 10 * n + 1), [USER, *[CALL, gives(RESULT)] * n], CALL) for n in range(3)
    ]

    run = run_of(agent("a"), *calls, chat("m", "a", (50, 60), [USER, *[CALL, gives(RESULT)] * 3]))

    assert run.tools == (TIMETABLE,) * 3


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        pytest.param(
            [chat("m", "a", reply=CALL), tool("t", "a", arguments="Doolin")], [TIMETABLE], id="bare argument"
        ),
        pytest.param([tool("t", "a"), tool("server", "t", (31, 39))], [TIMETABLE], id="recorded twice"),
        pytest.param(
            [tool("t", "a", result=None, error="port closed")],
            [ToolCall("timetable", ARGUMENTS, "port closed", True)],
            id="failed",
        ),
        pytest.param(
            [tool("t", "a", arguments={}, result=[])],
            [ToolCall("timetable", {}, [], False)],
            id="found nothing",
        ),
        pytest.param(
            [tool("t", "a", called="transfer_to_agent", arguments={"agent_name": "x"})], [], id="handoff"
        ),
        pytest.param(
            [tool("t", "a", called="transfer_to_savings", arguments={"amount": 5})],
            [ToolCall("transfer_to_savings", {"amount": 5}, RESULT, False)],
            id="a transfer of money",
        ),
    ],
)
def test_tool_spans(spans, expected):
    assert list(run_of(agent("a"), *spans).tools) == expected


@pytest.mark.parametrize(
    ("returned", "reply", "expected"),
    [
        pytest.param(
            None, said("assistant", "One moment.") | {"tool_calls": [OPENAI_CALL]}, None, id="mid-way"
        ),
        pytest.param(None, asks_for("final_answer", {"answer": ANSWER}), ANSWER, id="pseudo-tool"),
        pytest.param(None, '{"text":"noon","n":1}', '{"text":"noon","n":1}', id="structured"),
        pytest.param("Edited.", ANSWER, "Edited.", id="the agent's word beats the model's"),
        pytest.param({"answer": "Edited.", "input": QUESTION}, ANSWER, "Edited.", id="in a mapping"),
        pytest.param("Reply(text='Yes, it le...", ANSWER, ANSWER, id="a Python repr"),
        pytest.param({"status": "ok"}, ANSWER, ANSWER, id="a status"),
        pytest.param({"running": True}, None, '{"running": true}', id="only a structure"),
    ],
)
def test_the_answer(returned, reply, expected):
    top = span("a", attributes={"openinference.span.kind": "AGENT", "output.value": returned})

    assert run_of(top, chat("m", "a", reply=reply)).output == expected


@pytest.mark.parametrize(
    "sent",
    [
        pytest.param([USER, said("user", "For context: [triage] said: over to you")], id="handoff note"),
        pytest.param([said("user", f"New task:\n{QUESTION}")], id="task wrapper"),
        pytest.param(
            [USER, said("assistant", "Action: look"), said("user", "Observation: noon")], id="ReAct"
        ),
    ],
)
def test_what_frameworks_say_as_the_user_is_not_the_request(sent):
    assert run_of(chat("m", sent=sent)).input == QUESTION


@pytest.mark.parametrize(
    "documents", [[{"content": "Sailings: noon."}] * 2, [{"id": "d1"}]], ids=["text", "ids"]
)
def test_a_filled_template_gives_its_query_and_keeps_its_notes(documents):
    retrieval = {
        "gen_ai.operation.name": "retrieval",
        "gen_ai.retrieval.query.text": QUESTION,
        "gen_ai.retrieval.documents": documents,
    }

    run = run_of(
        agent("a"), span("r", "a", (1, 2), retrieval), chat("m", "a", sent=f"Sailings: noon.\n{QUESTION}")
    )

    assert run.input == QUESTION
    assert "".join([*run.context, run.system or ""]).count("Sailings: noon.") == 1


@pytest.mark.parametrize(
    "sent",
    [
        pytest.param([said("user", "Observation: the pier is shut")], id="first message"),
        pytest.param(
            [USER, said("assistant", ANSWER), said("user", "For context: I have a car")], id="follow-up"
        ),
    ],
)
def test_a_user_may_sound_like_a_framework(sent):
    assert run_of(chat("m", sent=sent)).input == sent[-1]["parts"][0]["content"]


def test_media_become_placeholders():
    parts = [
        {"type": "text", "content": "What is this?"},
        {"type": "blob", "modality": "image", "content": "iVBORw0KGgo" + "A" * 5000},
        {"type": "input_audio", "input_audio": {"data": "AAAA"}},
        {"type": "text", "content": "data:image/png;base64,AAAA"},
    ]

    run = run_of(chat("m", sent=[{"role": "user", "parts": parts}]))

    assert run.input == "What is this?\n[image]\n[audio]\n[image]"


def test_json_cut_anywhere_is_marked_and_never_misread():
    earlier = [said("user", "Hello"), said("assistant", "Good morning")]
    whole = json.dumps([*earlier, said("user", 'Is "Inis Mór" \\ served? 🚢')])
    for length in range(whole.index("Hello") + len('Hello"'), len(whole)):
        run = run_of(chat("m", attributes={"gen_ai.input.messages": whole[:length]}))

        assert run.cut
        assert "cut by an attribute limit" in f"{run.input} {run.system} {run.history}"
        assert 'Is "Inis Mór" \\ served? 🚢'.startswith(
            (run.input or "").removesuffix(CUT_MARK.strip()).strip()
        )


def test_plain_text_that_fills_the_limit_is_marked():
    limited = {"gen_ai.input.messages": json.dumps([USER])[:70], "gen_ai.completion.0.content": "x" * 70}

    assert run_of(chat("m", reply=None, attributes=limited)).output == "x" * 70 + CUT_MARK


def test_dropped_attributes_are_marked():
    run = run_of(chat("m", dropped_attributes=3))

    assert run.cut
    assert "attribute limit" in run.system


@pytest.mark.parametrize(
    "junk", [7, True, b"\xff", "[" * 5000, '[{"role": 3}]', '[{"role":"user","parts":[{"tool_call":1}]}]']
)
def test_an_unreadable_attribute_costs_only_itself(junk):
    odd = {"gen_ai.input.messages": junk, "gen_ai.usage.output_tokens": "many"}

    run = run_of(chat("m", attributes=odd))

    assert (run.output, run.input_tokens, run.output_tokens) == (ANSWER, 10, None)


def with_id(response_id):
    return {"gen_ai.response.id": response_id}


@pytest.mark.parametrize(
    ("spans", "steps"),
    [
        pytest.param([chat("m", "a"), chat("n", "m", (11, 19))], 1, id="nested"),
        pytest.param(
            [chat("m", "a"), chat("n", "m", (11, 12)), chat("o", "m", (13, 14))], 2, id="around two"
        ),
        pytest.param([chat(n, "a", attributes=with_id("r")) for n in "mn"], 1, id="siblings, one id"),
        pytest.param([chat(n, "a", scope=n) for n in "mn"], 1, id="two instrumentations"),
        pytest.param([chat(n, "a") for n in "mn"], 2, id="in parallel"),
        pytest.param(
            [chat("m", "a", attributes=with_id("r")), chat("n", "a", (30, 40), attributes=with_id("r"))],
            2,
            id="a server with one id for all",
        ),
    ],
)
def test_each_real_model_call_counts_once(spans, steps):
    run = run_of(agent("a", attributes={"gen_ai.usage.input_tokens": 999}), *spans)

    assert (run.steps, run.input_tokens, run.output_tokens) == (steps, 10 * steps, 2 * steps)


@pytest.mark.parametrize(
    ("spans", "error", "span_errors"),
    [
        pytest.param([agent("a", error="boom")], "boom", ("a: boom",), id="the top span"),
        pytest.param(
            [agent("a"), chat("m", "a", reply=None, error="429")], "429", ("m: 429",), id="last call"
        ),
        pytest.param(
            [agent("a"), chat("m", "a", reply=None, error="429"), chat("n", "a", (30, 40))],
            None,
            ("m: 429",),
            id="retried",
        ),
    ],
)
def test_only_a_run_that_did_not_recover_has_an_error(spans, error, span_errors):
    run = run_of(*spans)

    assert (run.error, run.span_errors) == (error, span_errors)


def test_messages_are_read_only_when_content_is_asked_for():
    asked = []

    class Watched(dict):
        def get(self, key, default=None):
            asked.append(key)
            return super().get(key, default)

    model = chat("m", "a")
    model.attributes = Watched(model.attributes)
    run = run_of(agent("a"), model)

    assert (run.steps, run.error, run.agent, run.input_tokens) == (1, None, "ferries", 10)
    assert "gen_ai.input.messages" not in asked
    assert run.input == QUESTION
    assert "gen_ai.input.messages" in asked


def test_a_read_run_behaves_as_a_plain_one():
    run = run_of(agent("a"), chat("m", "a"), tool("t", "a"))
    plain = Run(**run.to_json())

    assert run == plain == copy.copy(run) == pickle.loads(pickle.dumps(run))
    assert run != plain.replace(output="No.")
