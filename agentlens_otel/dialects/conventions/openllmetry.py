"""OpenLLMetry, from Traceloop. Its model spans follow OpenTelemetry GenAI, old or new."""

from agentlens_otel.dialects.dialect import Dialect, Role, session_keys_under, user_keys_under
from agentlens_otel.model import Span

_ROLES = {"workflow": Role.AGENT, "agent": Role.AGENT, "tool": Role.TOOL}
_PROPERTIES = "traceloop.association.properties."


def _role(span: Span) -> Role | None:
    attributes = span.attributes
    if kind := attributes.get("traceloop.span.kind"):
        return _ROLES.get(kind) or (None if "gen_ai.operation.name" in attributes else Role.STEP)
    if request := attributes.get("llm.request.type"):
        return Role.MODEL if "chat" in request or "completion" in request else None
    return None


DIALECT = Dialect(
    name="OpenLLMetry",
    keys=("traceloop.span.kind", "traceloop.workflow.name", "llm.request.type"),
    role=_role,
    sources={
        "input": ("traceloop.entity.input",),
        "output": ("traceloop.entity.output",),
        "tool_name": ("gen_ai.tool.name", "traceloop.entity.name"),
        "agent": ("gen_ai.agent.name", "traceloop.entity.name"),
    },
    session_keys=session_keys_under(_PROPERTIES),
    user_keys=user_keys_under(_PROPERTIES),
    capture_hint="set TRACELOOP_TRACE_CONTENT=true",
)
