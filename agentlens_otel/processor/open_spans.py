"""The spans of this process that have started and not ended."""

import time
from collections import defaultdict
from collections.abc import Mapping
from itertools import islice

from opentelemetry.sdk.trace import ReadableSpan

from agentlens_otel.model import Span
from agentlens_otel.otlp.sdk import read_sdk_span
from agentlens_otel.processor.span_queue import Start

# Spans that never end must not pile up.
_MAX_OPEN = 50_000


class OpenSpans:
    """Tracks the spans that have started and not ended, to tell which traces are still at work."""

    def __init__(self) -> None:
        self._starts: dict[int, Start] = {}

    def started(self, start: Start) -> None:
        if context := start[0].context:
            self._starts[context.span_id] = start

    def ended(self, span_id: int) -> bool:
        """Whether it is a span of one of our own calls."""
        start = self._starts.pop(span_id, None)
        return start is not None and start[1]

    def forget_ended(self) -> None:
        """For when ends were dropped before we saw them."""
        self._starts = {key: start for key, start in self._starts.items() if start[0].end_time is None}

    def by_trace(self) -> Mapping[str, list[ReadableSpan]]:
        for key in list(islice(self._starts, max(0, len(self._starts) - _MAX_OPEN))):
            del self._starts[key]
        traces = defaultdict(list)
        for span, is_ours in self._starts.values():
            if span.context and not is_ours:
                traces[f"{span.context.trace_id:032x}"].append(span)
        return traces


def as_of_now(span: ReadableSpan) -> Span:
    """An open span as if it ended now."""
    view = read_sdk_span(span)
    view.end_ns = view.end_ns or time.time_ns()
    return view
