"""Keeping each version's rubric, and carrying labels from one rubric to another."""

from collections.abc import Iterable, Mapping, Sequence

from agentlens_otel.datasets.halves import is_held_out
from agentlens_otel.evaluators.base import Evaluator, Judge
from agentlens_otel.evaluators.rubric import Rubric, rubric_of
from agentlens_otel.evaluators.tunable import bears_tuning
from agentlens_otel.review.early_rubrics import had_rubric_of
from agentlens_otel.store.database import Database
from agentlens_otel.store.draws import Draws
from agentlens_otel.store.labels import Label, Labels, example_verdicts
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.rubrics import get_rubric, put_rubric, same_rubric, without_rubric
from agentlens_otel.store.tuning import inherit_tuned_on, mark_tuned_on
from agentlens_otel.store.turn_reader import TurnReader


def record_rubrics(db: Database, evaluators: Iterable[Evaluator], *, look_again: bool = False) -> None:
    """For each judge, and for its versions without a rubric that can be shown to have had the same.

    Those are looked for when the judge's version is new, or with `look_again`.
    """
    for judge in evaluators:
        if not isinstance(judge, Judge):
            continue
        if not ((is_new := not get_rubric(db, judge.name, judge.version)) or look_again):
            continue
        rubric = rubric_of(judge)
        if is_new:
            put_rubric(db, judge.name, judge.version, rubric.digest, rubric.to_json())
        for version in without_rubric(db, judge.name):
            if had_rubric_of(judge, example_verdicts(db, judge.name, version)):
                put_rubric(db, judge.name, version, rubric.digest, rubric.to_json() | {"guidelines": ""})
        if is_new and bears_tuning(judge):
            # A tuned entry with another model, or a word changed, has still seen the labels it was tuned on.
            inherit_tuned_on(db, judge.name, judge.version)
            set_aside_fitted(db, judge, Labels(db).by_run(judge.name, judge.version))


def stored_rubric(db: Database, evaluator: str, version: str) -> Rubric | None:
    document = get_rubric(db, evaluator, version)
    return Rubric.from_json(document) if document else None


def is_reworded(db: Database, judge: Judge, version: str) -> bool | None:
    """Whether the judge's criteria or guidelines differ from that version's. None if those are not known."""
    old, new = stored_rubric(db, judge.name, version), rubric_of(judge)
    return None if old is None else (old.digest, old.guidelines) != (new.digest, new.guidelines)


def set_aside_fitted(db: Database, judge: Judge, labelled: Mapping[RunKey, Sequence[Label]]) -> None:
    """A person who rewords a judge tunes it too, on the labels there were then that are not held out."""
    sources = {label.version for people in labelled.values() for label in people}
    reworded, turns = {each for each in sources if is_reworded(db, judge, each)}, TurnReader(db)
    halves: dict[bool, list[RunKey]] = {False: [], True: []}
    for key, people in labelled.items():
        was_in_view = all(label.version in reworded for label in people)
        if was_in_view and (stored := turns.stored_subject(key, judge.scope)):
            halves[is_held_out(stored.run)].append(key)
    mark_tuned_on(db, judge.name, judge.version, halves[False], halves[True])


def carry_over(db: Database, evaluator: str, version: str) -> int:
    """Copy the labels given under other rubrics to this version's, and say of how many runs.

    Each keeps the chance that it was drawn with. The originals stay, and so do the older versions' figures.
    """
    labels, draws = Labels(db), Draws(db, evaluator, version)
    with db.transaction():
        earlier = labels.under_other_rubrics(evaluator, version)
        given = [label for people in earlier.values() for label in people]
        for label in given:
            labels.copy(label, version)
        for other in {
            each
            for source in {label.version for label in given}
            for each in same_rubric(db, evaluator, source)
        }:
            draws.copy_from(other)
    return len(earlier)


def carry_over_offer(evaluator: str, version: str, runs: int) -> str:
    return (
        f"{runs:,} labels were given under other criteria, or criteria that were not recorded. "
        "If they still hold, and the new criteria were not written to fit those runs, "
        f"carry them over: agentlens-otel review carry-over --evaluator {evaluator} --version {version}"
    )
