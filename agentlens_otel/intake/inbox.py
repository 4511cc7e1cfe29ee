"""All that the application's threads touch: a bounded queue of ended spans, and the spans still open.

Every operation is a single step on a deque or a dict, so there is no lock to wait for.
"""

from collections import deque
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

MAX_ENDED = 20_000
MAX_OPEN = 50_000


class Inbox:
    def __init__(self) -> None:
        self.open: dict[int, ReadableSpan] = {}
        # Spans, and log records as the model's events.
        self.ended: deque[Any] = deque()
        # The trace ids of what did not fit. Bounded as well, so the count beside it is the one to trust.
        self.shed_traces: deque[int] = deque(maxlen=MAX_ENDED)
        self.shed = 0
        # Spans that our own judge calls started, under instrumentation that ignores suppression.
        self.own_spans: dict[int, bool] = {}

    def put(self, item: Any, trace_id: int) -> None:
        if len(self.ended) < MAX_ENDED:
            self.ended.append(item)
        else:
            self.shed += 1
            self.shed_traces.append(trace_id)

    def is_own(self, span_id: int) -> bool:
        """Ask once for each ended span."""
        return self.own_spans.pop(span_id, False)

    def drain(self) -> list[Any]:
        return [self.ended.popleft() for _ in range(len(self.ended))]

    def forget_oldest(self) -> None:
        """Spans that never end must not pile up."""
        for table in (self.open, self.own_spans):
            for key in list(table)[:-MAX_OPEN] if len(table) > MAX_OPEN else ():
                table.pop(key, None)
