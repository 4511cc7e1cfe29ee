"""Printing tables and JSON. Cells are never read as markup, and control characters never reach the screen."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agentlens_otel.text import printable

_OUTCOME_STYLES = {"pass": "green", "fail": "bold red", "error": "yellow", "skipped": "dim"}
_INTERRUPTED = 130
CACHED = "Verdicts so far are cached; the same command carries on from them."


def console(*, stderr: bool = False) -> Console:
    """Piped output is not squeezed into 80 columns."""
    on_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, highlight=False, emoji=False, width=None if on_terminal else 160
    )


def plain(value: Any, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text(printable("" if value is None else str(value)), style)


def outcome_text(outcome: str) -> Text:
    return Text(outcome, _OUTCOME_STYLES.get(outcome, ""))


def say(message: Any = "", style: str = "") -> None:
    console().print(plain(message, style), soft_wrap=True)


@contextmanager
def on_interrupt(how_to_go_on: str) -> Iterator[None]:
    """On Ctrl-C, say what becomes of the work so far, and exit as a shell expects."""
    try:
        yield
    except KeyboardInterrupt:
        print(f"Interrupted. {how_to_go_on}", file=sys.stderr)
        raise SystemExit(_INTERRUPTED) from None


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in columns:
        table.add_column(plain(column), overflow="fold")
    for row in rows:
        table.add_row(*(plain(cell) for cell in row))
    if title:
        say(title, "bold")
    console().print(table)


def print_json(document: Any) -> None:
    """An iterator is printed as a list, an item at a time, so that a long one takes no memory."""
    sys.stdout.writelines(_json_pieces(document, "\n"))
    print()


def _json_pieces(value: Any, margin: str) -> Iterator[str]:
    items: Iterable[tuple[str, Any]]
    if isinstance(value, Iterator):
        brackets, items = "[]", (("", each) for each in value)
    elif _holds_iterator(value):
        brackets, items = "{}", ((f"{json.dumps(key)}: ", each) for key, each in value.items())
    else:
        yield json.dumps(value, indent=2, default=str).replace("\n", margin)
        return
    separator = ""
    yield brackets[0]
    for key, each in items:
        yield f"{separator}{margin}  {key}"
        yield from _json_pieces(each, f"{margin}  ")
        separator = ","
    yield f"{margin if separator else ''}{brackets[1]}"


def _holds_iterator(value: Any) -> bool:
    return isinstance(value, dict) and any(
        isinstance(each, Iterator) or _holds_iterator(each) for each in value.values()
    )
