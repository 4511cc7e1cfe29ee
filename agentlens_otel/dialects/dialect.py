"""What a dialect is: the attributes under which one convention records the parts of a run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal

from agentlens_otel.model import Event, Span


class Role(Enum):
    """What a GenAI span stands for."""

    # An agent or workflow, which may be the top of a run.
    AGENT = "agent"
    MODEL = "model"
    TOOL = "tool"
    RETRIEVAL = "retrieval"
    # A guardrail or an evaluator: what runs inside it is not the agent's answer.
    GUARD = "guard"
    # Anything else a framework records: a prompt template, a graph node, an embedding, set-up.
    STEP = "step"


Field = Literal[
    "input",
    "output",
    "system",
    "tool_definitions",
    "tool_name",
    "call_id",
    "arguments",
    "result",
    "failed",
    "query",
    "documents",
    "context",
    "agent",
    "is_agent",
    "has_turns",
    "is_turn",
    "acting_agent",
    "model",
    "response_id",
    "finish_reason",
    "paused",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "usage",
    "cost",
]


@dataclass(frozen=True, slots=True)
class Derived:
    """A value that no single attribute holds. `read` gets a span and its events and log records."""

    label: str
    read: Callable[[Span, Sequence[Event]], Any]
    # If given, only a span with events or one of these attributes is worth reading.
    in_events_or: Sequence[str] | None = None


@dataclass(frozen=True, slots=True)
class Flattened:
    """A list that keys such as `<prefix>0.message.role` spell out. `item` gives each entry its final form."""

    prefix: str
    item: Callable[[Any], Any] = lambda entry: entry


@dataclass(frozen=True, slots=True, eq=False)
class Dialect:
    """One attribute convention.

    A span with any of `keys` is read with it. `role` runs on every such span, open or ended, so it
    decodes no JSON; None leaves the decision to other dialects. `sources` lists, best first, where
    each field is found. Values may be text, JSON or structures, in any common message format.
    """

    name: str
    keys: Sequence[str]
    role: Callable[[Span], Role | None]
    sources: Mapping[Field, Sequence[str | Derived | Flattened]] = field(default_factory=dict)
    session_keys: Sequence[str] = ()
    user_keys: Sequence[str] = ()
    # How to turn content capture on.
    capture_hint: str = ""
    # Why a span failed, where the convention says so without setting the span's status.
    failure: Callable[[Span], str | None] | None = None


def says_agent(key: str) -> Derived:
    """For a convention that tells an agent from a chain, both of which may be the top of a run."""
    return Derived(key, lambda span, _: str(span.attributes.get(key)).strip('"').lower() == "agent" or None)


def session_keys_under(*prefixes: str) -> list[str]:
    """The usual spellings of a conversation id among an application's own metadata."""
    nouns = ("session", "conversation", "thread", "chat")
    return [
        prefix + noun + ending for prefix in prefixes for noun in nouns for ending in ("_id", "Id", ".id")
    ]


def user_keys_under(*prefixes: str) -> list[str]:
    return [prefix + name for prefix in prefixes for name in ("user_id", "userId", "user.id")]
