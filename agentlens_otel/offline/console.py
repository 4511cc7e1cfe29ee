"""What `eval` and `compare` share on the command line: a progress bar, and a stdout of their own."""

import asyncio
import os
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from agentlens_otel.offline.display import Block, print_blocks
from agentlens_otel.terminal import CACHED, console, on_interrupt, print_json

if TYPE_CHECKING:
    from agentlens_otel.offline.batch import Batch

T = TypeVar("T")


@contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """Yield stdout, and send to stderr whatever agents, evaluators and their subprocesses print."""
    ours: TextIO = sys.stdout
    if sys.stdout is not sys.__stdout__:
        with redirect_stdout(sys.stderr):
            yield ours
        return
    ours.flush()
    with os.fdopen(os.dup(1), "w", encoding=ours.encoding, errors="replace") as copy:
        # Not undone: an agent that timed out may still be printing, and exporters print at exit.
        os.dup2(2, 1)
        yield copy


@contextmanager
def progress_bar(title: str = "") -> Iterator[Callable[[int, int], None]]:
    """Gives a function of how much is done and of how much. It draws only on a terminal."""
    stderr = console(stderr=True)
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as bar:
        task = bar.add_task("", total=None)
        yield (
            lambda done, total: (
                bar.update(task, completed=done, total=total) if done else bar.reset(task, total=total)
            )
        )


def run_with_progress(batch: "Batch", work: Coroutine[Any, Any, T]) -> T:
    with on_interrupt(CACHED), progress_bar() as batch.progress:
        return asyncio.run(work)


def show(stdout: TextIO, document: Any, blocks: Iterator[Block], *, as_json: bool) -> None:
    with redirect_stdout(stdout):
        if as_json:
            print_json(document)
        else:
            print_blocks(blocks)
