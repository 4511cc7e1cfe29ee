"""Haystack pipelines and agents."""

from collections.abc import Sequence
from typing import Any

from agentlens_otel.dialects.decoding import decode, dig, first_of, is_cut_json
from agentlens_otel.dialects.dialect import Derived, Dialect, Role
from agentlens_otel.model import Event, Span

_STEP = "haystack.agent.step"
_AGENT_KEYS = ("haystack.agent.max_steps", "haystack.pipeline.max_runs_per_component")
_OUTPUT = (
    _STEP + ".llm.output",
    _STEP + ".tool.output",
    "haystack.component.output",
    "haystack.agent.output",
)
_INPUT = (_STEP + ".llm.input", _STEP + ".tool.input", "haystack.component.input", "haystack.agent.input")
_PIPELINE_INPUT = "haystack.pipeline.input_data"


def _role(span: Span) -> Role:
    attributes = span.attributes
    if "haystack.tool.name" in attributes:
        return Role.TOOL
    component = attributes.get("haystack.component.type", "")
    if component.endswith("Generator") or span.name == _STEP + ".llm":
        return Role.MODEL
    if component.endswith(("Retriever", "WebSearch")):
        return Role.RETRIEVAL
    is_agent = any(key in attributes for key in (*_AGENT_KEYS, _PIPELINE_INPUT, "haystack.agent.input"))
    return Role.AGENT if is_agent else Role.STEP


def _by_socket(key: str) -> Derived:
    """A pipeline's data is keyed by component, and only then by what it is."""

    def read(span: Span, _: Sequence[Event]) -> Any:
        if is_cut_json(recorded := span.attributes.get(key)):
            return recorded
        components = decode(recorded) or {}
        merged: dict[str, Any] = {}
        for name, sockets in components.items():
            merged |= sockets if isinstance(sockets, dict) else {name: sockets}
        return merged | {"answer": dig(merged, "answers", 0, "data")} if "answers" in merged else merged

    return Derived(key, read)


def _reply_meta(name: str) -> Derived:
    def read(span: Span, _: Sequence[Event]) -> Any:
        output = decode(first_of(span.attributes, *_OUTPUT))
        return dig(output, "replies", 0, "meta", name) or dig(output, "meta", 0, name)

    return Derived(f"the reply's meta.{name}", read)


def _text_replies(span: Span, _: Sequence[Event]) -> Any:
    reply = dig(decode(span.attributes.get("haystack.component.output")), "replies", 0)
    return {"role": "assistant", "content": reply} if isinstance(reply, str) else None


DIALECT = Dialect(
    name="Haystack",
    keys=("haystack.component.type", "haystack.tool.name", _STEP, _PIPELINE_INPUT, *_AGENT_KEYS, *_INPUT),
    role=_role,
    sources={
        "input": (*_INPUT, _by_socket(_PIPELINE_INPUT)),
        "output": (Derived("replies", _text_replies), *_OUTPUT, _by_socket("haystack.pipeline.output_data")),
        "tool_name": ("haystack.tool.name",),
        "failed": ("haystack.tool.error",),
        "model": (_reply_meta("model"),),
        "usage": (_reply_meta("usage"),),
        "tool_definitions": ("haystack.agent.tools",),
    },
    capture_hint="set HAYSTACK_CONTENT_TRACING_ENABLED=true",
)
