"""Genkit flows and actions."""

from collections.abc import Sequence
from typing import Any

from agentlens_otel.dialects.decoding import decode, dig
from agentlens_otel.dialects.dialect import Derived, Dialect, Role
from agentlens_otel.model import Event, Span

_ROLES = {
    **dict.fromkeys(("flow", "agent"), Role.AGENT),
    "model": Role.MODEL,
    "tool": Role.TOOL,
    "retriever": Role.RETRIEVAL,
    "evaluator": Role.GUARD,
}


def _role(span: Span) -> Role:
    kind = span.attributes.get("genkit:metadata:subtype") or span.attributes["genkit:type"]
    # A type may carry a version, as in `tool.v2`.
    return _ROLES.get(kind.partition(".")[0], Role.STEP)


def _failure(span: Span) -> str | None:
    return "error" if span.attributes.get("genkit:state") == "error" else None


def _usage(span: Span, _: Sequence[Event]) -> Any:
    return dig(decode(span.attributes.get("genkit:output")), "usage")


def _model(span: Span, _: Sequence[Event]) -> Any:
    return span.attributes.get("genkit:name") if _role(span) is Role.MODEL else None


DIALECT = Dialect(
    name="Genkit",
    keys=("genkit:type",),
    role=_role,
    failure=_failure,
    sources={
        "input": ("genkit:input",),
        "output": ("genkit:output",),
        "tool_name": ("genkit:name",),
        "paused": ("genkit:metadata:interrupt",),
        "agent": ("genkit:name",),
        "model": (Derived("genkit:name", _model),),
        "usage": (Derived("the usage in genkit:output", _usage),),
    },
    session_keys=("genkit:sessionId", "genkit:metadata:agent:sessionId"),
)
