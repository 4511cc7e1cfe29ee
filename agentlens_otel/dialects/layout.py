"""What a span's attribute names alone tell, worked out once for all spans that have the same names."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentlens_otel.dialects.decoding import unflatten
from agentlens_otel.dialects.dialect import Derived, Dialect, Field, Flattened
from agentlens_otel.model import Event, Span

# Its label, how to read it unless the label is an attribute's name, and whether it needs events.
Source = tuple[str, Derived | None, bool]


class Layout:
    """Knows the dialects that read a set of attribute names, and which of their sources are among them."""

    __slots__ = ("claimed", "dialects", "failures", "sources")

    def __init__(self, dialects: Sequence[Dialect], *, claimed: bool) -> None:
        self.dialects = dialects
        # Some dialect has one of the names among its keys.
        self.claimed = claimed
        self.failures = [dialect.failure for dialect in dialects if dialect.failure]
        self.sources: dict[Field, list[Source]] = {}

    def find_sources(self, field: Field, attributes: Mapping[str, Any]) -> list[Source]:
        present: list[Source] = []
        for source in (each for dialect in self.dialects for each in dialect.sources.get(field, ())):
            if isinstance(source, str):
                present += [(source, None, False)] if source in attributes else []
            elif isinstance(source, Derived):
                keys = source.in_events_or
                needs_events = keys is not None and not any(key in attributes for key in keys)
                present.append((source.label, source, needs_events))
            elif names := unflatten({key: key for key in attributes}, source.prefix):
                present.append((f"{source.prefix}N", _filling(source, names), False))
        self.sources[field] = present
        return present


def _filling(source: Flattened, names: list[Any]) -> Derived:
    def read(span: Span, _: Sequence[Event]) -> list[Any]:
        return list(map(source.item, _filled(names, span.attributes.get)))

    return Derived(source.prefix, read)


def _filled(names: Any, get: Any) -> Any:
    """The structure, with each attribute's value in place of its name."""
    if isinstance(names, dict):
        return {
            key: get(each) if isinstance(each, str) else _filled(each, get) for key, each in names.items()
        }
    return [get(each) if isinstance(each, str) else _filled(each, get) for each in names]
