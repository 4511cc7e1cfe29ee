"""The one read interface. Pages and commands ask a `StoreReader`, so they all show the same figures.

Nothing here changes the store. The names below are what a caller needs to ask a question; the answers'
types are in the module of their subject.
"""

from agentlens_otel.reading.reader import StoreReader, open_reader
from agentlens_otel.store.inbox import FEEDBACK, STATES, ResultFilter
from agentlens_otel.store.rates import Version
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.windows import HOUR, Window, window_between

__all__ = [
    "FEEDBACK",
    "HOUR",
    "STATES",
    "ResultFilter",
    "RunKey",
    "StoreReader",
    "Version",
    "Window",
    "open_reader",
    "window_between",
]
