"""Shutting processors down in a `multiprocessing` worker, where Python runs no exit handlers."""

import multiprocessing
import multiprocessing.util
import os
import signal
from contextlib import suppress
from weakref import WeakKeyDictionary

from opentelemetry.sdk.trace import SpanProcessor

# With the id of the process that each has seen spans in, because a child inherits this.
_processors: WeakKeyDictionary[SpanProcessor, int] = WeakKeyDictionary()
_ending: set[int] = set()


def shut_down_with_worker(processor: SpanProcessor) -> None:
    """Does nothing outside a worker. A handler that the program has set for SIGTERM is left alone."""
    if multiprocessing.parent_process() is None:
        return
    _processors[processor] = os.getpid()
    multiprocessing.util.Finalize(None, _shut_down, exitpriority=0)
    # Leaving `with Pool()` ends the workers by this signal. Only the main thread may set a handler.
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        with suppress(ValueError):
            signal.signal(signal.SIGTERM, _on_terminate)


def _shut_down() -> None:
    _ending.add(os.getpid())
    for processor, process in list(_processors.items()):
        if process == os.getpid():
            processor.shutdown()


def _on_terminate(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    if os.getpid() in _ending:
        # The worker is on its way out already, and its shutdown must not be cut short.
        return
    try:
        _shut_down()
    finally:
        signal.raise_signal(number)
