"""What a judge needs from a model client. The names are those of AgentLens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from agentlens_otel.model import Message, ToolCall


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


@dataclass(frozen=True, slots=True)
class LLMRequest:
    """`messages` may also be given as mappings, or as one string, which is the user's."""

    messages: Sequence[Message]
    model: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    tools: Sequence[Mapping[str, Any]] | None = None
    response_format: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        given: Any = self.messages
        turns = [Message("user", given)] if isinstance(given, str) else given
        messages = [Message(**turn) if isinstance(turn, Mapping) else turn for turn in turns]
        object.__setattr__(self, "messages", messages)

    @property
    def last_user_message(self) -> str | None:
        return next((turn.content for turn in reversed(self.messages) if turn.role == "user"), None)


@dataclass(frozen=True, slots=True)
class LLMResponse:
    content: str | None = None
    tool_calls: Sequence[ToolCall] = ()
    usage: Usage = field(default_factory=Usage)
    raw: Any = field(default=None, repr=False)
    # The model that really answered.
    model: str | None = None
    finish_reason: str | None = None


@runtime_checkable
class LLMClient(Protocol):
    """Anything with these two methods. A `model` attribute, if it has one, names it in the cache."""

    def complete(self, request: LLMRequest) -> LLMResponse: ...

    async def acomplete(self, request: LLMRequest) -> LLMResponse: ...
