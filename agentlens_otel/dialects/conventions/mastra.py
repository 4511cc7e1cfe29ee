"""Mastra. Its model and tool spans follow OpenTelemetry GenAI; agents record their own input and output."""

from agentlens_otel.dialects.dialect import Dialect, Role
from agentlens_otel.model import Span

_RUNS = ("agent_run", "workflow_run")


def _role(span: Span) -> Role | None:
    return Role.AGENT if span.attributes["mastra.span.type"] in _RUNS else None


DIALECT = Dialect(
    name="Mastra",
    keys=("mastra.span.type",),
    role=_role,
    sources={
        "input": [f"mastra.{kind}.input" for kind in _RUNS],
        "output": [f"mastra.{kind}.output" for kind in _RUNS],
    },
    session_keys=("mastra.metadata.threadId",),
)
