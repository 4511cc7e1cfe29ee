"""Noticing what an attribute length limit cut. The trace does not say; the lengths give it away."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

from agentlens_otel.dialects.decoding import CUT_MARK, decode, is_cut_json
from agentlens_otel.dialects.dialect import Field
from agentlens_otel.dialects.once import once
from agentlens_otel.dialects.view import SpanView
from agentlens_otel.model import ToolCall

T = TypeVar("T")
_LONG_FIELDS: tuple[Field, ...] = ("output", "input")
# Below this, values of equal length are ids.
_SHORTEST_LIKELY_LIMIT = 100


class LengthLimit:
    """Marks the texts that were cut, judging the limit by a few of a run's spans."""

    def __init__(self, views: Sequence[SpanView]) -> None:
        self.views = views
        # Some value is known to be this long.
        self._reached = 0

    @once
    def length(self) -> int | None:
        """The length of the longest values, if one is JSON that stops short or several differ."""
        items = [item for view in self.views for item in view.span.attributes.items()]
        texts = {value for _, value in items if isinstance(value, str)}
        # Broken arguments show no limit: the model may have written them so.
        arguments = [value for key, value in items if key.endswith(".arguments")]
        for measure in (len, _javascript_length):
            limit = max(map(measure, texts), default=0)
            longest = [text for text in texts if measure(text) == limit]
            is_broken = any(is_cut_json(text) for text in longest if text not in arguments)
            if is_broken or (len(longest) > 1 and limit >= _SHORTEST_LIKELY_LIMIT):
                return limit
            if all(map(str.isascii, texts)):
                break
        return None

    def marked(self, value: T) -> T | str:
        """A text that fills the limit, or ends in half a character, with the mark of a cut."""
        if not isinstance(value, str) or value.endswith(CUT_MARK):
            return value
        if value.endswith("\ufffd") or self._is_filled_by(value):
            return value.rstrip("\ufffd") + CUT_MARK
        return value

    def marked_call(self, call: ToolCall) -> ToolCall:
        """Arguments that fill the limit were broken by it, not by the model."""
        arguments, result = self.marked(call.arguments), self.marked(call.result)
        if (arguments is call.arguments and result is call.result) or not self.length:
            return call
        if arguments is not call.arguments:
            arguments = self.marked(decode(call.arguments))
        return replace(call, arguments=arguments, result=result)

    def _is_filled_by(self, text: str) -> bool:
        """One longer value settles it, which spares working out the limit."""
        length = _javascript_length(text)
        if length < self._reached:
            return False
        for view in reversed(self.views):
            # The messages are the longest values, as a rule.
            likely = (key for field in _LONG_FIELDS for key, derived, _ in view.sources(field) if not derived)
            for value in map(view.span.attributes.get, chain(likely, view.span.attributes)):
                if isinstance(value, str) and len(value) > length:
                    self._reached = len(value)
                    return False
        return bool(self.length) and self.length in (len(text), length)


def holds_cut_mark(value: Any) -> bool:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            if CUT_MARK in item:
                return True
        elif isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, (list, tuple)):
            pending += item
    return False


def _javascript_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2
