"""The threads that judging runs on.

Every judge call is made on one event loop of our own. So callers on any thread or loop share one limit
and one set of calls in flight, and litellm, whose connections belong to a loop, only ever sees one.
"""

import asyncio
import contextvars
import os
import sys
import threading
from _queue import SimpleQueue  # gevent swaps the one in `queue` for one that serves a single thread
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_START_SECONDS = 30


def _settle(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


def _start_system_thread(name: str, target: Callable[[], object]) -> None:
    """gevent turns threads into greenlets, and all the greenlets of a thread can run only one event loop."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_module_patched("threading"):
        monkey.get_original("_thread", "start_new_thread")(target, ())
    else:
        threading.Thread(target=target, name=name, daemon=True).start()


def in_thread(work: Callable[[], T]) -> Future[T]:
    """For work that may hang: unlike a pool's thread, this one does not hold up the program's exit."""
    future: Future[T] = Future()
    run = contextvars.copy_context().run
    _start_system_thread("agentlens-work", partial(run, _settle, future, work))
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
            _start_system_thread(self._name, self._serve)
        return future

    def _serve(self) -> None:
        while True:
            self._work.get()()
            self._idle.release()


class Background:
    """Use its members on `loop` only."""

    def __init__(self) -> None:
        made: SimpleQueue[asyncio.AbstractEventLoop] = SimpleQueue()

        def run() -> None:
            # Under gevent, a loop works only on the thread that made it.
            made.put(loop := asyncio.new_event_loop())
            loop.run_forever()

        _start_system_thread("agentlens-judge", run)
        self.loop = made.get(timeout=_START_SECONDS)
        self.loop.set_default_executor(_Pool("agentlens-judge", 32))
        # One thread, so that questions reach the model in the order they were asked.
        self.cache_thread = _Pool("agentlens-cache", 1)
        self.in_flight: dict[object, asyncio.Task[Any]] = {}
        self.slots: dict[object, asyncio.Semaphore] = {}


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
