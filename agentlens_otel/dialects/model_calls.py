"""Real model calls, each counted once however many spans recorded it, and what they used."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from agentlens_otel.dialects.decoding import decode, dig, first_of
from agentlens_otel.dialects.dialect import Role
from agentlens_otel.dialects.usage import tokens
from agentlens_otel.dialects.view import SpanView, found

# The spans that recorded one call.
ModelCall = list[SpanView]

# A second record of a call starts right after the first, so only that many neighbours are compared.
_NEIGHBOURS = 16
_SNAPSHOT_DATE = re.compile(r"[-@](\d{4}-\d\d-\d\d|20\d{6})$")


def model_calls(views: Sequence[SpanView]) -> list[ModelCall]:
    """In start order, as `views` are."""
    models = [view for view in views if view.role is Role.MODEL]
    wrappers = [view.within for view in models if view.within and view.within.role is Role.MODEL]
    calls: list[ModelCall] = []
    busy_until = -1
    for call in _unnested(models, Counter(wrappers)) if wrappers else [[view] for view in models]:
        span = call[0].span
        may_repeat = calls and (
            span.start_ns <= busy_until
            or span.start_ns == span.end_ns
            or span.scope != calls[-1][0].span.scope
        )
        if may_repeat and (same := next((c for c in calls[: -_NEIGHBOURS - 1 : -1] if _same(c, call)), None)):
            same.extend(call)
        else:
            calls.append(call)
        if span.end_ns > busy_until:
            busy_until = span.end_ns
    return calls


def main_calls(calls: Sequence[ModelCall]) -> Sequence[ModelCall]:
    return [call for call in calls if not call[0].aside] or calls


def last_call(calls: Sequence[ModelCall]) -> ModelCall:
    """The call that had the last word, or an empty one."""
    return max(reversed(main_calls(calls)), key=lambda call: call[0].span.end_ns, default=[])


def _unnested(models: list[SpanView], children: Counter[SpanView]) -> Iterator[ModelCall]:
    """A model span around one other records the same call. One around several only sums them."""
    for view in models:
        if view not in children:
            call = [view]
            while (outer := call[-1].within) and children[outer] == 1:
                call.append(outer)
            yield call


def _same(earlier: ModelCall, later: ModelCall) -> bool:
    first, second = earlier[0].span, later[0].span
    if len(earlier) > _NEIGHBOURS:
        return False
    overlap = second.start_ns < first.end_ns or (second.start_ns, second.end_ns) == (
        first.start_ns,
        first.end_ns,
    )
    ids = found(earlier, "response_id", str), found(later, "response_id", str)
    if ids[0] and ids[1]:
        # Stand-in servers give every response the same id.
        return ids[0][0] == ids[1][0] and (overlap or first.scope != second.scope)
    used = [(tokens(call, "input_tokens"), tokens(call, "output_tokens")) for call in (earlier, later)]
    if first.scope != second.scope:
        return overlap and (used[0] == used[1] or (None, None) in used)
    # A streamed reply, recorded as an instant after the span of its request.
    return (
        second.start_ns == second.end_ns > first.start_ns
        and first.error is None
        and used[0] == (None, None)
        and earlier[0].get("output") is None
        and earlier[0].get("input") == later[0].get("input")
    )


def finish_reason(call: Sequence[SpanView]) -> str | None:
    stated = found(call, "finish_reason", lambda value: dig(decode(value), 0) or value)
    return str(stated[0]).lower() if stated else None


def model_name(value: Any) -> str | None:
    """Without provider prefix or snapshot date. `value` is the name, or a request that holds it."""
    name = decode(value)
    if isinstance(name, dict):
        name = first_of(name, "model", "model_name")
    return _SNAPSHOT_DATE.sub("", name.rpartition("/")[2]) or None if isinstance(name, str) else None
