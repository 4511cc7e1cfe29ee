"""Repeated history in the spool: taking sections out of serialised spans, and giving them back."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from io import BytesIO

import orjson

from agentlens_otel.assembly.deltas import Delta, Piece
from agentlens_otel.assembly.repeats import EVENTS, SECTION_BYTES, Repeats, section_of, with_sections
from agentlens_otel.model import Span
from agentlens_otel.otlp.reading import parse_content
from agentlens_otel.otlp.span_schema import RawAttribute, RawSpan
from agentlens_otel.store.spool_sections import Position, StoredSection


def _encoded(name: str, pieces: Sequence[Piece]) -> bytes:
    """A line of JSON with the name and each piece's stretch or length, then the new bytes."""
    layout = [len(piece) if isinstance(piece, bytes) else piece for piece in pieces]
    return b"".join([orjson.dumps([name, layout]), b"\n", *(p for p in pieces if isinstance(p, bytes))])


def _decoded(body: bytes) -> tuple[str, list[Piece]]:
    stream = BytesIO(body)
    name, layout = orjson.loads(stream.readline())
    return name, [stream.read(each) if isinstance(each, int) else (each[0], each[1]) for each in layout]


def _by_span(stored: Iterable[StoredSection]) -> dict[str, dict[str, Delta]]:
    """A section with no pieces is the same as its base."""
    by_span: defaultdict[str, dict[str, Delta]] = defaultdict(dict)
    for section in stored:
        name, pieces = _decoded(section.body)
        base = by_span.get(section.base_id, {}).get(name)
        by_span[section.span_id][name] = Delta(pieces, base) if pieces or not base else base
    return by_span


def restore_sections(spans: Iterable[Span], stored: Sequence[StoredSection]) -> None:
    by_span = _by_span(stored)
    for span in spans if stored else ():
        if span.span_id in by_span:
            with_sections(span, by_span[span.span_id], parse_content)


class SectionCutter:
    """Takes the sections out of one trace's spans, going on from those that are stored already.

    Attributes named in `id_keys` stay in their span, where `forget` looks for them.
    """

    def __init__(self, stored: Sequence[StoredSection], id_keys: Iterable[str]) -> None:
        self._uncut = {EVENTS, *map(section_of, id_keys)}
        self._repeats = Repeats()
        self._owners: dict[Delta, str] = {}
        self.position = Position(stored[-1].span_id if stored else "", len(stored))
        self._stored_bytes = sum(len(section.body) for section in stored)
        by_name: defaultdict[str, dict[Delta, None]] = defaultdict(dict)
        for span_id, sections in _by_span(stored).items():
            for name, delta in sections.items():
                self._owners.setdefault(delta, span_id)
                by_name[name][delta] = None
        bases = {delta.base for delta in self._owners}
        for name, deltas in by_name.items():
            self._repeats.resume(name, [delta for delta in deltas if delta not in bases])

    @property
    def size(self) -> int:
        return self._stored_bytes + self._repeats.size

    def cut(self, span_id: str, serialised: bytes) -> tuple[bytes, list[StoredSection]]:
        """What is left of the span, and its sections."""
        if len(serialised) < SECTION_BYTES:
            return serialised, []
        span, sections = RawSpan.FromString(serialised), []
        grouped: defaultdict[str, list[bytes]] = defaultdict(list)
        for attribute in span.attributes:
            grouped[section_of(RawAttribute.FromString(attribute).key)].append(attribute)
        span.ClearField("attributes")
        for name, attributes in grouped.items():
            if sum(map(len, attributes)) < SECTION_BYTES or name in self._uncut:
                span.attributes.extend(attributes)
            else:
                sections.append(
                    self._section(span_id, name, RawSpan(attributes=attributes).SerializeToString())
                )
        if len(events := RawSpan(events=span.events).SerializeToString()) >= SECTION_BYTES:
            span.ClearField("events")
            sections.append(self._section(span_id, EVENTS, events))
        if sections:
            self.position = Position(span_id, self.position.sections + len(sections))
        self._stored_bytes += sum(len(section.body) for section in sections)
        return span.SerializeToString(), sections

    def _section(self, span_id: str, name: str, text: bytes) -> StoredSection:
        delta, _ = self._repeats.delta(name, text)
        if delta in self._owners:
            return StoredSection(span_id, self._owners[delta], _encoded(name, ()))
        self._owners[delta] = span_id
        return StoredSection(
            span_id, self._owners[delta.base] if delta.base else "", _encoded(name, delta.pieces)
        )
