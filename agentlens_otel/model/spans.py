"""Spans and traces, however they arrived."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar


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
