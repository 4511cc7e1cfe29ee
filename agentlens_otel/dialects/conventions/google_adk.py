"""Google's Agent Development Kit, version 1. The rest of its spans follow OpenTelemetry GenAI."""

from agentlens_otel.dialects.dialect import Dialect, Role
from agentlens_otel.model import Span

_PREFIX = "gcp.vertex.agent."


def _role(span: Span) -> Role | None:
    if "gen_ai.operation.name" in span.attributes:
        return None
    if _PREFIX + "tool_call_args" in span.attributes:
        return Role.STEP if "(merged" in span.name else Role.TOOL
    return Role.MODEL


DIALECT = Dialect(
    name="Google ADK",
    keys=(_PREFIX + "llm_request", _PREFIX + "tool_call_args"),
    role=_role,
    sources={
        "input": (_PREFIX + "llm_request",),
        "output": (_PREFIX + "llm_response",),
        "arguments": (_PREFIX + "tool_call_args",),
        "result": (_PREFIX + "tool_response",),
    },
    session_keys=(_PREFIX + "session_id",),
    capture_hint="set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true",
)
