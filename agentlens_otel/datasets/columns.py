"""The columns of a dataset, and the forms that people and providers write them in."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, NonNegativeFloat, NonNegativeInt, PositiveInt

from agentlens_otel.config import Names
from agentlens_otel.config.settings import Section
from agentlens_otel.model.run import StepKind


def _as_list(given: Any) -> Any:
    return list(given) if isinstance(given, list | tuple) else [given]


def _names(given: Any) -> Any:
    if isinstance(given, str):
        return [name.strip() for name in re.split(r"[,;|\n]", given) if name.strip()]
    return _as_list(given)


def _tool_keys(given: Any) -> Any:
    """A bare name, or a mapping less the keys that providers add to a call."""
    if not isinstance(given, Mapping):
        return {"name": given} if isinstance(given, str) else given
    call = {key: value for key, value in given.items() if key not in ("id", "call_id", "type", "function")}
    return {**call, **given["function"]} if isinstance(given.get("function"), Mapping) else call


def _only(*names: str) -> BeforeValidator:
    """Leaves out the other keys of a mapping, of which providers add many."""
    return BeforeValidator(
        lambda given: (
            {name: given[name] for name in names if name in given} if isinstance(given, Mapping) else given
        )
    )


def _unwrapped(given: Any) -> Any:
    """A bare name, or a call or a definition as OpenAI, Anthropic or LangChain write it."""
    if not isinstance(given, Mapping):
        return {"name": given} if isinstance(given, str) else given
    inner = {**given, **given["function"]} if isinstance(given.get("function"), Mapping) else given
    return {"arguments": inner.get("args"), "parameters": inner.get("input_schema"), **inner}


class _Tool(Section):
    name: str
    arguments: Any = None
    result: Any = None
    error: bool | str | None = None


class _Asked(Section):
    name: str
    id: str | None = None
    arguments: Any = None


class _Turn(Section):
    role: str
    content: Any = ""
    tool_calls: list[Annotated[_Asked, _only(*_Asked.model_fields), BeforeValidator(_unwrapped)]] | None = (
        None
    )
    tool_call_id: str | None = None


class _Definition(Section):
    name: str
    description: str | None = None
    parameters: Any = None


_Offered = Annotated[_Definition, _only(*_Definition.model_fields), BeforeValidator(_unwrapped)]


class _Step(Section):
    kind: StepKind
    name: str = ""
    agent: str | None = None
    span_id: str | None = None
    parent_id: str | None = None
    start_ns: NonNegativeInt | None = None
    end_ns: NonNegativeInt | None = None
    input: Any = None
    output: Any = None
    error: str | None = None
    has_span: bool = True
    same_as: dict[Literal["input", "output"], Literal["input", "output", "context"]] | None = None


class Columns(Section):
    """The first four describe the case; the others are fields of `Run`."""

    id: str
    expected: Any = None
    tags: Annotated[list[str], BeforeValidator(_names)] = []  # noqa: RUF012 - pydantic copies defaults
    repetition: PositiveInt = 1
    input: Any = None
    output: Any = None
    context: Annotated[list[Any], BeforeValidator(_as_list)] | None = None
    history: list[Annotated[_Turn, _only(*_Turn.model_fields)]] | None = None
    tools: Annotated[list[Annotated[_Tool, BeforeValidator(_tool_keys)]], BeforeValidator(_names)] | None = (
        None
    )
    available_tools: Annotated[list[_Offered], BeforeValidator(_names)] | None = None
    timeline: list[_Step] | None = None
    system: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    session_id: str | None = None
    user_id: str | None = None
    service: str | None = None
    agent: str | None = None
    model: str | None = None
    input_tokens: NonNegativeInt | None = None
    output_tokens: NonNegativeInt | None = None
    cost_usd: NonNegativeFloat | None = None
    steps: NonNegativeInt | None = None
    error: str | None = None
    span_errors: Names | None = None
    start_ns: NonNegativeInt | None = None
    end_ns: NonNegativeInt | None = None
    cut: bool | None = None
    incomplete: bool | None = None
    paused: bool | None = None
    attributes: dict[str, Any] | None = None
