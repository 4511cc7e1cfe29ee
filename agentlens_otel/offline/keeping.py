"""Keeping runs for later: a batch as a dataset, or for labelling."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agentlens_otel.config import Config
from agentlens_otel.datasets import write_dataset
from agentlens_otel.errors import InputError
from agentlens_otel.offline.evaluation import Evaluation
from agentlens_otel.store.database import Database


def refuse_bad_target(target: Path | None, inputs: Sequence[str]) -> None:
    """Called before the work, whose result would otherwise have nowhere to go."""
    if target is None:
        return
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: there is no folder {target.parent}")
    if any(target.resolve() == Path(each).resolve() for each in inputs):
        raise InputError(f"cannot write {target}: it is also an input")


def save_runs(path: Path, evaluation: Evaluation) -> None:
    """A run from a trace file has no id, so it is named by its request, which pairs it with others."""
    examples, seen = [], Counter[str]()
    for case in evaluation.cases:
        example = case.example
        if not example.case.id:
            case_id = case.request_key or f"{example.run.trace_id}-{example.run.span_id}"
            seen[case_id] += 1
            example = replace(example, case=replace(example.case, id=case_id), repetition=seen[case_id])
        examples.append(example)
    write_dataset(path, examples)


def draw_spot_check(db: Database, config: Config, evaluation: Evaluation) -> Evaluation:
    """The evaluation, with a note of what was drawn."""
    from agentlens_otel.review.batch import spot_check_batch

    judged = [(case.example.run, case.example.case, case.results) for case in evaluation.cases]
    waiting = spot_check_batch(db, config, judged, time.time())
    note = f"judged runs that wait for a label: {waiting}; `agentlens-otel review export` writes the sheet."
    return replace(evaluation, notes=[*evaluation.notes, note])
