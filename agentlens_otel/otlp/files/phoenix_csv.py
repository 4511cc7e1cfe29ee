"""Phoenix's table of spans as CSV, from pandas or saved again by a spreadsheet."""

import ast
import csv
import io
import json
import logging
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from agentlens_otel.errors import InputError
from agentlens_otel.sheets import cells_up_to

logger = logging.getLogger(__name__)

# Any title lines, then the header and the character that divides it. With an `input` column it is a dataset.
CSV_HEADER = re.compile(
    rb"(?P<titles>(?:[^{\r\n]*+(?:\r\n?+|\n)){0,10}?)(?![^\r\n]*(?:\{|(?<![\w.])input(?![\w.])))"
    rb'[^\r\n]*?context\.trace_id *"?(?P<separator>[,;\t]) *"? *(?:attributes|context)\.',
    re.IGNORECASE,
)
_NUMBER_COLUMNS = ("attributes.llm.token_count.", "attributes.llm.cost.")
_LONGEST_CELL = 2**31 - 1


def csv_rows(stream: Any, header: re.Match[bytes], name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with its line, as `phoenix.table_span` takes it."""
    titles, separator = len(header["titles"].splitlines()), header["separator"].decode()
    text = io.TextIOWrapper(stream, "utf-8-sig", newline="")
    reader = csv.reader(islice(text, titles, None), delimiter=separator, skipinitialspace=True, strict=True)

    def next_row() -> list[str] | None:
        with cells_up_to(_LONGEST_CELL):
            return next(reader, None)

    try:
        columns = [column.strip() for column in next(reader)]
        if "context.trace_id" not in columns:
            columns = [column.lower() for column in columns]
        for cells in iter(next_row, None):
            if any(cell.strip() for cell in cells):
                if len(cells) < len(columns) or any(cells[len(columns) :]):
                    raise csv.Error(f"{len(cells)} cells under {len(columns)} columns")
                line = titles + reader.line_num
                pairs = zip(columns, cells, strict=False)
                yield line, {c: _cell(c, cell, separator, f"{name}, line {line}") for c, cell in pairs}
    except csv.Error as error:
        raise InputError(f"{name}, line {titles + reader.line_num}: broken CSV: {error}") from None
    finally:
        if not stream.closed:
            text.detach()


def _cell(column: str, text: str, separator: str, where: str) -> Any:
    """Lists and mappings are in Python's notation. JSON that was an attribute's text stays text."""
    if text and column.startswith(_NUMBER_COLUMNS):
        with suppress(ValueError):
            # Where semicolons divide the cells, a comma is the decimal point.
            if math.isfinite(number := float(text.replace(",", ".") if separator == ";" else text)):
                return number
        logger.warning("%s: left out %s, which is not a number", where, column)
        return None
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        if text.startswith(("[", "{")) and not column.endswith(".value"):
            value = ast.literal_eval(text)
            # JSON can hold the same, which leaves out sets, bytes and the like.
            if repr(value) == text and json.dumps(value):
                return value
    return text or None
