"""The Vercel AI SDK up to version 6. Version 7 follows OpenTelemetry GenAI."""

from collections.abc import Sequence
from typing import Any

from agentlens_otel.dialects.decoding import first_of
from agentlens_otel.dialects.dialect import Derived, Dialect, Role, session_keys_under, user_keys_under
from agentlens_otel.model import Event, Span

_METADATA = ("ai.telemetry.metadata.", "ai.settings.context.")


def _role(span: Span) -> Role:
    operation = span.attributes["ai.operationId"]
    if operation == "ai.toolCall":
        return Role.TOOL
    if operation.endswith((".doGenerate", ".doStream")):
        return Role.MODEL
    return Role.AGENT if operation.endswith(("Text", "Object")) else Role.STEP


def _reply(span: Span, _: Sequence[Event]) -> Any:
    text = first_of(span.attributes, "ai.response.object", "ai.response.text", "ai.result.text")
    calls = first_of(span.attributes, "ai.response.toolCalls", "ai.result.toolCalls")
    return {"role": "assistant", "content": text, "tool_calls": calls} if text or calls else text


DIALECT = Dialect(
    name="Vercel AI SDK",
    keys=("ai.operationId",),
    role=_role,
    sources={
        "input": ("ai.prompt.messages", "ai.prompt"),
        "output": (Derived("ai.response.*", _reply),),
        "tool_name": ("ai.toolCall.name",),
        "call_id": ("ai.toolCall.id",),
        "arguments": ("ai.toolCall.args", "ai.toolCall.input"),
        "result": ("ai.toolCall.result", "ai.toolCall.output"),
        "agent": ("ai.telemetry.functionId",),
        "model": ("ai.model.id",),
        "response_id": ("ai.response.id",),
        "finish_reason": ("ai.response.finishReason",),
        "input_tokens": ("ai.usage.inputTokens", "ai.usage.promptTokens"),
        "cache_read_tokens": ("ai.usage.cachedInputTokens",),
        "output_tokens": ("ai.usage.outputTokens", "ai.usage.completionTokens"),
        "tool_definitions": ("ai.prompt.tools",),
    },
    session_keys=session_keys_under(*_METADATA),
    user_keys=user_keys_under(*_METADATA),
    capture_hint="set recordInputs: true and recordOutputs: true in the call's telemetry settings",
)
