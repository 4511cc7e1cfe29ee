"""The labelled runs as a lasting test of the judge: finding, saving and loading them."""

from __future__ import annotations

import os
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentlens_otel.calibration.calibration import Calibrated, calibrate_verdicts, calibration_of
from agentlens_otel.calibration.labelled_run import Member
from agentlens_otel.config import Config
from agentlens_otel.datasets import Example, read_dataset, write_dataset
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.evaluators.scale import Scale, scale_of
from agentlens_otel.model import Case, EvalResult, Run, Scope
from agentlens_otel.redaction import Redactor
from agentlens_otel.review.batch import keep_offline_run
from agentlens_otel.review.judges import judges_by_name, stored_judge
from agentlens_otel.review.label_text import ParsedLabel, read_label
from agentlens_otel.review.rubrics import carry_over_offer
from agentlens_otel.sheets import parse_number
from agentlens_otel.store.database import Database
from agentlens_otel.store.labels import Label, Labels, LabelsByRun
from agentlens_otel.store.rates import versions
from agentlens_otel.store.turn_reader import TurnReader
from agentlens_otel.text import storable

DATASET_LABELLER = "(dataset)"


def stored_set(
    db: Database,
    evaluator: str,
    version: str,
    labelled: LabelsByRun | None = None,
    scope: Scope | None = None,
) -> list[Member]:
    """With the verdicts of `version`. The default is every labelled run, whatever the criteria."""
    labels, turns = Labels(db), TurnReader(db)
    verdicts = labels.verdicts(evaluator).get(version, {})
    scope = scope or next((each.scope for each in versions(db) if each[:2] == (evaluator, version)), "run")
    if labelled is None:
        labelled = labels.by_run(evaluator, version) | labels.under_other_rubrics(evaluator, version)
    return [
        Member(stored, labels.case(key), people, verdicts.get(key))
        for key, people in labelled.items()
        if (stored := turns.stored_subject(key, scope))
    ]


def labels_to_test_on(db: Database, evaluator: str, version: str) -> LabelsByRun:
    """Those that can measure the version or, while it has none, those given under other criteria."""
    labels = Labels(db)
    if labels.by_run(evaluator, version):
        found = labels.fair_test(evaluator, version)
    elif not (found := labels.under_other_rubrics(evaluator, version)):
        raise InputError(f"{evaluator} has no labels yet; draw runs to label with `review export`")
    tuned = labels.tuned_on(evaluator, version)
    if found.keys() <= tuned:
        raise InputError(
            f"version {version} of {evaluator} was tuned on all its labels; draw more with `review export`"
        )
    return {key: people for key, people in found.items() if key not in tuned}


def stored_calibration(db: Database, config: Config, name: str | None, version: str | None) -> Calibrated:
    """Of the configuration's version where it has one, so that an old version cannot pass a gate for it."""
    stored = stored_judge(db, name, version)
    name, configured = stored.evaluator, None if version else judges_by_name(config, db).get(stored.evaluator)
    version = (
        configured.version if configured and configured.model_name and config.evaluators else stored.version
    )
    labels, calibration = Labels(db), calibration_of(db, name, version)
    others = len(labels.under_other_rubrics(name, version))
    if calibration is None:
        verdicts = labels.verdicts(name).get(version, {})
        tuned = len(labels.tuned_on(name, version))
        borrowed = calibrate_verdicts(labels_to_test_on(db, name, version), verdicts, tuned_on=tuned)
        calibration = borrowed and replace(borrowed, is_borrowed=True)
    if calibration:
        return Calibrated(calibration, name, version, to_carry_over=others)
    raise InputError(
        f"version {version} of {name} has scored no labelled run; "
        "add --rescore to score them, or name an earlier --version"
        + (f". {carry_over_offer(name, version, others)}" if others else "")
    )


def save_set(path: str | os.PathLike[str], members: Sequence[Member]) -> None:
    write_dataset(path, map(_example, members))


def _example(member: Member) -> Example:
    columns: dict[str, Any] = {"human": member.human}
    if len(scales := {label.scale for label in member.labels}) == 1 and None not in scales:
        grades = [label.grade or 0 for label in member.labels]
        columns |= {"human_score": statistics.fmean(grades), "human_scale": scales.pop()}
    if notes := [label.note for label in member.labels if label.note]:
        columns["note"] = "\n".join(notes)
    if verdict := member.earlier:
        columns |= {"judge": verdict.outcome, "judge_version": verdict.version}
        if scale := scale_of(verdict):
            columns |= {"judge_score": verdict.details["raw_score"], "judge_scale": scale.top}
    case = member.case or Case()
    # Several runs of one case may be labelled, and a dataset's ids must differ.
    name = "-".join(member.stored.key) if not case.id else f"{case.id}-{member.stored.key[1][:6]}"
    return Example(replace(case, id=name), member.stored.run, columns)


def load_set(
    db: Database, config: Config, path: str | os.PathLike[str], judge: Judge, now: float
) -> list[Member]:
    """A dataset's labelled cases. They join the store, where `compare` looks for a calibration."""
    read, evaluator, scale = [], judge.name, judge.grading
    for example in read_dataset(path, required=("output", "human")):
        cells = {str(k).strip().lower(): str(v).strip() for k, v in example.extra.items() if v is not None}
        if cells.get("human"):
            try:
                human, earlier = _label_in(cells, "human", scale), _earlier(cells, evaluator, scale)
            except InputError as error:
                raise InputError(f"{example.where}: {error}") from None
            read.append((example, human, earlier, cells.get("note") or None))
    if not read:
        raise InputError(f"{path}: the human column is empty")
    members, redactor = [], Redactor(config.redact)
    with db.transaction():
        for example, (outcome, grade, top), earlier, note in read:
            run = example.run
            key = run.trace_id or "", run.span_id or ""
            stored = TurnReader(db).stored_subject(key, judge.scope)
            if stored is None or _content(stored.run) != _content(run):
                stored = keep_offline_run(db, config, run, example.case, now)
            label = Label(
                *stored.key,
                evaluator,
                judge.version,
                DATASET_LABELLER,
                outcome,
                grade,
                top,
                "hand",
                note and storable(redactor.text(note)),
            )
            # The file's case, not the store's: someone may have added or changed the expected answer.
            _, case = redactor.run_and_case(run, example.case)
            members.append(Member(stored, case, [label], earlier))
    return members


def _content(run: Run) -> tuple[object, ...]:
    return run.system, [*run.history], run.input, [*run.context], [*run.tools], run.output


def _label_in(cells: Mapping[str, str], column: str, scale: Scale | None) -> ParsedLabel:
    label = read_label(cells[column], scale)
    score, top = (parse_number(cells.get(f"{column}_{part}", "")) for part in ("score", "scale"))
    return ParsedLabel(label.outcome, score, int(top)) if score is not None and top else label


def _earlier(cells: Mapping[str, str], evaluator: str, scale: Scale | None) -> EvalResult | None:
    if not cells.get("judge"):
        return None
    label = _label_in(cells, "judge", scale)
    details = Scale.up_to(label.scale).details(label.grade or 0) if label.scale else {}
    version = cells.get("judge_version") or "in the file"
    return EvalResult(evaluator, passed=label.outcome == "pass", details=details, version=version)
