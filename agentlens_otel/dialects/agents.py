"""What an agent is called."""

import re

from agentlens_otel.dialects.dialect import Role
from agentlens_otel.dialects.view import SpanView

# A name with an id in it differs for each run, and a bare operation names nobody.
_AGENT_SPAN = re.compile(
    r"(?:invoke_(?:agent|workflow) )?+(?!invoke_\w+$|ai\.|agent run$|.*(?:[0-9a-f]{8}|\d{4}))"
    r"(\w[\w .-]{0,63})"
)


def agent_name(view: SpanView) -> str | None:
    name = view.get("agent") if view.role is Role.AGENT else None
    return None if name is None else str(name)


def name_of_span(top: SpanView) -> str | None:
    """LangGraph and the tracing decorators record an agent's name only as the name of its span."""
    named = _AGENT_SPAN.fullmatch(top.span.name) if top.role is Role.AGENT else None
    return named[1] if named else None
