"""Keeping runs for later: a batch as a dataset, or for labelling."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agentlens_otel.config import Config
from agentlens_otel.datasets import write_dataset
from agentlens_otel.errors import InputError
from agentlens_otel.offline.conversations import conversation_of
from agentlens_otel.offline.evaluation import Evaluation
from agentlens_otel.offline.scoring import loaded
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
    ids: dict[int, str] = {}
    for turns in evaluation.conversations:
        asked = Counter[str]()
        for case in turns:
            run = case.example.run
            key = case.request_key or f"{run.trace_id}-{run.span_id}"
            asked[key] += 1
            # One id twice in a conversation would read back as a repetition of the conversation.
            ids[id(case)] = key if asked[key] == 1 else f"{key}-{asked[key]}"
    examples, seen = [], Counter[str]()
    for case in evaluation.cases:
        example = loaded(case.example)
        if not example.case.id:
            case_id = ids[id(case)]
            seen[case_id] += 1
            example = replace(example, case=replace(example.case, id=case_id), repetition=seen[case_id])
        examples.append(example)
    write_dataset(path, examples)


def draw_spot_check(db: Database, config: Config, evaluation: Evaluation) -> Evaluation:
    """The evaluation, with a note of what was drawn."""
    from agentlens_otel.review.batch import spot_check_batch

    judged = []
    for turns in evaluation.conversations:
        for case in turns:
            example = case.example
            judged.append((example.run, example.case, [r for r in case.results if r.scope == "run"]))
        if on_whole := [result for result in turns[-1].results if result.scope == "conversation"]:
            whole = conversation_of([case.example for case in turns], config.limits.conversation_turns)
            judged.append((whole, turns[-1].example.case, on_whole))
    waiting = spot_check_batch(db, config, judged, time.time())
    note = f"judged runs that wait for a label: {waiting}; `agentlens-otel review export` writes the sheet."
    return replace(evaluation, notes=[*evaluation.notes, note])
