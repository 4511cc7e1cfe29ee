"""LangSmith's OpenTelemetry export. Its span kind is right where its `gen_ai.operation.name` is not."""

from agentlens_otel.dialects.dialect import Dialect, Role, session_keys_under, user_keys_under
from agentlens_otel.model import Span

_METADATA = "langsmith.metadata."
_ROLES = {"chain": Role.AGENT, "llm": Role.MODEL, "tool": Role.TOOL, "retriever": Role.RETRIEVAL}


def _role(span: Span) -> Role:
    role = _ROLES.get(span.attributes["langsmith.span.kind"].lower(), Role.STEP)
    is_node = span.parent_id is not None and _METADATA + "langgraph_node" in span.attributes
    return Role.STEP if role is Role.AGENT and is_node else role


DIALECT = Dialect(
    name="LangSmith",
    keys=("langsmith.span.kind",),
    role=_role,
    sources={
        "input": ("gen_ai.prompt",),
        "output": ("gen_ai.completion",),
        "agent": ("langsmith.trace.name",),
        "usage": (_METADATA + "usage_metadata",),
    },
    session_keys=session_keys_under(_METADATA),
    user_keys=user_keys_under(_METADATA),
    capture_hint="unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS",
)
