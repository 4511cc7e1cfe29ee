"""Printing tables and JSON. Cells are never read as markup, and control characters never reach the screen."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agentlens_otel.text import printable

_OUTCOME_STYLES = {"pass": "green", "fail": "bold red", "error": "yellow", "skipped": "dim"}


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
    print(json.dumps(document, indent=2, default=str))
