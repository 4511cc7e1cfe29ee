"""Keeping offline runs for labelling, outside every production rate."""

from __future__ import annotations

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from agentlens_otel.config import Config
from agentlens_otel.model import Case, EvalResult, Run
from agentlens_otel.redaction import Redactor
from agentlens_otel.review.queue import ReviewQueue
from agentlens_otel.store.database import Database
from agentlens_otel.store.draws import Draws
from agentlens_otel.store.labels import Labels
from agentlens_otel.store.results import Kept, Results, RunKey, StoredRun
from agentlens_otel.store.slices import slice_of
from agentlens_otel.text import as_text
from agentlens_otel.trust.drawing import Candidate, draw


def offline_key(run: Run, case: Case | None) -> RunKey:
    """The span id comes from the content, so an offline copy never takes the place of a live run."""
    content = [case and (case.id, case.expected), run.span_id, run.input, run.output]
    content += [repr(part) for part in (run.tools, run.context, run.history)]
    digest = hashlib.sha256(as_text(content).encode(errors="replace")).hexdigest()
    return (run.trace_id or digest[16:48]).lower(), digest[:16]


def keep_offline_run(db: Database, config: Config, run: Run, case: Case | None, now: float) -> StoredRun:
    key = offline_key(run, case)
    kept, kept_case = Redactor(config.redact).run_and_case(run, case or Case())
    stored = StoredRun(
        kept.replace(trace_id=key[0], span_id=key[1]),
        now,
        slice_of(run, config.dimensions),
        kept=Kept("offline"),
    )
    Results(db).add_run(stored)
    if case:
        Labels(db).put_case(key, kept_case)
    return stored


def keep_outside_rates(db: Database, stored: StoredRun, result: EvalResult, now: float) -> None:
    results = Results(db)
    results.add_version(
        result.evaluator, result.version, is_judge=True, model=result.model, now=now, scope=result.scope
    )
    results.add_result(stored, replace(result, probability=None), now)


def spot_check_batch(
    db: Database, config: Config, judged: Sequence[tuple[Run, Case | None, Sequence[EvalResult]]], now: float
) -> int:
    """Queue `review.spot_check` of each judge's verdicts, and say how many wait. Checks are passed over."""
    verdicts: dict[tuple[str, str], dict[RunKey, tuple[Run, Case | None, EvalResult]]] = defaultdict(dict)
    for run, case, results in judged:
        key = offline_key(run, case)
        for result in results:
            if result.passed is not None and (result.model or result.prompt):
                verdicts[result.evaluator, result.version][key] = run, case, result
    queued = 0
    with db.transaction():
        for version, runs in verdicts.items():
            wanted = min(config.review.per_day, math.ceil(round(config.review.spot_check * len(runs), 6)))
            drawn = draw(
                [Candidate(key, bool(result.passed), 1.0) for key, (*_, result) in runs.items()], wanted
            )
            for key in drawn:
                run, case, result = runs[key]
                keep_outside_rates(db, keep_offline_run(db, config, run, case, now), result, now)
            ReviewQueue(db, *version).add(drawn)
            queued += len(drawn.keys() - Draws(db, *version).answered())
    return queued
