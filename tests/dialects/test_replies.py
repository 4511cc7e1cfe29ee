"""What providers put in and around a reply: their own tools, thinking, audio, blocks and streams."""

import base64
import json

import pytest

from agentlens_otel.dialects.decoding import CUT_MARK
from agentlens_otel.dialects.searches import UNREADABLE_PAGE
from agentlens_otel.model import ToolCall
from tests.dialects.builders import (
    ANSWER,
    ARGUMENTS,
    QUESTION,
    agent,
    asks_for,
    chat,
    run_of,
    said,
    span,
    tool,
)

TEXT = {"type": "text", "text": ANSWER}
MESSAGE = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}
CALL = {"type": "tool_call", "id": "c1", "name": "timetable", "arguments": ARGUMENTS}


def generation(output=ANSWER, sent=QUESTION, parent=None, **others):
    own = {"type": "generation", "input": sent, "output": output} | others
    return span("m", parent, (10, 20), {f"langfuse.observation.{key}": value for key, value in own.items()})


def reply(*parts, **others):
    return {"role": "assistant", "content": list(parts), **others}


def gemini(*parts, **others):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **others}]}


HOSTED = {
    "Anthropic MCP": (
        reply(
            {"type": "text", "text": "Let me look."},
            {"type": "mcp_tool_use", "id": "1", "name": "timetable", "input": ARGUMENTS},
            {"type": "mcp_tool_result", "tool_use_id": "1", "is_error": True, "content": [{"text": "down"}]},
            TEXT,
        ),
        ToolCall("timetable", ARGUMENTS, "down", True),
    ),
    "Anthropic search that fails, in bare blocks": (
        [
            {"type": "server_tool_use", "id": "1", "name": "web_search", "input": ARGUMENTS},
            {
                "type": "web_search_tool_result",
                "tool_use_id": "1",
                "content": {"type": "x_tool_result_error"},
            },
            TEXT,
        ],
        ToolCall("web_search", ARGUMENTS, {"type": "x_tool_result_error"}, True),
    ),
    "Anthropic search with a citation": (
        reply(
            {"type": "server_tool_use", "id": "1", "name": "web_search", "input": ARGUMENTS},
            {
                "type": "web_search_tool_result",
                "tool_use_id": "1",
                "content": [{"type": "web_search_result", "url": "u", "encrypted_content": "QUJD"}],
            },
            TEXT | {"citations": [{"url": "u", "cited_text": "12:00"}]},
        ),
        ToolCall(
            "web_search",
            ARGUMENTS,
            [{"type": "web_search_result", "url": "u", "cited_text": ["12:00"], "content": UNREADABLE_PAGE}],
            False,
        ),
    ),
    "Responses search": (
        {
            "output": [
                {"type": "web_search_call", "id": "1", "status": "completed", "action": ARGUMENTS},
                MESSAGE,
            ]
        },
        ToolCall("web_search", ARGUMENTS, None, False),
    ),
    "Responses MCP": (
        [
            {"type": "mcp_list_tools", "id": "0", "tools": []},
            {"type": "mcp_call", "id": "1", "name": "timetable", "arguments": "{}", "error": "down"},
            MESSAGE,
        ],
        ToolCall("timetable", {}, "down", True),
    ),
    "Responses code": (
        [{"type": "code_interpreter_call", "id": "1", "code": "6*2", "outputs": [{"logs": "12"}]}, MESSAGE],
        ToolCall("code_interpreter", {"code": "6*2"}, [{"logs": "12"}], False),
    ),
    "Gemini code": (
        gemini(
            {"executableCode": {"code": "6*2"}},
            {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "12"}},
            {"text": ANSWER},
        ),
        ToolCall("code_execution", {"code": "6*2"}, "12", False),
    ),
    "Gemini search": (
        gemini({"text": ANSWER}, groundingMetadata={"webSearchQueries": ["ferry"]}),
        ToolCall("google_search", {"queries": ["ferry"]}, None, False),
    ),
    "OpenTelemetry": (
        reply(
            {"type": "server_tool_call", "id": "1", "name": "search", "server_tool_call": ARGUMENTS},
            {"type": "server_tool_call_response", "id": "1", "server_tool_call_response": {"hits": 1}},
            TEXT,
        ),
        ToolCall("search", ARGUMENTS, {"hits": 1}, False),
    ),
    "Vercel": (
        reply(TEXT, toolCalls=[{"toolName": "search", "input": ARGUMENTS, "providerExecuted": True}]),
        ToolCall("search", ARGUMENTS, None, False),
    ),
    "unmarked": (reply(CALL, TEXT, finish_reason="stop"), ToolCall("timetable", ARGUMENTS, None, False)),
}


@pytest.mark.parametrize(("output", "call"), HOSTED.values(), ids=HOSTED)
def test_a_tool_that_the_provider_ran_and_the_answer_beside_it(output, call):
    run = run_of(generation(output))

    assert (run.output, run.tools) == (ANSWER, (call,))


