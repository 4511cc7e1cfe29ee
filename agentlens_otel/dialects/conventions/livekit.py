"""LiveKit Agents: one session span, and a run for each turn. Its model spans follow OpenTelemetry GenAI."""

from agentlens_otel.dialects.dialect import Dialect, Role
from agentlens_otel.model import Span

# The session calls itself a workflow, and the others name a model without being a call of the agent's.
_STEPS = ("agent_session", "llm_request_run", "eou_detection")


def _named(name: str) -> tuple[str, str]:
    """Newer versions mark the attributes that may hold personal data."""
    return f"lk.{name}", f"lk.pii.{name}"


def _role(span: Span) -> Role | None:
    if "lk.function_tool.name" in span.attributes:
        return Role.TOOL
    if span.name in _STEPS:
        return Role.STEP
    return Role.AGENT if span.name in ("agent_turn", "assistant_turn") else None


DIALECT = Dialect(
    name="LiveKit Agents",
    keys=(
        *("lk.speech_id", "lk.function_tool.name", "lk.agent_label", "lk.retry_count", "lk.eou.probability"),
        *_named("user_input"),
    ),
    role=_role,
    sources={
        "input": _named("user_input"),
        "output": _named("response.text"),
        "tool_name": ("lk.function_tool.name",),
        "call_id": ("lk.function_tool.id",),
        "arguments": _named("function_tool.arguments"),
        "result": _named("function_tool.output"),
        "paused": ("lk.interrupted",),
        "failed": ("lk.function_tool.is_error",),
    },
)
