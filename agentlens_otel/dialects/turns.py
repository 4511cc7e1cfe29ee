"""The one form that chat messages and tool calls are read into."""

from dataclasses import dataclass, field
from typing import Any

from agentlens_otel.dialects.view import SpanView


@dataclass(slots=True)
class Call:
    """A tool call, its result, or both."""

    name: str | None
    id: str | None = None
    arguments: Any = None
    result: Any = None
    failed: bool | None = None
    time_ns: int = 0
    awaits_approval: bool = False
    # The provider runs the tool itself, so the reply goes on without a new request.
    hosted: bool = False
    # The model span whose reply asked for it, and the tool spans that recorded it, the outermost first.
    asked_in: SpanView | None = None
    ran_in: tuple[SpanView, ...] = ()


@dataclass(slots=True)
class Turn:
    """One message, or a message up to and including some tool results."""

    role: str
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    results: list[Call] = field(default_factory=list)
    # The text of the documents that came with the message.
    attachments: tuple[str, ...] = ()
    ends_in_text: bool = False
