"""LiveKit Agents: one session span, and a run for each turn. Its model spans follow OpenTelemetry GenAI."""

from agentlens_otel.dialects.dialect import Dialect, Role
from agentlens_otel.model import Span


def _named(name: str) -> tuple[str, str]:
    """Newer versions mark the attributes that may hold personal data."""
    return f"lk.{name}", f"lk.pii.{name}"


def _role(span: Span) -> Role | None:
    if "lk.function_tool.name" in span.attributes:
        return Role.TOOL
    return Role.AGENT if span.name in ("agent_turn", "assistant_turn") else None


DIALECT = Dialect(
    name="LiveKit Agents",
    keys=("lk.speech_id", "lk.function_tool.name", *_named("user_input")),
    role=_role,
    sources={
        "input": _named("user_input"),
        "output": _named("response.text"),
        "tool_name": ("lk.function_tool.name",),
        "call_id": ("lk.function_tool.id",),
        "arguments": _named("function_tool.arguments"),
        "result": _named("function_tool.output"),
        "failed": ("lk.function_tool.is_error",),
    },
)
