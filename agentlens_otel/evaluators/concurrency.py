"""Doing paid work side by side, so that a failure wastes none of it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def all_of(work: Iterable[Awaitable[T]]) -> list[T]:
    """Let every call end before raising, so that the verdicts already paid for reach the cache."""
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]


async def map_bounded(work: Callable[[T], Awaitable[R]], items: Sequence[T], at_once: int) -> list[R]:
    """Results in the order of `items`, which is also the order in which they are begun."""
    done: dict[int, R] = {}
    waiting = (numbered for numbered in enumerate(items))

    async def worker() -> None:
        try:
            for index, item in waiting:
                done[index] = await work(item)
                # Cached work never waits, and would otherwise put off an interrupt to the very end.
                await asyncio.sleep(0)
        finally:
            # After a failure nothing new begins.
            waiting.close()

    await all_of(worker() for _ in range(min(at_once, len(items))))
    return [done[index] for index in range(len(items))]
