"""OpenInference, from Arize Phoenix."""

import re
from typing import Any

from agentlens_otel.dialects.dialect import Dialect, Flattened, Role, says_agent
from agentlens_otel.model import Span

_ROLES = {
    "AGENT": Role.AGENT,
    "CHAIN": Role.AGENT,
    "LLM": Role.MODEL,
    "TOOL": Role.TOOL,
    "RETRIEVER": Role.RETRIEVAL,
    "GUARDRAIL": Role.GUARD,
    "EVALUATOR": Role.GUARD,
}
_PRIVATE_METHOD = re.compile(r"\._[a-z]")
# These are chains too, and building an index calls them outside any request.
_TEXT_HELPER = re.compile(r"(Splitter|Parser)(\.\w+)?$")
_WORKFLOW_STEP_ARGUMENTS = ('{"ctx":', '{"ev":')
_NUMBERED_STEP = re.compile(r"Step \d+$")


def _role(span: Span) -> Role | None:
    attributes = span.attributes
    kind = attributes.get("openinference.span.kind")
    if kind is None:
        return Role.MODEL if "llm.model_name" in attributes else None
    role = _ROLES.get(kind.upper(), Role.STEP)
    if kind.upper() == "CHAIN" and _TEXT_HELPER.search(span.name):
        return Role.STEP
    if role is Role.AGENT and span.parent_id is not None:
        return Role.STEP if _is_inner_step(span) else role
    # A model class's private helpers have its kind but call no model.
    if role is Role.MODEL and _PRIVATE_METHOD.search(span.name):
        replied = "llm.token_count.prompt" in attributes or "llm.output_messages.0.message.role" in attributes
        return role if replied or span.error else Role.STEP
    return role


def _is_inner_step(span: Span) -> bool:
    """The steps of a graph or workflow end long before it does, and must not pass for runs meanwhile."""
    return (
        '"langgraph_node"' in str(span.attributes.get("metadata"))
        or _NUMBERED_STEP.match(span.name) is not None
        or str(span.attributes.get("input.value")).startswith(_WORKFLOW_STEP_ARGUMENTS)
    )


def _messages(prefix: str, role: str) -> Flattened:
    return Flattened(prefix, lambda item: {"role": role} | item["message"])


def _tool(item: dict[str, Any]) -> Any:
    return item["tool"].get("json_schema") or item["tool"]


DIALECT = Dialect(
    name="OpenInference",
    keys=("openinference.span.kind", "llm.model_name", "input.value", "output.value"),
    role=_role,
    sources={
        "input": (_messages("llm.input_messages.", "user"), "input.value", "llm.prompts"),
        "output": (_messages("llm.output_messages.", "assistant"), "output.value"),
        "tool_name": ("tool.name",),
        "call_id": ("tool.id", "tool_call.id"),
        "documents": (Flattened("retrieval.documents."),),
        "agent": ("agent.name", "graph.node.id"),
        "model": ("llm.request.model_name", "llm.invocation_parameters", "llm.model_name"),
        "finish_reason": ("llm.finish_reason",),
        "input_tokens": ("llm.token_count.prompt",),
        "output_tokens": ("llm.token_count.completion",),
        "cache_read_tokens": ("llm.token_count.prompt_details.cache_read",),
        "cache_write_tokens": ("llm.token_count.prompt_details.cache_write",),
        "cost": ("llm.cost.total",),
        "is_agent": (says_agent("openinference.span.kind"),),
        "tool_definitions": (
            Flattened("llm.tools.", _tool),
            "llm.invocation_parameters",
            "smolagents.tools_names",
        ),
    },
    capture_hint="unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and the other "
    "OPENINFERENCE_HIDE_* variables, and their TraceConfig options",
)
