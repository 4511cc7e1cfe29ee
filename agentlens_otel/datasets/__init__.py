"""Datasets: cases and the runs that answered them, as JSON Lines or CSV."""

import ast
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agentlens_otel.config.settings import validate
from agentlens_otel.datasets.columns import Columns
from agentlens_otel.errors import InputError
from agentlens_otel.model import Case, Run, ToolCall
from agentlens_otel.model.history import chat_messages, history_of
from agentlens_otel.model.run import made_up_id
from agentlens_otel.sheets import SheetRow, parse_number, read_sheet, write_sheet
from agentlens_otel.text import one_line

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_ALWAYS_WRITTEN = ("id", "input", "output")
_LABEL_LENGTH = 128
_LIST_COLUMNS = ("context", "history", "tools", "tags", "span_errors", "timeline", "available_tools")


@dataclass(frozen=True, slots=True)
class Example:
    """One row of a dataset. `extra` holds the columns that mean nothing to evaluators, such as `human`."""

    case: Case
    run: Run
    extra: Mapping[str, Any] = field(default_factory=dict)
    # Counts up from 1 where a case was run several times.
    repetition: int = 1
    # The file and line it came from, for messages.
    where: str = field(default="", compare=False)


def read_dataset(path: str | os.PathLike[str], *, required: Sequence[str] = ("output",)) -> list[Example]:
    """Read a whole file, or refuse it with file and line. `required` is beside `id` and `input`."""
    file = Path(path)
    examples = [read_example(record, where, required) for where, record in dataset_records(file, required)]
    if not examples:
        raise InputError(f"{file} has no cases")
    refuse_repeated_ids(examples)
    return examples


