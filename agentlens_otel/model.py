"""The values that the stages hand to each other."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Literal, Self

from agentlens_otel.text import as_text

Outcome = Literal["pass", "fail", "error", "skipped"]
OUTCOMES: tuple[Outcome, ...] = ("pass", "fail", "error", "skipped")


@dataclass(slots=True)
class Event:
    """A span event, or a log record (which also has a body and names its span)."""

    name: str
    time_ns: int = 0
    attributes: Mapping[str, Any] = field(default_factory=dict)
    body: Any = None
    trace_id: str = ""
    span_id: str = ""


@dataclass(slots=True)
class Span:
    """One ended span. Ids are lower-case hex. Read-only by convention: freezing it would slow ingest."""

    trace_id: str
    span_id: str
    parent_id: str | None = None
    name: str = ""
    start_ns: int = 0
    end_ns: int = 0
    # The status message ("error" when there is none) of a failed span.
    error: str | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    events: Sequence[Event] = ()
    resource: Mapping[str, Any] = field(default_factory=dict)
    scope: str = ""
    trace_state: str = ""
    # Where a request enters a service: a server or consumer span, or one whose parent is remote.
    is_entry: bool = False
    dropped_attributes: int = 0


class LazySpan(Span):
    """A subclass sets most fields when it is made, and gives a reader for each that is seldom needed."""

    __slots__ = ("_source",)
    _source: Any
    _readers: ClassVar[Mapping[str, Callable[[Any], Any]]]

    def __getattr__(self, name: str) -> Any:
        if name not in self._readers:
            raise AttributeError(f"'Span' object has no attribute {name!r}")
        value = self._readers[name](self._source)
        setattr(self, name, value)
        return value


@dataclass(slots=True)
class Trace:
    """The spans and log records known for one trace id, in any order and perhaps repeated."""

    trace_id: str
    spans: Sequence[Span]
    logs: Sequence[Event] = ()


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
    # The rest describes the trace, and is neither stored nor compared.
    # Attributes of the top span, then of its ancestors, then of the resource.
    attributes: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    spans: Sequence[Span] = field(default=(), repr=False, compare=False)

    def __post_init__(self) -> None:
        context = [self.context] if isinstance(self.context, str) else self.context
        normalised = {
            "input": None if self.input is None else as_text(self.input),
            "output": None if self.output is None else as_text(self.output),
            "tools": tuple(_tool_call(call) for call in self.tools),
            "context": tuple(as_text(passage) for passage in context),
            "history": tuple(_message(turn) for turn in self.history),
            "span_errors": tuple(self.span_errors),
        }
        for name, value in normalised.items():
            object.__setattr__(self, name, value)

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

    def replace(self, **changes: Any) -> Run:
        """A plain copy with some fields changed."""
        return Run(**{each.name: getattr(self, each.name) for each in fields(Run)} | changes)

    def to_json(self) -> dict[str, Any]:
        """What `Run(**document)` reads back."""
        document = {each.name: getattr(self, each.name) for each in fields(Run) if each.compare}
        return document | {
            "tools": [asdict(call) for call in self.tools],
            "history": [asdict(turn) for turn in self.history],
            "context": list(self.context),
            "span_errors": list(self.span_errors),
        }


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


@dataclass(frozen=True, slots=True)
class EvalResult:
    """One evaluator's verdict on one run. `score` and `passed` are None unless it passed or failed.

    Keys of `details` that the pipeline reads: `cached`, `raw_reply`, `error` (`type`, `message`),
    `criteria` (name to `score`, `passed`, `reason`), `calls`, `input_tokens`, `output_tokens`.
    """

    evaluator: str
    score: float | None = None
    passed: bool | None = None
    reason: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    version: str = ""
    # The model that really answered.
    model: str | None = None
    # The chance this run had of getting this result stored. None puts it outside every rate.
    probability: float | None = 1.0
    cost_usd: float | None = None
    trace_id: str | None = None
    span_id: str | None = None
    case_id: str | None = None
    # What the judge was sent.
    prompt: str | None = field(default=None, repr=False, compare=False)

    @property
    def outcome(self) -> Outcome:
        if self.passed is not None:
            return "pass" if self.passed else "fail"
        return "error" if "error" in self.details else "skipped"

    @classmethod
    def skipped(cls, evaluator: str, reason: str) -> Self:
        return cls(evaluator, reason=reason)

    @classmethod
    def errored(cls, evaluator: str, error_type: str, message: str, **details: Any) -> Self:
        return cls(
            evaluator, reason=message, details={"error": {"type": error_type, "message": message}} | details
        )

    def to_json(self) -> dict[str, Any]:
        document = {each.name: getattr(self, each.name) for each in fields(self) if each.compare}
        return document | {"outcome": self.outcome, "details": {"cached": False, **self.details}}
