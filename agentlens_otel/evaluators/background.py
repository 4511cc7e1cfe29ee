"""The threads that judging runs on.

Every judge call is made on one event loop of our own. So callers on any thread or loop share one limit
and one set of calls in flight, and litellm, whose connections belong to a loop, only ever sees one.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def _settle(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


def in_thread(work: Callable[[], T]) -> Future[T]:
    """For work that may hang: unlike a pool's thread, this one does not hold up the program's exit."""
    future: Future[T] = Future()
    run = contextvars.copy_context().run
    threading.Thread(target=run, args=(_settle, future, work), name="agentlens-work", daemon=True).start()
    return future


class _Pool(ThreadPoolExecutor):
    """A plain pool refuses work once the program is exiting, and holds up the exit with work that hangs.

    This one has daemon threads. It is a subclass only because asyncio takes no other executor.
    """

    def __init__(self, name: str, threads: int) -> None:
        super().__init__()
        self._name, self._unstarted = name, threads
        self._idle = threading.Semaphore(0)
        self._work: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        self._work.put(partial(_settle, future, partial(fn, *args, **kwargs)))
        if not self._idle.acquire(blocking=False) and self._unstarted:
            self._unstarted -= 1
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        return future

    def _serve(self) -> None:
        while True:
            self._work.get()()
            self._idle.release()


class Background:
    """Use its members on `loop` only."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(_Pool("agentlens-judge", 32))
        # One thread, so that questions reach the model in the order they were asked.
        self.cache_thread = _Pool("agentlens-cache", 1)
        self.in_flight: dict[object, asyncio.Task[Any]] = {}
        self.slots: dict[object, asyncio.Semaphore] = {}
        threading.Thread(target=self.loop.run_forever, name="agentlens-judge", daemon=True).start()


# By process id, because threads do not survive a fork.
_running: dict[int, Background] = {}
_starting: dict[int, threading.Lock] = {}


def background() -> Background:
    process = os.getpid()
    with _starting.setdefault(process, threading.Lock()):
        if process not in _running:
            _running[process] = Background()
        return _running[process]


async def on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    if loop is asyncio.get_running_loop():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Block until the work is done, whether or not this thread is running an event loop."""
    future = asyncio.run_coroutine_threadsafe(work, background().loop)
    try:
        return future.result()
    finally:
        # After Ctrl-C, nothing more is spent.
        future.cancel()
