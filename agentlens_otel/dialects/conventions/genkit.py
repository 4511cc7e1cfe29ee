"""Genkit flows and actions."""

import re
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
_PATH_STEP = re.compile(r"/\{([^,}]+)")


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


def _is_agent(span: Span, _: Sequence[Event]) -> Any:
    return span.attributes.get("genkit:metadata:subtype") == "agent" or None


def _is_turn(span: Span, _: Sequence[Event]) -> Any:
    return span.name.startswith("runTurn-") or None


def _agent(span: Span, events: Sequence[Event]) -> Any:
    """A turn is named by its number. Its agent is the step before it in its path."""
    path = _PATH_STEP.findall(span.attributes.get("genkit:path", "")) if _is_turn(span, events) else ()
    return path[-2] if len(path) > 1 else span.attributes.get("genkit:name")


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
        "agent": (Derived("genkit:name", _agent),),
        "has_turns": (Derived("genkit:metadata:subtype", _is_agent),),
        "is_turn": (Derived("genkit:name", _is_turn),),
        "model": (Derived("genkit:name", _model),),
        "usage": (Derived("the usage in genkit:output", _usage),),
    },
    session_keys=("genkit:sessionId", "genkit:metadata:agent:sessionId"),
)