def dataset_records(path: Path, required: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Each row, unchecked, with its file and line."""
    if path.suffix.lower() not in _SEPARATORS:
        return _json_records(path)
    rows = read_sheet(path, ["id", "input", *required])
    return ((f"{path}, line {row.line}", _sheet_record(row)) for row in rows)


def refuse_repeated_ids(examples: Iterable[Example]) -> None:
    seen: dict[tuple[str, int], str] = {}
    for example in examples:
        key = example.case.id, example.repetition
        if key in seen:
            raise InputError(f"{example.where}: the id {example.case.id!r} is already used at {seen[key]}")
        seen[key] = example.where


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _json_records(path: Path) -> Iterator[tuple[str, Any]]:
    """The values of a JSON Lines file, or the items of one JSON list, each with its file and line."""
    text, decoder = read_text(path), json.JSONDecoder()
    in_list = text.lstrip().startswith("[") and text.rstrip().endswith("]")
    body = text.replace("[", " ", 1).rstrip()[:-1] if in_list else text
    value_start = re.compile(r"[^\s,\ufeff]")
    line, counted, position = 1, 0, 0
    while found := value_start.search(body, position):
        line += body.count("\n", counted, found.start())
        counted = found.start()
        try:
            record, position = decoder.raw_decode(body, found.start())
        except (ValueError, RecursionError) as error:
            cause = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else "too large"
            raise InputError(f"{path}, line {line}: not valid JSON: {cause}") from None
        yield f"{path}, line {line}", record


def read_example(record: Any, where: str, required: Sequence[str]) -> Example:
    if not isinstance(record, Mapping):
        raise InputError(f"{where}: expected an object with the keys id, input and output")
    known, extra = {}, {}
    for key, value in record.items():
        name = str(key).strip().lower()
        if name in known:
            raise InputError(f"{where}: {name!r} is given twice")
        if name in Columns.model_fields:
            known[name] = value
        else:
            extra[key] = value
    for name in ("id", "input", *required):
        if name not in known and name not in extra:
            raise InputError(
                f"{where}: no {name!r}; the keys are {one_line(', '.join(map(str, record)), 200)}"
            )
    if known["id"] is None or not str(known["id"]).strip():
        raise InputError(f"{where}: the id is empty")
    row = validate(Columns, known, where)
    values = row.model_dump(exclude={"id", "expected", "tags", "repetition"}, exclude_none=True)
    values["history"] = history_of(values.get("history", ()))
    run = _with_matching_steps(Run(**values), where)
    tags = dict.fromkeys(tag.strip() for tag in row.tags if tag.strip())
    case = Case(row.id.strip(), row.input, row.expected, tuple(tags))
    return Example(case, run, extra, row.repetition, where)


def _with_matching_steps(run: Run, where: str) -> Run:
    """A timeline written by hand may go without ids, and may stand in for `tools` and `context`."""
    if not run.timeline:
        return run
    called = [step for step in run.timeline if step.kind == "tool"]
    if run.tools and [step.name for step in called] != [call.name for call in run.tools]:
        raise InputError(
            f"{where}: `tools` and the tool steps of `timeline` are not the same calls in the same order; "
            "make them agree, or remove one of the two"
        )
    found = (step.output for step in run.timeline if step.kind == "retrieval" and step.output)
    return run.replace(
        tools=run.tools
        or [ToolCall(step.name, step.input, step.output, bool(step.error)) for step in called],
        context=run.context
        or [text for each in found for text in (each if isinstance(each, list) else [each])],
        timeline=[
            step if step.span_id else replace(step, span_id=made_up_id(run.span_id, number), has_span=False)
            for number, step in enumerate(run.timeline)
        ],
    )


def _sheet_record(row: SheetRow) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for column, cell in row.cells.items():
        if column not in Columns.model_fields:
            record[column] = cell
        elif not cell.strip():
            record[column] = None
        elif column in ("id", "trace_id", "span_id"):
            record[column] = row.id(column)
        elif column == "cost_usd" and (cost := parse_number(cell.strip())) is not None:
            record[column] = cost
        elif column in (*_LIST_COLUMNS, "expected", "attributes"):
            record[column] = _structured(cell)
            if isinstance(record[column], str) and _must_be_json(column, cell):
                raise row.problem(f"{column} is not valid JSON: {one_line(cell, 60)}")
        else:
            record[column] = cell if column in ("input", "output", "system") else cell.strip()
    # Such as a spreadsheet's totals. A traced run may really hold no content.
    if record["id"] and not any(map(record.get, ("input", "output", "trace_id"))):
        raise row.problem(f"{record['id']!r} has neither input nor output; remove it if it is no case")
    return record


def _must_be_json(column: str, cell: str) -> bool:
    """A passage or an expected answer may begin with a bracket; a tag or a tool's name does not."""
    return column in ("history", "attributes", "timeline") or (
        column in ("tags", "tools", "available_tools") and cell.strip()[0] in "[{"
    )


def _structured(cell: str) -> Any:
    """A list or mapping, as JSON or as pandas writes it; any other cell is text."""
    if cell.strip()[0] in "[{":
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(value := parse(cell.strip()), list | dict):
                    return value
    return cell


def write_dataset(path: str | os.PathLike[str], examples: Iterable[Example]) -> None:
    """By the name: `.csv`, `.tsv`, `.json` (a list), else JSON Lines. `read_dataset` reads it back."""
    file, records = Path(path), [_record(example) for example in examples]
    suffix = file.suffix.lower()
    if suffix in _SEPARATORS:
        columns = dict.fromkeys([*_ALWAYS_WRITTEN, *(column for record in records for column in record)])
        write_sheet(file, list(columns), records, _SEPARATORS[suffix])
        return
    lines = [json.dumps(each, ensure_ascii=False, default=str) for each in records]
    if suffix == ".json":
        lines = ["[", ",\n".join(lines), "]"]
    write_text(file, "".join(f"{line}\n" for line in lines))


def write_text(path: Path, text: str) -> None:
    try:
        # A lone surrogate becomes its own JSON escape.
        path.write_text(text, "utf-8", "backslashreplace")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _record(example: Example) -> dict[str, Any]:
    case, run = example.case, example.run.to_stored() | {"history": chat_messages(example.run.history)}
    record = {
        "id": case.id,
        "input": run["input"] if case.input is None else case.input,
        "output": run["output"],
    }
    if case.expected is not None:
        record["expected"] = case.expected
    if example.repetition > 1:
        record["repetition"] = example.repetition
    for name, value in {"tags": list(case.tags), **run}.items():
        if name not in record and value is not None and value is not False and value != []:
            record[name] = value
    # The short ones are what `when:` asks about; a traced run's long ones repeat its content.
    attributes = example.run.attributes
    if kept := {
        key: value
        for key, value in attributes.items()
        if not example.run.spans or len(str(value)) <= _LABEL_LENGTH
    }:
        record["attributes"] = kept
    return record | {name: value for name, value in example.extra.items() if name not in record}
