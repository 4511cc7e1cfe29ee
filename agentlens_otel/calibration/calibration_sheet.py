"""Calibration from a sheet that holds both people's labels and a judge's verdicts."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentlens_otel.calibration.calibration import Calibration, Pair, calibrate
from agentlens_otel.errors import InputError
from agentlens_otel.review.label_text import pass_or_fail
from agentlens_otel.review.sheet import labeller_of
from agentlens_otel.sheets import SheetRow, parse_number, read_sheet
from agentlens_otel.text import one_line
from agentlens_otel.trust.agreement import Kind

_ORDERS = ("judge_ab", "judge_ba")
_CHOICES = ("a", "b", "tie")
_SUMMARIES = ("total", "sum", "average", "mean")
_NO_VERDICT = ("", "error", "skipped")


def calibrate_sheet(path: str | os.PathLike[str], top: int | None = None) -> Calibration:
    """The kind of label is told from the cells, and so is the scale unless its `top` is given."""
    rows = read_sheet(path, ["human"])
    if not rows:
        raise InputError(f"{path} has no rows below its header")
    judge_columns = _judge_columns(path, list(rows[0].cells))
    people_columns = sorted(column for column in rows[0].cells if re.fullmatch(r"human(_?\d)?", column))
    labelled = [row for row in rows if any(map(row.text, people_columns))]
    usable = [row for row in labelled if all(row.text(c).lower() not in _NO_VERDICT for c in judge_columns)]
    if not usable:
        raise InputError(f"{path}: no row has both a human label and a judge's verdict")
    if (last := _name(usable[-1])).lower() in _SUMMARIES:
        raise usable[-1].problem(f"{last!r} looks like a summary of the rows above; remove that row")
    cells = [text for row in usable for c in (*people_columns, *judge_columns) if (text := row.text(c))]
    kind = "pairwise" if len(judge_columns) == 2 else "ordinal" if top else _kind(cells)
    top = top or (10 if any((parse_number(cell) or 0) > 5 for cell in cells) else 5)
    pairs = [
        Pair(
            _name(row),
            [_value(row, column, kind, top) for column in people_columns if row.text(column)],
            [_value(row, column, kind, top) for column in judge_columns],
            row.text("reason") or row.text("reasoning") or None,
        )
        for row in usable
    ]
    if kind == "ordinal":
        _refuse_shares(path, pairs)
    left_out = {
        "without a label": len(rows) - len(labelled),
        "without a verdict": len(labelled) - len(usable),
    }
    calibration = calibrate(kind, _merged(usable, pairs), top=top, left_out=left_out)
    if any(calibration.agreement.figures[name] is None for name in calibration.agreement.bars):
        raise InputError(f"{path}: {calibration.agreement.problem}")
    return replace(calibration, unit="pair" if kind == "pairwise" else "run")


def _judge_columns(path: str | os.PathLike[str], columns: Sequence[str]) -> Sequence[str]:
    for wanted in (_ORDERS, ("judge",)):
        if set(wanted) <= set(columns):
            return wanted
    if "item" in columns and "trace_id" in columns:
        raise InputError(
            f"{path} is a blind sheet: `review import` it, then use `calibrate --evaluator NAME`"
        )
    raise InputError(
        f"{path}: no column named 'judge', nor 'judge_ab' and 'judge_ba'; "
        f"the columns are {one_line(', '.join(columns), 200)}"
    )


def _kind(cells: Sequence[str]) -> Kind:
    """By the commonest sort of cell, so that it is the odd one out that gets refused."""
    votes: Counter[Kind] = Counter({"binary": 0})
    for cell in cells:
        number = parse_number(cell)
        if cell.lower() in _CHOICES:
            votes["pairwise"] += 1
        elif number is not None and number not in (0, 1):
            votes["ordinal"] += 1
        # A 1 is both a pass and a score.
        elif number != 1 and pass_or_fail(cell):
            votes["binary"] += 1
    return votes.most_common(1)[0][0]


def _value(row: SheetRow, column: str, kind: Kind, top: int) -> Any:
    text = row.text(column)
    if kind == "binary" and (outcome := pass_or_fail(text)):
        return outcome
    if kind == "pairwise" and text.lower() in _CHOICES:
        return text.lower()
    if kind == "ordinal" and (score := parse_number(text)) is not None and 0 <= score <= top:
        return score
    expected = {"binary": "pass or fail", "pairwise": "a, b or tie", "ordinal": f"a score up to {top}"}[kind]
    item = f" ({one_line(row.text('id'), 40)})" if row.text("id") else ""
    raise row.problem(f"unknown label {one_line(text, 40)!r} under {column}{item}; expected {expected}")


def _refuse_shares(path: str | os.PathLike[str], pairs: Sequence[Pair]) -> None:
    """On a scale of 0 to 1 every score is within one point, which would flatter any judge."""
    for side, scores in (
        ("human", {score for pair in pairs for score in pair.people}),
        ("judge", {pair.judge[0] for pair in pairs}),
    ):
        if len(scores) > 1 and max(scores) <= 1:
            raise InputError(
                f"{path}: the {side} scores run from 0 to 1; give both on a scale of 1-5 or 1-10"
            )


def _name(row: SheetRow) -> str:
    return row.text("id") or row.text("trace_id") or f"line {row.line}"


def _merged(rows: Sequence[SheetRow], pairs: Sequence[Pair]) -> list[Pair]:
    """Rows with one id are one item, labelled by several people."""
    items: dict[tuple[str, str], Pair] = {}
    lines: dict[tuple[str, str], dict[str, int]] = {}
    for row, pair in zip(rows, pairs, strict=True):
        item, person = (pair.id, row.text("span_id")), labeller_of(row)
        people = lines.setdefault(item, {})
        if person in people:
            # Ids that a spreadsheet rounded to one value are the likelier cause, so say that first.
            row.id("id")
            raise row.problem(
                f"the id {one_line(pair.id, 40)!r} is also on line {people[person]}; "
                "if two people labelled it, name them in a labeller column"
            )
        if item in items and items[item].judge != pair.judge:
            raise row.problem(f"the judge's verdict differs from that on line {min(people.values())}")
        people[person] = row.line
        items[item] = (
            replace(items[item], people=[*items[item].people, *pair.people]) if item in items else pair
        )
    return list(items.values())
