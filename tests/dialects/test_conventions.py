"""The same exchange as each convention records it."""

import json

import pytest

from agentlens_otel.config import FieldSettings
from agentlens_otel.dialects import Reader, Role
from agentlens_otel.model import Event, ToolCall
from tests.dialects.builders import ANSWER, ARGUMENTS, QUESTION, RESULT, agent, run_of, said, span

USER = {"role": "user", "content": QUESTION}
REPLY = {"role": "assistant", "content": ANSWER}
USAGE = {"input_tokens": 10, "output_tokens": 2}
CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "openai/m1-2026-01-31",
    "gen_ai.usage.input_tokens": 10,
    "gen_ai.usage.output_tokens": 2,
}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "timetable"}
GEN_AI_TOOL = TOOL | {"gen_ai.tool.call.arguments": ARGUMENTS, "gen_ai.tool.call.result": RESULT}
MESSAGES = {
    "gen_ai.input.messages": [said("user", QUESTION)],
    "gen_ai.output.messages": [said("assistant", ANSWER)],
}

# The attributes of the top span, the tool span and the model span.
CONVENTIONS = {
    "gen_ai attributes": (
        {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": "s1"},
        GEN_AI_TOOL,
        CHAT | MESSAGES,
    ),
    "gen_ai indexed keys under OpenLLMetry": (
        {"traceloop.span.kind": "workflow", "traceloop.association.properties.session_id": "s1"},
        {
            "traceloop.span.kind": "tool",
            "traceloop.entity.input": {"args": [], "kwargs": ARGUMENTS},
            "traceloop.entity.output": json.dumps(json.dumps(RESULT)),
        },
        {
            "llm.request.type": "chat",
            "gen_ai.request.model": "m1",
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": QUESTION,
            "gen_ai.completion.0.content": ANSWER,
            "gen_ai.usage.prompt_tokens": 10,
            "gen_ai.usage.completion_tokens": 2,
        },
    ),
    "OpenInference": (
        {"openinference.span.kind": "CHAIN", "session.id": "s1"},
        {"openinference.span.kind": "TOOL", "input.value": repr(ARGUMENTS), "output.value": RESULT},
        {
            "openinference.span.kind": "LLM",
            "llm.invocation_parameters": {"model": "m1"},
            "llm.model_name": "another",
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.contents.0.message_content.text": QUESTION,
            "llm.output_messages.0.message.content": ANSWER,
            "llm.token_count.prompt": 10,
            "llm.token_count.completion": 2,
        },
    ),
    "Vercel AI SDK": (
        {
            "ai.operationId": "ai.streamText",
            "ai.prompt": {"prompt": QUESTION},
            "ai.response.text": ANSWER,
            "ai.telemetry.metadata.threadId": "s1",
        },
        {"ai.operationId": "ai.toolCall", "ai.toolCall.args": ARGUMENTS, "ai.toolCall.result": RESULT},
        {
            "ai.operationId": "ai.streamText.doStream",
            "ai.model.id": "m1",
            "ai.usage.promptTokens": 10,
            "ai.usage.completionTokens": 2,
        },
    ),
    "Google ADK": (
        {"gen_ai.operation.name": "invoke_agent"},
        TOOL | {"gcp.vertex.agent.tool_call_args": ARGUMENTS, "gcp.vertex.agent.tool_response": RESULT},
        {key: value for key, value in CHAT.items() if "operation" not in key}
        | {
            "gcp.vertex.agent.session_id": "s1",
            "gcp.vertex.agent.llm_request": {"contents": [{"role": "user", "parts": [{"text": QUESTION}]}]},
            "gcp.vertex.agent.llm_response": {
                "content": {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": ANSWER}]}
            },
        },
    ),
    "Langfuse": (
        {"langfuse.observation.input": {"args": ["u-7", QUESTION], "kwargs": {}}, "session.id": "s1"},
        {
            "langfuse.observation.type": "tool",
            "langfuse.observation.input": {"args": [], "kwargs": ARGUMENTS},
            "langfuse.observation.output": RESULT,
        },
        {
            "langfuse.observation.type": "generation",
            "langfuse.observation.input": [{"role": "user", "content": f"Be brief. {QUESTION}"}],
            "langfuse.observation.output": REPLY,
            "langfuse.observation.model.name": "m1",
            "langfuse.observation.usage_details": {"input": 10, "output": 2},
        },
    ),
    "LangSmith": (
        {
            "langsmith.span.kind": "chain",
            "langsmith.metadata.thread_id": "s1",
            "gen_ai.prompt": {"messages": [["human", QUESTION]]},
            "gen_ai.completion": {"messages": [{"type": "ai", "data": {"content": ANSWER}}]},
        },
        {
            "langsmith.span.kind": "tool",
            "gen_ai.prompt": ARGUMENTS,
            "gen_ai.completion": {"output": {"type": "tool", "content": json.dumps(RESULT)}},
        },
        CHAT | {"langsmith.span.kind": "llm"},
    ),
    "MLflow": (
        {"mlflow.spanType": '"AGENT"', "mlflow.spanInputs": json.dumps(QUESTION), "session.id": '"s1"'},
        {"mlflow.spanType": '"TOOL"', "mlflow.spanInputs": ARGUMENTS, "mlflow.spanOutputs": RESULT},
        {
            "mlflow.spanType": '"CHAT_MODEL"',
            "mlflow.spanInputs": {"messages": [USER]},
            "mlflow.spanOutputs": {"choices": [{"message": REPLY}]},
            "mlflow.llm.model": '"m1"',
            "mlflow.chat.tokenUsage": USAGE,
        },
    ),
    "Haystack": (
        {"haystack.pipeline.input_data": {"prompt": {"question": QUESTION}}, "session.id": "s1"},
        {
            "haystack.tool.name": "timetable",
            "haystack.agent.step.tool.input": ARGUMENTS,
            "haystack.agent.step.tool.output": RESULT,
        },
        {
            "haystack.component.type": "OpenAIGenerator",
            "haystack.component.output": {"replies": [ANSWER], "meta": [{"model": "m1", "usage": USAGE}]},
        },
    ),
    "Genkit": (
        {"genkit:type": "flow", "genkit:input": json.dumps(QUESTION), "genkit:sessionId": "s1"},
        {
            "genkit:type": "action",
            "genkit:metadata:subtype": "tool",
            "genkit:input": ARGUMENTS,
            "genkit:output": RESULT,
        },
        {
            "genkit:type": "action",
            "genkit:metadata:subtype": "model",
            "genkit:name": "googleai/m1",
            "genkit:output": {
                "message": {"role": "model", "content": [{"text": ANSWER}]},
                "usage": {"inputTokens": 10, "outputTokens": 2},
            },
        },
    ),
    "LiveKit": (
        {"lk.user_input": QUESTION, "lk.response.text": ANSWER, "session.id": "s1"},
        {
            "lk.function_tool.name": "timetable",
            "lk.function_tool.arguments": ARGUMENTS,
            "lk.function_tool.output": RESULT,
            "lk.function_tool.is_error": False,
        },
        CHAT,
    ),
    "Spring AI": (
        {"spring.ai.kind": "chat_client", "spring.ai.chat.client.conversation.id": "s1"},
        {
            "spring.ai.kind": "tool_call",
            "gen_ai.operation.name": "framework",
            "spring.ai.tool.call.arguments": ARGUMENTS,
            "spring.ai.tool.call.result": RESULT,
        },
        CHAT | MESSAGES,
    ),
}


def spans_of(convention):
    top, tool, model = CONVENTIONS[convention]
    return [
        span("agent_turn", None, (0, 100), top),
        span("timetable", "agent_turn", (10, 20), tool),
        span("model", "agent_turn", (30, 40), model),
    ]


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_every_convention_gives_the_same_run(convention):
    run = run_of(*spans_of(convention))

    assert (run.input, run.output, run.session_id) == (QUESTION, ANSWER, "s1")
    assert run.tools == (ToolCall("timetable", ARGUMENTS, RESULT, False),)
    assert (run.model, run.steps, run.input_tokens, run.output_tokens) == ("m1", 1, 10, 2)


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_each_span_has_its_role_and_a_marker(convention):
    reader, spans = Reader(), spans_of(convention)

    assert [reader.role(each) for each in spans] == [Role.AGENT, Role.TOOL, Role.MODEL]
    for each in spans:
        assert any(key.encode().startswith(reader.markers) for key in each.attributes)


def event(name, time_ns, attributes=None, body=None):
    return Event(name, time_ns, attributes or {}, body, "t", "model")


@pytest.mark.parametrize("carrier", ["span events", "logs"])
@pytest.mark.parametrize(
    "events",
    [
        pytest.param(
            [event("gen_ai.user.message", 1, body=USER), event("gen_ai.choice", 2, body={"message": REPLY})],
            id="bodies",
        ),
        pytest.param(
            [
                event("", 0, body="an ordinary log line"),
                event("gen_ai.user.message", 1, {"gen_ai.event.content": json.dumps(USER)}),
                event("gen_ai.choice", 2, body=json.dumps({"message": REPLY})),
                event("gen_ai.choice", 3, body={"index": 1, "message": {"content": "another choice"}}),
            ],
            id="JSON text",
        ),
        pytest.param(
            [
                event("gen_ai.user.message", 1, {"content": json.dumps([{"text": QUESTION}])}),
                event("gen_ai.choice", 2, {"message": ANSWER}),
            ],
            id="content blocks",
        ),
        pytest.param([event("gen_ai.client.inference.operation.details", 1, MESSAGES)], id="details"),
    ],
)
def test_content_in_events(events, carrier):
    in_logs = carrier == "logs"
    model = span("model", attributes=CHAT, events=() if in_logs else events)

    run = run_of(model, logs=events[::-1] * 2 if in_logs else ())

    assert (run.input, run.output, run.history) == (QUESTION, ANSWER, ())


def test_fields_name_the_attributes_of_home_made_spans():
    reader = Reader(FieldSettings(input="app.q", output="app.a", context="app.notes", user_id="app.who"))
    spans = [
        span("ask", attributes={"app.q": QUESTION, "app.a": {"ok": True}, "app.who": 7}),
        span("search", "ask", (1, 2), {"app.notes": ["first", "second"]}),
        span("model", "ask", (3, 4), CHAT | MESSAGES),
    ]

    run = run_of(*spans, reader=reader)

    assert (run.input, run.output, run.user_id) == (QUESTION, '{"ok": true}', "7")
    assert run.context == ("first", "second")
    assert b"app." in reader.markers


def test_a_package_adds_a_dialect_and_a_broken_one_costs_nothing(tmp_path, monkeypatch, caplog):
    (tmp_path / "acme_dialect.py").write_text(
        "from agentlens_otel.dialects import Dialect, Role\n"
        "ACME = Dialect('Acme', ['acme.ask'], lambda span: Role.AGENT, {'input': ['acme.ask']})\n"
    )
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text(
        "[agentlens_otel.dialects]\nacme = acme_dialect:ACME\nbroken = acme_dialect:MISSING\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    assert run_of(span("ask", attributes={"acme.ask": QUESTION})).input == QUESTION
    assert "'broken' is left out" in caplog.text


@pytest.mark.parametrize(
    ("attributes", "scope", "setting"),
    [
        pytest.param(CHAT, "", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", id="gen_ai"),
        pytest.param(CHAT, "pydantic-ai", "include_content", id="told by its scope"),
        pytest.param(CHAT | {"llm.request.type": "chat"}, "", "TRACELOOP_TRACE_CONTENT", id="OpenLLMetry"),
        pytest.param(
            {"openinference.span.kind": "LLM", "input.value": "__REDACTED__"},
            "",
            "OPENINFERENCE_HIDE_INPUTS",
            id="OpenInference",
        ),
    ],
)
def test_a_run_without_content_names_its_setting(attributes, scope, setting):
    run = run_of(agent("top"), span("model", "top", attributes=attributes, scope=scope))

    assert run.unjudgeable == "no_content"
    assert setting in Reader().capture_hint(run)
