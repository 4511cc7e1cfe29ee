"""OpenTelemetry GenAI: message attributes, span and log events, and the older indexed keys."""

import re
from collections.abc import Sequence

from agentlens_otel.dialects.conventions import gen_ai_events as events
from agentlens_otel.dialects.dialect import Derived, Dialect, Flattened, Role, session_keys_under
from agentlens_otel.model import Event, Span

_ROLES = {
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "agent", "workflow"), Role.AGENT),
    **dict.fromkeys(("invoke_graph", "invoke_swarm"), Role.AGENT),
    **dict.fromkeys(("chat", "generate_content", "text_completion", "completion", "call_llm"), Role.MODEL),
    **dict.fromkeys(
        ("chat.completions", "chat.streaming_completions", "acompletion", "responses"), Role.MODEL
    ),
    "execute_tool": Role.TOOL,
    **dict.fromkeys(("retrieval", "retrieve", "vector_db_retrieve"), Role.RETRIEVAL),
    **dict.fromkeys(("guardrail", "apply_guardrail", "run_guardrail"), Role.GUARD),
}
_MODEL_KEYS = ("gen_ai.request.model", "gen_ai.response.model", "gen_ai.prompt.0.content")
_CONTENT_KEYS = ("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.prompt", "gen_ai.completion")
_AGENT_KEYS = ("gen_ai.agent.name", "gen_ai.workflow.name", "agent_name")
_NOT_A_CHAT = re.compile(r"embed|rerank|moderation|transcri|speech|^[st]t[st]|^user_turn", re.IGNORECASE)
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_HINTS_BY_SCOPE = {
    "pydantic": "set include_content=True in Pydantic AI's InstrumentationSettings",
    "semantic_kernel": "set SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE=true "
    "and export logs as well as traces",
    "gcp.vertex": f"set {_CAPTURE}=SPAN_ONLY and OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental",
    "litellm": "set litellm.turn_off_message_logging = False",
    "autogen": "instrument the model client as well, because AutoGen's own spans hold no content",
}


def _role(span: Span) -> Role | None:
    attributes = span.attributes
    operation = attributes.get("gen_ai.operation.name")
    if operation is not None:
        # Google ADK sums up parallel calls in one more tool span.
        return Role.STEP if "(merged" in span.name else _ROLES.get(operation) or Role.STEP
    if "gen_ai.tool.name" in attributes:
        return Role.TOOL
    if any(key in attributes for key in _MODEL_KEYS):
        return Role.STEP if _NOT_A_CHAT.search(span.name) else Role.MODEL
    if any(key in attributes for key in _CONTENT_KEYS):
        return Role.AGENT
    # An agent's name alone is also stamped on the HTTP and database spans below it.
    is_agent = span.name.startswith(("invoke_agent", "agent run")) or "final_result" in attributes
    return Role.AGENT if is_agent else None


def capture_hint(span: Span) -> str:
    return next(
        (hint for scope, hint in _HINTS_BY_SCOPE.items() if scope in span.scope), DIALECT.capture_hint
    )


def _indexed(prefix: str, role: str) -> Flattened:
    return Flattened(prefix, lambda message: {"role": role} | message)


def _function_names(span: Span, _: Sequence[Event]) -> list[str] | None:
    names = span.attributes.get("sk.available_functions")
    return names.split(",") if names else None


def _tool_failure(span: Span, _: Sequence[Event]) -> bool:
    return span.attributes.get("gen_ai.tool.status") in ("error", "failed")


def _failure(span: Span) -> str | None:
    return span.attributes.get("error.type")


DIALECT = Dialect(
    name="OpenTelemetry GenAI",
    keys=("gen_ai.operation.name", "gen_ai.tool.name", "gen_ai.agent.name", *_MODEL_KEYS, *_CONTENT_KEYS),
    role=_role,
    failure=_failure,
    sources={
        "input": (
            "gen_ai.input.messages",
            events.detail("gen_ai.input.messages"),
            events.SENT,
            _indexed("gen_ai.prompt.", "user"),
            "gen_ai.prompt",
            events.detail("gen_ai.prompt"),
            "gen_ai.request.messages",
            "request_data",
        ),
        "output": (
            "final_result",
            "gen_ai.output.messages",
            events.detail("gen_ai.output.messages"),
            events.CHOICE,
            _indexed("gen_ai.completion.", "assistant"),
            "gen_ai.completion",
            events.detail("gen_ai.completion"),
            "gen_ai.response.text",
            "gen_ai.output",
            "response_data",
        ),
        "system": ("gen_ai.system_instructions", events.detail("gen_ai.system_instructions")),
        "tool_name": ("gen_ai.tool.name",),
        "call_id": ("gen_ai.tool.call.id",),
        "arguments": (
            "gen_ai.tool.call.arguments",
            "gen_ai.tool.input",
            "gen_ai.tool.args",
            "tool_arguments",
            events.ARGUMENTS,
        ),
        "result": ("gen_ai.tool.call.result", "gen_ai.tool.output", "tool_response", events.RESULT),
        "failed": (Derived("gen_ai.tool.status", _tool_failure, ["gen_ai.tool.status"]),),
        "query": ("gen_ai.retrieval.query.text",),
        "documents": ("gen_ai.retrieval.documents",),
        "context": ("gen_ai.prompt.variable.context",),
        "agent": _AGENT_KEYS,
        "model": ("gen_ai.request.model", "gen_ai.response.model"),
        "response_id": ("gen_ai.response.id",),
        "finish_reason": ("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason"),
        "paused": ("pydantic_ai.tool.deferral.name",),
        "input_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        "output_tokens": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        "cache_read_tokens": ("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
        "cache_write_tokens": (
            "gen_ai.usage.cache_creation.input_tokens",
            "gen_ai.usage.cache_creation_input_tokens",
            "gen_ai.usage.cache_write_input_tokens",
        ),
        "cost": ("gen_ai.usage.cost", "gen_ai.cost.total_cost", "operation.cost"),
        "tool_definitions": (
            "gen_ai.tool.definitions",
            events.detail("gen_ai.tool.definitions"),
            Flattened("llm.request.functions."),
            "gen_ai.request.available_tools",
            "model_request_parameters",
            "gen_ai.agent.tools",
            Derived("sk.available_functions", _function_names),
        ),
        "acting_agent": ("gen_ai.agent.name",),
    },
    # Some frameworks make up a conversation id, so the application's own session id comes first.
    session_keys=("session.id", "gen_ai.conversation.id", "gen_ai.thread.id", *session_keys_under("")),
    user_keys=("user.id", "enduser.id", "enduser.pseudo.id", "gen_ai.user.id", "user_id"),
    capture_hint=f"set {_CAPTURE}=SPAN_ONLY and OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental "
    f"(older instrumentations: {_CAPTURE}=true, and export logs as well as traces)",
)
