"""All that the application's threads touch: one bounded queue. Appending to a deque takes no lock."""

from collections import deque

from opentelemetry.sdk.trace import ReadableSpan

from agentlens_otel.model import Event

MAX_ITEMS = 40_000
# A span that has started, and whether one of our own calls started it.
Start = tuple[ReadableSpan, bool]
Item = Start | ReadableSpan | Event


class SpanQueue:
    """Starts, ended spans and log records, in the order they happened."""

    def __init__(self) -> None:
        self._items: deque[Item] = deque()
        # The trace ids of what did not fit. Bounded as well, so the count beside it is the one to trust.
        self.shed_traces: deque[str] = deque(maxlen=MAX_ITEMS)
        self.shed_spans = 0

    def put(self, item: Item) -> None:
        if len(self._items) < MAX_ITEMS:
            self._items.append(item)
        elif isinstance(item, Event):
            self.shed_traces.append(item.trace_id)
        elif context := (item[0] if isinstance(item, tuple) else item).context:
            self.shed_traces.append(f"{context.trace_id:032x}")
            self.shed_spans += not isinstance(item, tuple)

    def drain(self) -> list[Item]:
        return [self._items.popleft() for _ in range(len(self._items))]
