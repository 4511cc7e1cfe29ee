"""A run of an agent, and the test case that it may answer."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, fields, replace
from itertools import count, product
from typing import Any, Literal

from agentlens_otel.model.spans import Span
from agentlens_otel.text import as_text


@dataclass(frozen=True, slots=True)
class Message:
    """An earlier turn of the conversation."""

    role: str
    content: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One call of a tool. `error` is None where the trace does not say whether it failed."""

    name: str
    arguments: Any = None
    result: Any = None
    error: bool | None = None


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    """A tool that the agent could have called. `parameters` is a JSON schema."""

    name: str
    description: str | None = None
    parameters: Any = None


_MAX_NESTING = 16
StepKind = Literal["agent", "model", "tool", "retrieval"]


@dataclass(frozen=True, slots=True)
class Step:
    """One thing that an agent did in a run. A model step holds what is new in it, not the history again."""

    kind: StepKind
    name: str = ""
    # The agent that did it.
    agent: str | None = None
    span_id: str | None = None
    # The `span_id` of the nearest step that holds it.
    parent_id: str | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    input: Any = None
    output: Any = None
    error: str | None = None
    # False for a step known only from messages or a dataset. Its `span_id` is then made up, though unique
    # and the same on every reading. `Run.span_of` gives the span that stands for it in a tracing backend.
    has_span: bool = True

    @classmethod
    def of_call(cls, call: ToolCall, **place: Any) -> Step:
        error = as_text(call.result or "error") if call.error else None
        return cls("tool", call.name, input=call.arguments, output=call.result, error=error, **place)


def made_up_id(*place: object) -> str:
    """An id in the form of a span's, for a step that has no span."""
    return hashlib.blake2b(repr(place).encode(), digest_size=8).hexdigest()


