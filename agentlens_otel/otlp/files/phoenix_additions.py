"""Undoing what Phoenix adds to a span: OpenInference attributes that it works out from the `gen_ai.*` ones.

They say less than the originals, and would be read first.
"""

import json
from collections.abc import Mapping
from typing import Any

from agentlens_otel.model import Span

KIND = "openinference.span.kind"
# An original, and how the names of its copies begin.
_COPIES = {
    "gen_ai.input.messages": "llm.input_messages.",
    "gen_ai.output.messages": "llm.output_messages.",
    "gen_ai.tool.definitions": "llm.tools.",
    "gen_ai.tool.call.arguments": "tool.parameters",
    "gen_ai.retrieval.documents": "retrieval.documents.",
    "gen_ai.response.finish_reasons": "llm.finish_reason",
}
_KINDS_IT_INFERS = ("LLM", "TOOL", "AGENT", "RETRIEVER", "EMBEDDING")
_INFERS_FROM = {"gen_ai.operation.name", "gen_ai.request.model", "gen_ai.tool.name"}


def as_sent(span: Span) -> Span:
    attributes = span.attributes
    added = [copy for original, copy in _COPIES.items() if original in attributes]
    if _is_response_stub(attributes):
        added += ["output.value", "output.mime_type"]
    # OpenInference's own spans have an `input.value`.
    is_converted = "input.value" not in attributes and not _INFERS_FROM.isdisjoint(attributes)
    if is_converted and attributes.get(KIND) in _KINDS_IT_INFERS:
        added += [KIND, "llm.model_name"]
    span.attributes = {key: value for key, value in attributes.items() if not key.startswith(tuple(added))}
    return span


def _is_response_stub(attributes: Mapping[str, Any]) -> bool:
    """Phoenix gives a model call the id and model of its response as its output."""
    stub = {name: attributes.get(f"gen_ai.response.{name}") for name in ("id", "model")}
    stub = {name: str(value) for name, value in stub.items() if value}
    return bool(stub) and attributes.get("output.value") == json.dumps(stub, ensure_ascii=False)
