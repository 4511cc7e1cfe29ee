"""Reading and writing the CSV files that pass through spreadsheets: label sheets and datasets."""

import csv
import io
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from agentlens_otel.errors import InputError
from agentlens_otel.text import as_text, one_line, storable

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
# Leading apostrophes are part of the match, so that text which starts with one survives a round trip.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d\d?)?")
_ROUNDED_ID = re.compile(r"\d(?:[.,]\d+)?E\+\d+", re.IGNORECASE)
_limit_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class SheetRow:
    """A row, by the line it starts on. `cells` has every column, named in lower case with underscores."""

    path: str
    line: int
    cells: Mapping[str, str]

    def problem(self, message: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {message}")

    def text(self, column: str) -> str:
        """The cell without the spaces around it; empty where there is no such column."""
        return self.cells.get(column, "").strip()

    def id(self, column: str) -> str:
        """Like `text`, but refuses a long id that a spreadsheet has rounded to `1.23E+15`."""
        if _ROUNDED_ID.fullmatch(given := self.text(column)):
            raise self.problem(
                f"{column} is {given!r}: a spreadsheet took it for a number and lost digits; "
                "open the original again with that column as text"
            )
        return given


def parse_number(text: str) -> float | None:
    """A score as a sheet holds it, with a decimal point or a decimal comma; None for anything else."""
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) and len(text) < 32 else None


def read_sheet(path: str | os.PathLike[str], required: Sequence[str]) -> list[SheetRow]:
    """The rows below the header, which is the first row that names all the `required` columns."""
    name, text = os.fspath(path), _read_text(Path(path))
    declared = re.match(r'"?sep=(.)"?[,;\t]*\r?$', text.partition("\n")[0], re.IGNORECASE)
    with cells_up_to(len(text)):
        separator, header_line, header = _find_header(
            name, text, declared[1] if declared else _SEPARATORS, required
        )
        if repeated := [column for column in header if column and header.count(column) > 1]:
            raise InputError(f"{name}, line {header_line}: there are two columns named {repeated[0]!r}")
        rows = []
        for line, cells in _records(name, text, separator, strict=True):
            # Sheets pasted one below the other repeat their header.
            if line <= header_line or _column_names(cells) == header:
                continue
            padded = [*cells, *[""] * (len(header) - len(cells))]
            row = SheetRow(name, line, {c: _unguard(v) for c, v in zip(header, padded, strict=False) if c})
            if any(cell.strip() for cell in cells[len(header) :]):
                raise row.problem(
                    f"{len(cells)} cells under {len(header)} columns; "
                    f"put quotes around a cell that holds {separator!r}"
                )
            rows.append(row)
    return rows


def write_sheet(
    path: str | os.PathLike[str],
    columns: Sequence[str],
    rows: Iterable[Mapping[str, object]],
    separator: str = ",",
) -> None:
    """A missing or None cell is empty, a structured one is JSON, and a formula is kept as text."""
    sheet = io.StringIO()
    csv.writer(sheet, delimiter=separator).writerow(columns)
    # Quoted, so that a spreadsheet set to another separator cannot split a formula off a cell.
    writer = csv.writer(sheet, delimiter=separator, quoting=csv.QUOTE_ALL)
    writer.writerows([_guard(row.get(c)) for c in columns] for row in rows)
    text = storable(sheet.getvalue())
    try:
        # Excel shows UTF-8 properly only after a byte order mark.
        Path(path).write_text(text, "utf-8" if text.isascii() else "utf-8-sig", newline="")
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror}") from None


def _guard(value: object) -> str:
    text = "" if value is None else as_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _read_text(path: Path) -> str:
    not_utf8 = InputError(f'{path} is not UTF-8 text; save it from the spreadsheet as "CSV UTF-8"')
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise not_utf8 from None
    if "\0" in text:
        raise not_utf8
    return text


@contextmanager
def cells_up_to(length: int) -> Iterator[None]:
    """The csv module's limit on a cell is shared by the whole process, so it is put back."""
    with _limit_lock:
        before = csv.field_size_limit(max(length, csv.field_size_limit()))
        try:
            yield
        finally:
            csv.field_size_limit(before)


def _records(name: str, text: str, separator: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the line it starts on."""
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: a quoted cell is not closed properly ({error})") from None


def _column_names(cells: Sequence[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.strip().lstrip("\ufeff").lower()) for cell in cells]


def _find_header(
    name: str, text: str, separators: str, required: Sequence[str]
) -> tuple[str, int, list[str]]:
    """The separator, line and column names of the row that looks most like the header."""
    candidates = [
        (separator, line, _column_names(cells))
        for separator in separators
        for line, cells in islice(_records(name, text, separator, strict=False), _HEADER_WITHIN_ROWS)
    ]
    if not candidates:
        raise InputError(f"{name} is empty")

    def likeness(candidate: tuple[str, int, list[str]]) -> tuple[int, bool, int, int]:
        _, line, names = candidate
        named = sum(map(bool, names))
        # A title has one cell, and may be the very word that names a column.
        return len(set(required) & set(names)), named > 1, -line, named

    separator, line, header = max(candidates, key=likeness)
    if missing := [column for column in required if column not in header]:
        raise InputError(
            f"{name}, line {line}: no column named {' or '.join(map(repr, missing))}; "
            f"the columns are {one_line(', '.join(filter(None, header)), 200)}"
        )
    return separator, line, header
