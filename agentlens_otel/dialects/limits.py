"""Noticing what an attribute length limit cut. The trace does not say; the lengths give it away."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from agentlens_otel.dialects.decoding import CUT_MARK, decode, is_cut_json
from agentlens_otel.dialects.view import SpanView
from agentlens_otel.model import ToolCall

# Below this, values of equal length are ids.
_SHORTEST_LIKELY_LIMIT = 100


def length_limit(views: Iterable[SpanView]) -> int | None:
    """The length of the longest values, if one is JSON that stops short or several differ."""
    items = [item for view in views for item in view.span.attributes.items() if isinstance(item[1], str)]
    texts = {value for _, value in items}
    # Broken arguments show no limit: the model may have written them so.
    arguments = {value for key, value in items if key.endswith(".arguments")}
    for measure in (len, _javascript_length):
        limit = max(map(measure, texts), default=0)
        longest = [text for text in texts if measure(text) == limit]
        is_broken = any(is_cut_json(text) for text in longest if text not in arguments)
        if is_broken or (len(longest) > 1 and limit >= _SHORTEST_LIKELY_LIMIT):
            return limit
        if all(map(str.isascii, texts)):
            break
    return None


def marked(value: Any, limit: int | None) -> Any:
    """A text that fills the limit, or ends in half a character, with the mark of a cut."""
    if not isinstance(value, str) or value.endswith(CUT_MARK):
        return value
    if value.endswith("\ufffd") or (limit and limit in (len(value), _javascript_length(value))):
        return value.rstrip("\ufffd") + CUT_MARK
    return value


def marked_call(call: ToolCall, limit: int) -> ToolCall:
    """Arguments that fill the limit were broken by it, not by the model."""
    is_cut = marked(call.arguments, limit) != call.arguments
    arguments = decode(call.arguments) if is_cut else call.arguments
    return replace(call, arguments=marked(arguments, limit), result=marked(call.result, limit))


def _javascript_length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2