@pytest.mark.parametrize(
    ("output", "paused"),
    [
        (reply(TEXT, CALL, finish_reason="stop"), False),
        (reply(CALL, TEXT, finish_reason="tool_call"), False),
        (reply(TEXT, {"type": "server_tool_use", "name": "web_search"}, stop_reason="pause_turn"), True),
        ([MESSAGE, {"type": "mcp_approval_request", "id": "1", "name": "book", "arguments": "{}"}], True),
        ([MESSAGE, {"type": "computer_call", "call_id": "1", "status": "completed", "action": {}}], False),
        ("<think>The timetable says", False),
        ([{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]}], False),
    ],
)
def test_a_reply_that_is_not_yet_an_answer(output, paused):
    run = run_of(generation(output))

    assert (run.output, run.paused) == (None, paused)


@pytest.mark.parametrize(
    "output",
    [
        f"<thinking>At 3?</thinking> {ANSWER}",
        f"At 3?\n</think>\n\n{ANSWER}",
        f"[THINK]At 3?[/THINK]{ANSWER}",
        f"At 3?</think>{ANSWER}",
        f"<think>At 3?</think>\n<answer>{ANSWER}</answer>",
        f"<|channel>thought\nAt 3?<channel|>{ANSWER}",
        f"<|START_THINKING|>At 3?<|END_THINKING|><|START_RESPONSE|>{ANSWER}<|END_RESPONSE|>",
        f"analysisAt 3?assistantfinal{ANSWER}",
        reply({"type": "compaction", "content": "So far: ferries"}, TEXT),
        f"event: status\ndata: searching\n\nevent: token\ndata: {ANSWER}\n\nevent: end\ndata: END\n\n",
        f'event: thinking\ndata: {{"text": "At 3?"}}\n\ndata: {{"answer": "{ANSWER}"}}\n\n',
        f"data: {json.dumps(gemini({'text': 'At 3?', 'thought': True}, {'text': ANSWER}))}\n\n",
        [{"choices": [{"delta": {"content": piece}}]} for piece in ("Yes, it leaves", " at noon.")],
        f"<|channel|>analysis<|message|>At 3?<|end|><|start|>assistant<|channel|>final<|message|>{ANSWER}",
        [{"type": "thinking", "thinking": "At 3?"}, TEXT],
        reply({"type": "output_audio", "transcript": ANSWER}),
        {"type": "ai", "content": "", "additional_kwargs": {"audio": {"transcript": ANSWER}}},
        reply(
            {"text": "Yes, it leaves "},
            {"citationsContent": {"content": [{"text": "at noon"}]}},
            {"text": "."},
        ),
        gemini({"text": "Yes"}, {"text": ", it leaves at"}, {"text": " noon."}),
        'event: message\ndata: {"choices": [{"delta": {"content": "Yes, it leaves"}}]}\n\n'
        'data: {"choices": [{"delta": {"content": " at noon."}}]}\n\ndata: [DONE]\n\n',
        'f:{"messageId":"1"}\ng:"At 3?"\n0:"Yes, it leaves"\n0:" at noon."\n',
        ["data: Yes, it leaves\n\n", "data:  at noon.\n\n"],
        '{"response": "Yes, it leaves", "done": false}\n{"response": " at noon.", "done": true}\n',
    ],
    ids=str,
)
def test_only_the_answer_is_kept(output):
    top = span("a", attributes={"langfuse.observation.output": output})

    assert run_of(generation(output)).output == ANSWER
    assert run_of(top, generation(output, parent="a")).output == ANSWER


@pytest.mark.parametrize(
    "text",
    [
        "Models put it in <think> and </think>\ntags.",
        "data: the plural of datum",
        "id: 7\ndata: none",
        '{"text": "one"}\n{"text": "two"}',
        "<b>Yes</b>",
        '{"type": "phone_call", "id": "7", "name": "Ann"}',
        '[{"type": "text", "label": "Name"}]',
        '[{"type": "text", "text": "Sales"}, {"type": "chart", "data": [1]}]',
    ],
)
def test_an_answer_that_only_looks_like_framing_stays(text):
    assert run_of(generation(text)).output == text


def test_separate_sentences_in_blocks_stay_apart():
    assert run_of(generation(reply(TEXT, TEXT))).output == f"{ANSWER}\n{ANSWER}"


