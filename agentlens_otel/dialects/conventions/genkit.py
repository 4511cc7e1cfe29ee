"""Genkit flows and actions."""

from collections.abc import Sequence
from typing import Any

from agentlens_otel.dialects.decoding import decode, dig
from agentlens_otel.dialects.dialect import Derived, Dialect, Role
from agentlens_otel.model import Event, Span

_ROLES = {"flow": Role.AGENT, "model": Role.MODEL, "tool": Role.TOOL, "retriever": Role.RETRIEVAL}


def _role(span: Span) -> Role:
    return _ROLES.get(
        span.attributes.get("genkit:metadata:subtype") or span.attributes["genkit:type"], Role.STEP
    )


def _usage(span: Span, _: Sequence[Event]) -> Any:
    return dig(decode(span.attributes.get("genkit:output")), "usage")


def _model(span: Span, _: Sequence[Event]) -> Any:
    return span.attributes.get("genkit:name") if _role(span) is Role.MODEL else None


DIALECT = Dialect(
    name="Genkit",
    keys=("genkit:type",),
    role=_role,
    sources={
        "input": ("genkit:input",),
        "output": ("genkit:output",),
        "tool_name": ("genkit:name",),
        "agent": ("genkit:name",),
        "model": (Derived("genkit:name", _model),),
        "usage": (Derived("the usage in genkit:output", _usage),),
    },
    session_keys=("genkit:sessionId",),
)
