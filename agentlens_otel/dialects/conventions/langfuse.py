"""The Langfuse SDKs."""

from agentlens_otel.dialects.dialect import Dialect, Role, says_agent
from agentlens_otel.model import Span

_PREFIX = "langfuse.observation."
_INPUT = (_PREFIX + "input", "langfuse.trace.input")
_OUTPUT = (_PREFIX + "output", "langfuse.trace.output")
_ROLES = {
    "agent": Role.AGENT,
    "chain": Role.AGENT,
    "generation": Role.MODEL,
    "tool": Role.TOOL,
    "retriever": Role.RETRIEVAL,
    "guardrail": Role.GUARD,
    "evaluator": Role.GUARD,
}


def _role(span: Span) -> Role | None:
    attributes = span.attributes
    kind = attributes.get(_PREFIX + "type", "span").lower()
    if kind != "span":
        return _ROLES.get(kind, Role.STEP)
    if "gen_ai.operation.name" in attributes or "openinference.span.kind" in attributes:
        return None
    # A plain @observe() function stands for a request only if it recorded one.
    return Role.AGENT if any(key in attributes for key in (*_INPUT, *_OUTPUT)) else Role.STEP


def _failure(span: Span) -> str | None:
    if str(span.attributes.get(_PREFIX + "level")).upper() != "ERROR":
        return None
    return span.attributes.get(_PREFIX + "status_message") or "error"


DIALECT = Dialect(
    name="Langfuse",
    keys=(_PREFIX + "type", *_INPUT, *_OUTPUT),
    role=_role,
    failure=_failure,
    sources={
        "input": _INPUT,
        "output": _OUTPUT,
        "model": (_PREFIX + "model.name",),
        "usage": (_PREFIX + "usage_details",),
        "cost": (_PREFIX + "cost_details",),
        "is_agent": (says_agent(_PREFIX + "type"),),
    },
    session_keys=("langfuse.session.id",),
    user_keys=("langfuse.user.id",),
    capture_hint="set LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED=true, and leave capture_input and "
    "capture_output on in @observe",
)