@pytest.mark.parametrize(
    "part",
    [
        {
            "type": "document",
            "source": {"type": "content", "content": [{"type": "text", "text": "Fare: $9"}]},
        },
        {"type": "search_result", "source": "u", "content": [{"type": "text", "text": "Fare: $9"}]},
        {"document": {"format": "txt", "source": {"text": "Fare: $9"}}},
        {"guardContent": {"text": {"text": "Fare: $9", "qualifiers": ["grounding_source"]}}},
        {"inlineData": {"mimeType": "text/plain", "data": base64.b64encode(b"Fare: $9").decode()}},
    ],
)
def test_an_attached_text_is_context(part):
    run = run_of(generation(sent=[{"role": "user", "content": [part, {"text": QUESTION}]}]))

    assert (run.input, run.context) == (f"[file]\n{QUESTION}", ("Fare: $9",))


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        ({"input": 9, "input_cached_tokens": 90, "output": 3, "output_reasoning_tokens": 30}, (99, 33)),
        ({"input": 99, "input_cache_read": 90, "output": 3, "total": 102}, (99, 3)),
        ({"input": 9, "cache_read_input_tokens": 90, "output": 3, "total": 12}, (99, 3)),
        ({"input_tokens": 9, "cache_creation_input_tokens": 90, "output_tokens": 3}, (99, 3)),
        ({"inputTokens": 9, "cacheReadInputTokens": 90, "outputTokens": 3, "totalTokens": 102}, (99, 3)),
        ({"prompt_tokens": 99, "prompt_tokens_details": {"cached_tokens": 90}}, (99, None)),
    ],
)
def test_tokens_in_several_counts_are_counted_once(usage, counts):
    run = run_of(generation(usage_details=usage))

    assert (run.input_tokens, run.output_tokens) == counts


@pytest.mark.parametrize(("cached", "total"), [(8, 10), (90, 100)])
def test_cached_tokens_are_added_only_where_the_input_cannot_hold_them(cached, total):
    assert (
        run_of(chat("m", attributes={"gen_ai.usage.cache_read.input_tokens": cached})).input_tokens == total
    )


@pytest.mark.parametrize("written", ['{"port": "Doolin"', '{"port": "Doolin",}', "{'port': 'Doolin'}"])
@pytest.mark.parametrize("spans", [[], [tool("t", "a", error="invalid")]], ids=["not run", "run"])
def test_malformed_arguments_stay_as_the_model_wrote_them(written, spans):
    run = run_of(agent("a"), chat("m", "a", reply=asks_for("timetable", written)), *spans)

    assert ([call.arguments for call in run.tools], run.cut) == ([written], False)


def test_long_malformed_arguments_are_not_taken_for_a_limit():
    written, key = '{"port": "' + "x" * 500, "gen_ai.completion.0.tool_calls.0."

    run = run_of(chat("m", reply=None, attributes={key + "name": "t", key + "arguments": written}))

    assert (run.tools, run.cut) == ((ToolCall("t", written),), False)


def test_a_call_that_langchain_could_not_parse_is_kept():
    output = {
        "type": "ai",
        "content": "",
        "tool_calls": [],
        "invalid_tool_calls": [{"name": "t", "args": "{x"}],
    }

    assert run_of(generation(output)).tools == (ToolCall("t", "{x"),)


def test_arguments_that_a_limit_cut_are_marked():
    sent = json.dumps([said("user", QUESTION * 9)])[:120]
    cut = tool("t", "a", arguments=json.dumps({"port": "x" * 200})[:120])

    run = run_of(agent("a"), chat("m", "a", attributes={"gen_ai.input.messages": sent}), cut)

    assert run.tools[0].arguments["port"].endswith(CUT_MARK)


def test_a_turn_that_may_be_an_earlier_one_is_not_the_request():
    turns = [said("user", "Hello"), said("assistant", "Good morning"), said("user", "Where is the pier?")]
    whole = json.dumps([*turns, said("assistant", "North."), said("user", QUESTION)])
    flattened = {f"gen_ai.prompt.{index}.content": f"turn {index}" for index in range(60)}

    cut = run_of(chat("m", attributes={"gen_ai.input.messages": whole[: whole.index("pier")]}))
    dropped = run_of(chat("m", sent=None, attributes=flattened, dropped_attributes=9))

    assert [(run.input, run.cut) for run in (cut, dropped)] == [(None, True)] * 2


def mcp(name, parent, request=1, at=(30, 40)):
    own = {"mcp.method.name": "tools/call", "gen_ai.tool.name": "timetable", "jsonrpc.request.id": request}
    return span(name, parent, at, own)


@pytest.mark.parametrize(
    ("spans", "calls"),
    [
        pytest.param([tool("t", "a", called="port_timetable"), mcp("c", "t")], 1, id="prefixed"),
        pytest.param([tool("t", "a"), mcp("c", "t"), mcp("s", "c", at=(25, 28))], 1, id="clock behind"),
        pytest.param([tool("t", "a"), mcp("c", "a"), mcp("s", "gone")], 1, id="not nested"),
        pytest.param([mcp("c", "a"), mcp("d", "a", 2), mcp("s", "c"), mcp("u", "d", 2)], 2, id="parallel"),
        pytest.param([tool("t", "a"), mcp("c", "a", at=(50, 60))], 2, id="called again"),
    ],
)
def test_one_mcp_call_is_one_tool_call(spans, calls):
    assert len(run_of(agent("a"), *spans).tools) == calls


def test_geminis_own_token_counts():
    run = run_of(
        generation(usage_details={"promptTokenCount": 9, "candidatesTokenCount": 3, "thoughtsTokenCount": 20})
    )

    assert (run.input_tokens, run.output_tokens) == (9, 23)
