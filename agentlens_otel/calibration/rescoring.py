"""Scoring the labelled runs with a changed judge, and setting it against the one it would replace."""

import asyncio
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace

from agentlens_otel.calibration.adoption import adoption_of
from agentlens_otel.calibration.asking import Asking, estimate
from agentlens_otel.calibration.calibration import Calibrated, calibrate_verdicts
from agentlens_otel.calibration.calibration_set import DATASET_LABELLER, labels_to_test_on, stored_set
from agentlens_otel.calibration.labelled_run import Member
from agentlens_otel.config import Config
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.evaluators.concurrency import map_bounded
from agentlens_otel.model import EvalResult
from agentlens_otel.review.batch import keep_outside_rates
from agentlens_otel.review.judges import stored_judge
from agentlens_otel.review.rubrics import is_reworded, set_aside_fitted
from agentlens_otel.store.database import Database
from agentlens_otel.store.labels import Labels
from agentlens_otel.store.rates import versions
from agentlens_otel.store.results import Results, RunKey


def set_to_rescore(db: Database, judge: Judge, version: str | None) -> list[Member]:
    """With the verdicts of `version`. That defaults to the one last in use, or else to the newest other."""
    labelled, verdicts = labels_to_test_on(db, judge.name, judge.version), Labels(db).verdicts(judge.name)
    first = stored_judge(db, judge.name, version).version
    others = (
        each
        for each in (first, *(each.version for each in versions(db) if each.evaluator == judge.name))
        if each != judge.version and labelled.keys() & verdicts.get(each, {})
    )
    return stored_set(db, judge.name, first if version else next(others, ""), labelled, judge.scope)


def rescore(db: Database, judge: Judge, members: Sequence[Member], config: Config, now: float) -> Calibrated:
    """The verdicts are stored outside every rate, as labelled runs are no fair sample of traffic."""
    results = asyncio.run(
        map_bounded(
            Asking(judge, config, db).ask, [member.subject for member in members], config.judge.concurrency
        )
    )
    scored = [
        (member, result) for member, result in zip(members, results, strict=True) if result.passed is not None
    ]
    if not scored:
        raise InputError(f"{judge.name} gave no verdict on any labelled run: {results[0].reason}")
    known = Labels(db)
    # A version that was tested before cannot have been fitted to the labels that have come since.
    if not (known.tuned_on(judge.name, judge.version) and judge.version in known.verdicts(judge.name)):
        set_aside_fitted(db, judge, {member.key: member.labels for member in members})
    tuned = known.tuned_on(judge.name, judge.version)
    labels = {member.stored.key: member.labels for member in members if member.stored.key not in tuned}
    new = calibrate_verdicts(
        labels, {member.stored.key: result for member, result in scored}, tuned_on=len(tuned)
    )
    if new is None:
        raise InputError(
            f"too few to tell: {judge.name} was reworded after these labels were given, and none that it "
            "scored is held out to test it on; draw more with `review export`"
        )
    new = replace(new, errors=[result.reason or "" for result in results if result.outcome == "error"])
    _store(db, judge, scored, now)
    earlier: dict[str, dict[RunKey, EvalResult]] = {}
    for member, _ in scored:
        if member.earlier and member.earlier.version != judge.version:
            earlier.setdefault(member.earlier.version, {})[member.stored.key] = member.earlier
    old = {version: calibrate_verdicts(labels, verdicts) for version, verdicts in earlier.items()}
    others = len(known.under_other_rubrics(judge.name, judge.version))
    before = max(earlier.values(), key=len, default={})
    after = {member.key: result for member, result in scored}
    return Calibrated(
        new,
        judge.name,
        judge.version,
        {version: each for version, each in old.items() if each},
        others,
        adoption_of(db, judge.name, members, before, after),
        may_be_fitted=not tuned and any(is_reworded(db, judge, each) is not False for each in earlier),
        cost_per_1000={"old": _cost_per_1000(before.values()), "new": _new_cost(db, judge, members)},
    )


def _cost_per_1000(verdicts: Iterable[EvalResult]) -> float | None:
    """A verdict from the cache cost nothing, and says nothing of what a new run will."""
    paid = [each.cost_usd for each in verdicts if each.cost_usd is not None and not each.usage.cached]
    return 1000 * statistics.fmean(paid) if paid else None


def _new_cost(db: Database, judge: Judge, members: Sequence[Member]) -> float | None:
    """As measured when the labelled runs were first scored, or else as estimated."""
    measured = _cost_per_1000(Labels(db).verdicts(judge.name).get(judge.version, {}).values())
    if measured is not None:
        return measured
    usd = estimate(judge.uncached(), (each.subject for each in members)).usd
    return None if usd is None else 1000 * usd / len(members)


def _store(db: Database, judge: Judge, scored: Sequence[tuple[Member, EvalResult]], now: float) -> None:
    labels = Labels(db)
    with db.transaction():
        Results(db).add_version(
            judge.name, judge.version, is_judge=True, model=judge.model_name, now=now, scope=judge.scope
        )
        known = labels.by_run(judge.name, judge.version)
        for member, result in scored:
            keep_outside_rates(db, member.stored, result, now)
            # A dataset that was saved from this store repeats labels that it already has.
            given = (*member.labels, *known.get(member.stored.key, ()))
            if given[0].version == judge.version and all(
                label.labeller == DATASET_LABELLER for label in given
            ):
                labels.put(given[0], now)
