"""The tools that a run's models were offered."""

from collections.abc import Iterable, Iterator
from typing import Any

from agentlens_otel.dialects.decoding import CUT_MARK, decode, dig, first_of
from agentlens_otel.dialects.dialect import Field
from agentlens_otel.dialects.exchange import Exchange
from agentlens_otel.dialects.tool_calls import storable_structure
from agentlens_otel.dialects.view import SpanView
from agentlens_otel.model import ToolDefinition

# Where a request, or an entry for several tools, lists them.
_LIST_KEYS = ("tools", "function_tools", "functions", "function_declarations", "functionDeclarations")
_SETTINGS_KEYS = ("config", "toolConfig", "kwargs")
_WRAPPER_KEYS = ("function", "toolSpec", "custom", "data")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")
_MAX_DEPTH = 6


def tool_definitions(exchange: Exchange) -> tuple[ToolDefinition, ...]:
    """Those of all the run's agents, each once. A tool's own span is no source: it hides the unused ones."""
    models = [view for call in exchange.calls for view in call]
    tools = _offered([*models, *exchange.agents], "tool_definitions", exchange)
    if not tools and exchange.calls:
        tools = _offered([*exchange.calls[0], *exchange.answering_call], "input", exchange)
    return tuple(tools.values())


def _offered(views: Iterable[SpanView], field: Field, exchange: Exchange) -> dict[str, ToolDefinition]:
    tools: dict[str, ToolDefinition] = {}
    previous = None
    for view in views:
        for value, label in view.values(field):
            if value == previous:
                break
            decoded = decode(value)
            is_list = field == "tool_definitions" and isinstance(decoded, (list, tuple))
            if listed := list(_definitions(decoded if is_list else _listed_in(decoded))):
                tools |= {tool.name: tool for tool in listed if tool.name not in tools}
                exchange.origins.setdefault("available_tools", view.origin(label))
                previous = value
                break
    return tools


def _listed_in(request: Any) -> Any:
    holders = (request, *(dig(request, key) for key in _SETTINGS_KEYS))
    return next((each for holder in holders for key in _LIST_KEYS if (each := dig(holder, key))), None)


def _definitions(listed: Any, depth: int = 0) -> Iterator[ToolDefinition]:
    for entry in map(decode, listed) if isinstance(listed, (list, tuple)) and depth < _MAX_DEPTH else ():
        if inner := _listed_in(entry):
            yield from _definitions(inner, depth + 1)
        elif tool := _definition({"name": entry} if isinstance(entry, str) else entry):
            yield tool


def _definition(entry: Any) -> ToolDefinition | None:
    if not isinstance(entry, dict):
        return None
    tool = next((entry[key] for key in _WRAPPER_KEYS if isinstance(entry.get(key), dict)), entry)
    # A tool that the provider runs, such as its web search, has only a type.
    name = tool.get("name") or tool.get("type")
    if not isinstance(name, str) or name == "function" or name.endswith(CUT_MARK):
        return None
    description, schema = tool.get("description"), decode(first_of(tool, *_SCHEMA_KEYS))
    return ToolDefinition(
        name,
        description.strip() or None if isinstance(description, str) else None,
        storable_structure(dig(schema, "json") or schema),
    )
