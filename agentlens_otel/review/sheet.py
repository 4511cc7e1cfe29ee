"""The blind label sheet: writing the queue out, and reading people's labels back."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from agentlens_otel.errors import InputError
from agentlens_otel.model import Conversation, Run, ToolCall
from agentlens_otel.redaction import Redactor
from agentlens_otel.review.judges import choose
from agentlens_otel.review.label_text import ParsedLabel, read_label
from agentlens_otel.review.queue import Item, ReviewQueue
from agentlens_otel.sheets import SheetRow, read_sheet, write_sheet
from agentlens_otel.store.database import Database
from agentlens_otel.store.draws import Draws
from agentlens_otel.store.labels import Labels, judged_in_trace
from agentlens_otel.store.results import RunKey
from agentlens_otel.text import as_text, one_line

LABELLER_COLUMNS = ("labeller", "labeler", "annotator", "rater")
_IDS = ("trace_id", "span_id", "version")
_NOTE_COLUMNS = ("note", "notes", "comment", "comments")
_CONTENT = ("system", "conversation", "history", "input", "tools", "context", "expected", "output")
# Excel spills a cell of more than 32,767 characters into the rows below.
_LONGEST_CELL = 30_000
_NUMBER_LIKE = re.compile(r"\d+(?:[.,]\d+)?(?:e\+?\d+)?|inf")


def export_sheet(path: str | os.PathLike[str], queue: ReviewQueue, items: Sequence[Item]) -> None:
    rows = [_row(queue, item) for item in items]
    always = () if any(isinstance(item.run, Conversation) for item in items) else ("input", "output")
    content = [name for name in _CONTENT if name in always or any(row[name] for row in rows)]
    write_sheet(
        path, ["item", "trace_id", "span_id", "evaluator", "version", *content, "human", "note"], rows
    )


def _row(queue: ReviewQueue, item: Item) -> dict[str, str]:
    run, expected = item.run, item.case and item.case.expected
    content = {
        "system": run.system,
        "history": "\n".join(f"{turn.role}: {turn.content}" for turn in run.history),
        "input": run.input,
        "tools": "\n".join(map(_tool_line, run.tools)),
        "context": "\n\n".join(run.context),
        "expected": None if expected is None else as_text(expected),
        "output": run.output,
        "conversation": None,
    }
    if isinstance(run, Conversation):
        content |= dict.fromkeys(("history", "input", "tools", "output")) | {"conversation": _turns(run)}
    ids = (*item.key, queue.version)
    return {
        # The ids again, in a form that no spreadsheet takes for a number.
        "item": "/".join(("run", *ids)),
        **dict(zip(_IDS, ids, strict=True)),
        "evaluator": queue.evaluator,
        **{name: _fitted(text or "") for name, text in content.items()},
    }


def _turns(conversation: Conversation) -> str:
    opening = ["[earlier turns were not kept]"] if conversation.partial else []
    opening += [f"{turn.role}: {turn.content}" for turn in conversation.runs[0].history]
    return "\n\n".join([*opening, *map(_turn, conversation.runs)])


def _turn(run: Run) -> str:
    tools = (f"tool: {_tool_line(call)}" for call in run.tools)
    return "\n".join([f"user: {run.input or ''}", *tools, f"assistant: {run.output or '[no answer]'}"])


def _tool_line(call: ToolCall) -> str:
    arguments = "" if call.arguments is None else as_text(call.arguments)
    result = "" if call.result is None else f" -> {as_text(call.result)}"
    return f"{call.name}({arguments}){result}{' [failed]' if call.error else ''}"


def _fitted(text: str) -> str:
    if len(text) <= _LONGEST_CELL:
        return text
    half = _LONGEST_CELL // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


def refuse_to_lose_labels(db: Database, path: str | os.PathLike[str], redactor: Redactor) -> None:
    """An export overwrites only a label sheet, and only if the store has every label in it."""
    if not Path(path).is_file() or not Path(path).stat().st_size:
        return
    try:
        rows = read_sheet(path, ["trace_id", "human"])
    except InputError as error:
        raise InputError(f"will not overwrite what may hold labels: {error}. Name another --out") from None

    def is_stored(row: SheetRow) -> bool:
        try:
            key, queue, said = _read_row(db, row, None)
        except InputError:
            return False
        # Under anyone's name, as `--labeller` leaves no mark on the sheet.
        labels = Labels(db).of_run(key, queue.evaluator, queue.version)
        note = _note_of(row)
        return any(
            said == (each.outcome, each.grade, each.scale)
            and (note is None or each.note in (note, redactor.text(note)))
            for each in labels
        )

    if not all(is_stored(row) for row in rows if row.text("human") or _note_of(row)):
        raise InputError(
            f"{path} holds labels that are not imported; `review import` it, or name another --out"
        )


def _read_row(db: Database, row: SheetRow, evaluator: str | None) -> tuple[RunKey, ReviewQueue, ParsedLabel]:
    ids = _ids(row)
    try:
        key, name, version = _find(db, *ids, row.text("evaluator") or evaluator)
        queue = ReviewQueue(db, name, version)
        return key, queue, read_label(row.text("human"), queue.scale(key))
    except InputError as error:
        raise row.problem(str(error)) from None


def labeller_of(row: SheetRow) -> str:
    return next(filter(None, map(row.text, LABELLER_COLUMNS)), "")


def _note_of(row: SheetRow) -> str | None:
    return next(filter(None, map(row.text, _NOTE_COLUMNS)), None)


def import_sheet(
    db: Database,
    path: str | os.PathLike[str],
    now: float,
    redactor: Redactor,
    *,
    evaluator: str | None = None,
    labeller: str = "",
) -> dict[str, int]:
    """Store every label or none. Counts the `new`, `changed`, `unchanged`, `blank` and `hand_picked` rows."""
    rows = read_sheet(path, ["trace_id", "human"])
    counts = Counter(dict.fromkeys(("new", "changed", "unchanged", "blank", "hand_picked"), 0))
    seen: dict[tuple[object, ...], tuple[int, object]] = {}
    with db.transaction():
        for row in rows:
            if not (text := row.text("human")):
                counts["blank"] += 1
                if _note_of(row):
                    counts["notes_without_label"] += 1
                continue
            key, queue, label = _read_row(db, row, evaluator)
            name, version, person = queue.evaluator, queue.version, labeller_of(row) or labeller
            line, earlier = seen.setdefault((key, name, version, person), (row.line, label))
            if earlier != label:
                raise row.problem(
                    f"line {line} gives this run another label; name two people in a labeller column"
                )
            try:
                counts[
                    queue.label(key, text, now, labeller=person, note=_note_of(row), redactor=redactor)
                ] += 1
            except InputError as error:
                raise row.problem(str(error)) from None
            counts["hand_picked"] += not Draws(db, name, version).holds(key)
    return dict(counts)


def _ids(row: SheetRow) -> tuple[str, str, str]:
    """Trace, span and version. One that a spreadsheet has turned into a number is taken from `item`."""
    originals = dict(zip(_IDS, row.text("item").lower().split("/")[1:], strict=False))
    trace_id, span_id, version = (
        originals[name]
        if _was_rounded(originals.get(name, ""), row.text(name).lower())
        else row.id(name).lower()
        for name in _IDS
    )
    return trace_id, span_id, version


def _was_rounded(original: str, cell: str) -> bool:
    if not (_NUMBER_LIKE.fullmatch(original) and _NUMBER_LIKE.fullmatch(cell)):
        return False
    # A spreadsheet drops leading zeros and keeps 15 digits.
    fifteen_digits = not cell.startswith("0") and cell == original[:15].ljust(len(original), "0")
    return len(cell) != len(original) or "+" in cell or fifteen_digits


def _find(
    db: Database, trace_id: str, span_id: str, version: str, evaluator: str | None
) -> tuple[RunKey, str, str]:
    """The run, judge and version that a row means. All but the trace may be left out where there is one."""
    found = judged_in_trace(db, trace_id)
    if not found:
        raise InputError(f"unknown trace id {one_line(trace_id, 40)!r}: this store has no judged run with it")
    found = [each for each in found if span_id in ("", each.span_id)]
    if not found:
        raise InputError(f"trace {trace_id} has no judged run with the span id {one_line(span_id, 40)!r}")
    name = choose(evaluator, {each.evaluator for each in found}, f"trace {trace_id}")
    found = [each for each in found if each.evaluator == name and version in ("", each.version)]
    if not found:
        raise InputError(f"no version {one_line(version, 40)!r} of {name} judged trace {trace_id}")
    if len({each.span_id for each in found}) > 1:
        raise InputError(f"trace {trace_id} holds several runs; name one in a span_id column")
    return (trace_id, found[0].span_id), name, found[0].version
