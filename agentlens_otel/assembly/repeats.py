"""Keeping once what the spans of a trace repeat: each model call of an agent holds the whole history.

A span is cut into sections: a long attribute, a list that is flattened to many attributes, or its events.
Each is kept as its difference from the same section of an earlier span, and rebuilt when it is read.
So a run reads the same whatever its format, and memory follows the distinct content.
"""

import marshal
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import lru_cache
from typing import Any, overload

from agentlens_otel.assembly.deltas import Delta, difference, new_bytes
from agentlens_otel.model import Event, Span

# A smaller section stays in its span.
SECTION_BYTES = 1024
# A smaller trace is not worth the work.
TRACE_BYTES = 2**17
EVENTS = "#"
# So many agents may take turns in a trace, each with its own history.
_HISTORIES = 8
_INDEX = re.compile(r"\.\d+(?:\.|$)")
# This version of the format writes equal values as equal bytes.
_MARSHAL_VERSION = 2

# The attributes and the events in a section.
Section = tuple[Mapping[str, Any], Sequence[Event]]


@lru_cache(maxsize=2**14)
def section_of(key: str) -> str:
    """The name of the section that an attribute belongs to. That of a flattened list ends in a dot."""
    index = _INDEX.search(key)
    return key[: index.start() + 1] if index else key


class Repeats:
    """Remembers the latest sections of one trace, to tell what the next ones repeat."""

    def __init__(self) -> None:
        self._latest: defaultdict[str, list[tuple[bytes, Delta]]] = defaultdict(list)

    @property
    def size(self) -> int:
        """The bytes that it holds to compare with."""
        return sum(len(text) for latest in self._latest.values() for text, _ in latest)

    def resume(self, name: str, earlier: Sequence[Delta]) -> None:
        """Go on from sections that another has made, oldest first."""
        for delta in earlier[-_HISTORIES:]:
            with suppress(LookupError):
                self._latest[name].insert(0, (delta.whole(), delta))

    def delta(self, name: str, text: bytes) -> tuple[Delta, int]:
        """A section's text without what it repeats, and the bytes that this adds."""
        latest = self._latest[name]
        best, added, replaced = Delta([text]), len(text), None
        for index, (earlier, base) in enumerate(latest):
            if earlier == text:
                return base, 0
            pieces = difference(earlier, text)
            size = new_bytes(pieces)
            if size < min(added, len(text) - SECTION_BYTES // 2):
                # A text that only shares its instructions with another does not take its place.
                is_continued = len(text) - size > 0.9 * len(earlier) or size < len(text) / 10
                best, added, replaced = Delta(pieces, base), size, index if is_continued else None
        if replaced is not None:
            del latest[replaced]
        latest[:] = [(text, best), *latest[: _HISTORIES - 1]]
        return best, added

    def without(self, span: Span) -> tuple[Span, int]:
        """A span that reads the same and keeps nothing of `span` alive, and about the bytes that it adds."""
        grouped: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in span.attributes.items():
            grouped[section_of(key)][key] = value
        events = [(event.name, event.time_ns, dict(event.attributes)) for event in span.events]
        kept, sections, size = dict[str, Any](), dict[str, Delta](), 0
        for name, values in [*grouped.items(), (EVENTS, {})]:
            try:
                text = marshal.dumps((values, events if name == EVENTS else []), _MARSHAL_VERSION)
            except ValueError:  # a value of the application's own type
                text, size = b"", size + len(str(events if name == EVENTS else values))
            if len(text) < SECTION_BYTES:
                kept |= values
                size += len(text)
            else:
                sections[name], added = self.delta(name, text)
                size += added
        copy = Span(**{each.name: getattr(span, each.name) for each in fields(Span)})
        copy.attributes = kept
        return with_sections(copy, sections, _unmarshalled), size


def _unmarshalled(text: bytes) -> Section:
    attributes, events = marshal.loads(text)
    return attributes, [Event(*event) for event in events]


def with_sections(span: Span, sections: Mapping[str, Delta], decode: Callable[[bytes], Section]) -> Span:
    """Give a span back the sections that were taken out of it."""
    if attributes := {name: delta for name, delta in sections.items() if name != EVENTS}:
        span.attributes = _Attributes(span.attributes, attributes, decode)
    if EVENTS in sections:
        span.events = _Events(sections[EVENTS], decode)
    return span


# A reader asks for a span's attributes one by one, and then goes on to the next span.
@lru_cache(maxsize=4)
def _rebuilt(delta: Delta, decode: Callable[[bytes], Section]) -> Section:
    return decode(delta.whole())


class _Attributes(Mapping[str, Any]):
    __slots__ = ("_decode", "_kept", "_sections")

    def __init__(
        self, kept: Mapping[str, Any], sections: Mapping[str, Delta], decode: Callable[[bytes], Section]
    ) -> None:
        self._kept, self._sections, self._decode = kept, sections, decode

    def _holder(self, key: str) -> Mapping[str, Any]:
        delta = self._sections.get(section_of(key))
        return self._kept if delta is None else _rebuilt(delta, self._decode)[0]

    def __getitem__(self, key: str) -> Any:
        return self._holder(key)[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self._holder(key).get(key, default)

    def __contains__(self, key: object) -> bool:
        if not isinstance(key, str):
            return False
        return (key in self._sections and not key.endswith(".")) or key in self._holder(key)

    def __iter__(self) -> Iterator[str]:
        yield from self._kept
        for name, delta in self._sections.items():
            yield from _rebuilt(delta, self._decode)[0] if name.endswith(".") else (name,)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Events(Sequence[Event]):
    __slots__ = ("_decode", "_delta")

    def __init__(self, delta: Delta, decode: Callable[[bytes], Section]) -> None:
        self._delta, self._decode = delta, decode

    @overload
    def __getitem__(self, index: int) -> Event: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Event]: ...
    def __getitem__(self, index: int | slice) -> Event | Sequence[Event]:
        return _rebuilt(self._delta, self._decode)[1][index]

    def __iter__(self) -> Iterator[Event]:
        return iter(_rebuilt(self._delta, self._decode)[1])

    def __len__(self) -> int:
        return len(_rebuilt(self._delta, self._decode)[1])
