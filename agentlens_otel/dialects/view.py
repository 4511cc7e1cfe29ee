"""One span as its dialects read it, and its place in the trace."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from agentlens_otel.dialects.decoding import PLACEHOLDER_CHARS, is_blank, without_media
from agentlens_otel.dialects.dialect import Field, Role
from agentlens_otel.dialects.layout import Layout, Source
from agentlens_otel.model import Event, Span

logger = logging.getLogger(__name__)
T = TypeVar("T")


class SpanView:
    """Reads the fields of one span through its dialects, and knows the span's place in its trace."""

    __slots__ = ("aside", "layout", "logs", "orphaned", "parent", "role", "root", "span", "top", "within")

    def __init__(self, span: Span, role: Role | None, layout: Layout) -> None:
        self.span = span
        self.role = role
        self.layout = layout
        self.logs: Sequence[Event] = ()
        self.parent: SpanView | None = None
        # The topmost known ancestor, and the outermost agent span; either may be this span.
        self.root: SpanView | None = None
        self.top: SpanView | None = None
        # The topmost known ancestor names a parent that has not arrived.
        self.orphaned = False
        # The nearest model, tool or guard span above.
        self.within: SpanView | None = None
        # Inside a tool or guard, or beside the agent: work for the run, but not its conversation.
        self.aside = False

    def sources(self, field: Field) -> list[Source]:
        """Where this span may have a field, best first."""
        known = self.layout.sources.get(field)
        return self.layout.find_sources(field, self.span.attributes) if known is None else known

    def read(self, source: Source, blank_too: bool = False) -> Any:
        key, derived, needs_events = source
        span = self.span
        if derived is None:
            value = span.attributes.get(key)
        else:
            events = [*span.events, *self.logs] if self.logs else span.events
            value = None if needs_events and not events else tolerantly(derived.read, span, events)
        if isinstance(value, str) and len(value) >= PLACEHOLDER_CHARS:
            return without_media(value)
        return None if value is None or (not blank_too and is_blank(value)) else value

    def values(self, field: Field, blank_too: bool = False) -> Iterator[tuple[Any, str]]:
        """Each value recorded for a field, best first, with the name of its source."""
        for source in self.sources(field):
            if (value := self.read(source, blank_too)) is not None:
                yield value, source[0]

    def get(self, field: Field) -> Any:
        for source in self.sources(field):
            if (value := self.read(source)) is not None:
                return value
        return None

    def origin(self, label: str) -> str:
        return f"{label} on {self.span.name}"


def found(views: Sequence[SpanView], field: Field, read: Callable[[Any], T | None]) -> tuple[T, str] | None:
    """The first value of a field that `read` makes something of, and where it came from."""
    for view in views:
        for source in view.sources(field):
            if (value := view.read(source)) is not None and (result := tolerantly(read, value)) is not None:
                return result, view.origin(source[0])
    return None


def tolerantly(read: Callable[..., T], *arguments: Any) -> T | None:
    """One value of an unforeseen shape, or a fault in a third party's dialect, must not cost the run."""
    try:
        return read(*arguments)
    except Exception as error:
        # The message may quote run content.
        logger.debug("left out an unreadable value (%s)", type(error).__name__)
        return None