@dataclass(frozen=True, slots=True)
class Run:
    """One request to an agent and all the work on it. What is unknown is None.

    A structured `input` or `output` becomes JSON text. `tools` and `history` also take mappings.
    """

    input: str | None = None
    output: str | None = None
    tools: Sequence[ToolCall] = ()
    context: Sequence[str] = ()
    history: Sequence[Message] = ()
    system: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    session_id: str | None = None
    user_id: str | None = None
    service: str | None = None
    agent: str | None = None
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    # Real model calls.
    steps: int | None = None
    # Why the run as a whole failed; `span_errors` also has the failures it recovered from.
    error: str | None = None
    span_errors: Sequence[str] = ()
    start_ns: int | None = None
    end_ns: int | None = None
    # An attribute limit cut or dropped some of the content.
    cut: bool = False
    # The top span never arrived.
    incomplete: bool = False
    # These two describe the trace, and are neither stored nor compared.
    # Attributes of the top span, then of its ancestors, then of the resource.
    attributes: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    spans: Sequence[Span] = field(default=(), repr=False, compare=False)
    _: KW_ONLY
    # It stopped on purpose before answering: for a person's approval, a handoff, or a client that left.
    paused: bool = False
    # In order of start. Empty for a run that was stored, or written by hand, without one.
    # The n-th step of kind `tool` is the n-th of `tools`.
    timeline: Sequence[Step] = ()
    available_tools: Sequence[ToolDefinition] = ()
    # The instrumentation kept none of what was replied. Like `spans`, it is neither stored nor compared.
    replies_withheld: bool = field(default=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        context = [self.context] if isinstance(self.context, str) else self.context
        normalised = {
            "input": None if self.input is None else as_text(self.input),
            "output": None if self.output is None else as_text(self.output),
            "tools": tuple(_tool_call(call) for call in self.tools),
            "context": tuple(as_text(passage) for passage in context),
            "history": tuple(_message(turn) for turn in self.history),
            "span_errors": tuple(self.span_errors),
            "available_tools": tuple(
                each if isinstance(each, ToolDefinition) else ToolDefinition(**each)
                for each in self.available_tools
            ),
        }
        for name, value in normalised.items():
            object.__setattr__(self, name, value)
        object.__setattr__(self, "timeline", tuple(self._whole_steps()))

    def _whole_steps(self) -> Iterator[Step]:
        """The steps, with what `to_stored` left out of them."""
        calls = iter(self.tools)
        for given in self.timeline:
            step = given if isinstance(given, Step) else self._step_from(**given)
            call = next(calls, None) if step.kind == "tool" else None
            if call and call.name == step.name and step.input is None and step.output is None:
                step = replace(step, input=call.arguments, output=call.result)
            yield step

    def _step_from(self, same_as: Mapping[str, str] | None = None, **values: Any) -> Step:
        return Step(**values | {side: self._shared()[name] for side, name in (same_as or {}).items()})

    def _shared(self) -> dict[str, Any]:
        return {"input": self.input, "output": self.output, "context": list(self.context)}

    def known_steps(self) -> Sequence[Step]:
        """The timeline, or for a run without one, a step for its passages and one for each tool call."""
        if self.timeline:
            return self.timeline

        def place(*position: object) -> dict[str, Any]:
            step_id = made_up_id(self.trace_id, self.span_id, *position)
            return {"agent": self.agent, "span_id": step_id, "has_span": False}

        steps = [Step.of_call(call, **place("tool", number)) for number, call in enumerate(self.tools)]
        if self.context:
            steps.insert(0, Step("retrieval", "context", output=list(self.context), **place("context")))
        return tuple(steps)

    def steps_inside_tools(self) -> dict[int, list[Step]]:
        """By position in `tools`, the steps that ran inside a call, as when one agent is another's tool."""
        inside: dict[int, list[Step]] = {}
        holders: dict[str | None, tuple[int, ...]] = {}
        numbers = count()
        for step in self.timeline:
            around = holders.get(step.parent_id, ()) if step.parent_id else ()
            for number in around:
                inside.setdefault(number, []).append(step)
            holders[step.span_id] = (
                (*around[-_MAX_NESTING:], next(numbers)) if step.kind == "tool" else around
            )
        return inside

    def span_of(self, step_id: str | None) -> str | None:
        """The id of the step's own span, or else of the nearest span that holds the step."""
        steps = {step.span_id: step for step in self.known_steps()}
        while step_id and (step := steps.pop(step_id, None)):
            if step.has_span:
                return step_id
            step_id = step.parent_id
        return self.span_id

    @property
    def latency_ms(self) -> float | None:
        if self.start_ns is None or self.end_ns is None:
            return None
        return (self.end_ns - self.start_ns) / 1e6

    @property
    def total_tokens(self) -> int | None:
        if self.input_tokens is None and self.output_tokens is None:
            return None
        return (self.input_tokens or 0) + (self.output_tokens or 0)

    @property
    def unjudgeable(self) -> Literal["no_content", "no_answer"] | None:
        """Why a judge has nothing to go on, if so."""
        if self.output and self.output.strip():
            return None
        return "no_answer" if self.input and self.input.strip() else "no_content"

    @property
    def lacks_content(self) -> bool:
        """Whether neither a request nor an answer was recorded."""
        return self.unjudgeable == "no_content"

    def replace(self, **changes: Any) -> Run:
        """A plain copy with some fields changed."""
        return Run(**{each.name: getattr(self, each.name) for each in fields(Run)} | changes)

    def to_json(self) -> dict[str, Any]:
        """What `Run(**document)` reads back."""
        # What was read from spans is plain JSON already, and may be megabytes of it.
        of_call: Callable[[ToolCall], dict[str, Any]] = _values if self.spans else asdict
        document = {each.name: getattr(self, each.name) for each in fields(Run) if each.compare}
        return document | {
            "tools": [of_call(call) for call in self.tools],
            "history": [asdict(turn) for turn in self.history],
            "context": list(self.context),
            "span_errors": list(self.span_errors),
            "timeline": [_values(step) for step in self.timeline],
            "available_tools": [_values(tool) for tool in self.available_tools],
        }

    def to_stored(self) -> dict[str, Any]:
        """`to_json` without the timeline's copies of what other fields hold. It reads back the same."""
        document = self.to_json()
        steps = (step for step in document["timeline"] if step["kind"] == "tool")
        for step, call in zip(steps, self.tools, strict=False):
            if (step["name"], step["input"], step["output"]) == (call.name, call.arguments, call.result):
                del step["input"], step["output"]
        for name, value in self._shared().items():
            for step, side in product(document["timeline"], ("input", "output")):
                if value and step.get(side) == value:
                    del step[side]
                    step.setdefault("same_as", {})[side] = name
        return {
            key: value
            for key, value in document.items()
            if value or key not in ("timeline", "available_tools")
        }


def _values(record: Step | ToolCall | ToolDefinition) -> dict[str, Any]:
    """`asdict` without its copy of every nested value."""
    return {name: getattr(record, name) for name in record.__dataclass_fields__}


def _tool_call(call: ToolCall | Mapping[str, Any] | str) -> ToolCall:
    if isinstance(call, ToolCall):
        return call
    if isinstance(call, str):
        return ToolCall(call)
    error = call.get("error")
    return ToolCall(
        call["name"], call.get("arguments"), call.get("result"), None if error is None else bool(error)
    )


def _message(turn: Message | Mapping[str, Any]) -> Message:
    return turn if isinstance(turn, Message) else Message(turn["role"], as_text(turn["content"]))


@dataclass(frozen=True, slots=True)
class Case:
    """A test case: a request, and perhaps the answer it should get."""

    id: str = ""
    input: Any = None
    expected: Any = None
    tags: Sequence[str] = ()
