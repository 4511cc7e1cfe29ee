"""One span as its dialects read it, and its place in the trace."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from agentlens_otel.dialects.decoding import is_blank, without_media
from agentlens_otel.dialects.dialect import Dialect, Field, Role
from agentlens_otel.model import Event, Span

logger = logging.getLogger(__name__)
T = TypeVar("T")


class SpanView:
    __slots__ = ("aside", "dialects", "logs", "orphaned", "parent", "role", "root", "span", "top", "within")

    def __init__(self, span: Span, role: Role | None, dialects: Sequence[Dialect]) -> None:
        self.span = span
        self.role = role
        self.dialects = dialects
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

    def values(self, field: Field, blank_too: bool = False) -> Iterator[tuple[Any, str]]:
        """Each value recorded for a field, best first, with the name of its source."""
        span = self.span
        for dialect in self.dialects:
            for source in dialect.sources.get(field, ()):
                if isinstance(source, str):
                    value, label = span.attributes.get(source), source
                else:
                    value, label = tolerantly(source.read, span, self._events()), source.label
                if value is not None and (blank_too or not is_blank(value)):
                    yield without_media(value) if isinstance(value, str) else value, label

    def get(self, field: Field) -> Any:
        return next(self.values(field), (None,))[0]

    def origin(self, label: str) -> str:
        return f"{label} on {self.span.name}"

    def _events(self) -> Sequence[Event]:
        return [*self.span.events, *self.logs] if self.logs else self.span.events


def found(views: Sequence[SpanView], field: Field, read: Callable[[Any], T | None]) -> tuple[T, str] | None:
    """The first value of a field that `read` makes something of, and where it came from."""
    for view in views:
        for value, label in view.values(field):
            if (result := tolerantly(read, value)) is not None:
                return result, view.origin(label)
    return None


def tolerantly(read: Callable[..., T], *arguments: Any) -> T | None:
    """One value of an unforeseen shape, or a fault in a third party's dialect, must not cost the run."""
    try:
        return read(*arguments)
    except Exception as error:
        # The message may quote run content.
        logger.debug("left out an unreadable value (%s)", type(error).__name__)
        return None
