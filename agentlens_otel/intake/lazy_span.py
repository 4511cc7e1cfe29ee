"""A span that reads the fields that assembly seldom needs only when they are first used."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from agentlens_otel.model import Span


class LazySpan(Span):
    """A subclass sets the other fields when it is made, and gives a reader for each of these."""

    __slots__ = ("_source",)
    _source: Any
    _readers: ClassVar[Mapping[str, Callable[[Any], Any]]]

    def __getattr__(self, name: str) -> Any:
        if name not in self._readers:
            raise AttributeError(f"'Span' object has no attribute {name!r}")
        value = self._readers[name](self._source)
        setattr(self, name, value)
        return value
