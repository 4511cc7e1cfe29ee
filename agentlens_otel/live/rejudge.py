"""Judging stored runs with a judge's present version, so that it has a rate for the past too."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from agentlens_otel.calibration.asking import ERRORS_BEFORE_GIVING_UP, Cost, Subject, estimate
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.evaluators.llm.endpoint import NO_MODEL
from agentlens_otel.live.pipeline import Pipeline
from agentlens_otel.model import USUAL_OUTCOMES
from agentlens_otel.review.judges import applies_to_stored, attributes_caveat
from agentlens_otel.sampling.randomness import uniform
from agentlens_otel.store import sample
from agentlens_otel.store.chances import Chances
from agentlens_otel.store.database import chunks
from agentlens_otel.store.hourly import the_sample
from agentlens_otel.store.jobs import Job, Lane
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.store import Store
from agentlens_otel.store.windows import Window
from agentlens_otel.trust.drawing import queue_place

_ALL = 2**31


@dataclass(frozen=True, slots=True)
class Rejudged:
    """What came of rejudging with one version."""

    evaluator: str
    version: str
    outcomes: Counter[str]
    last_error: str | None
    # Sampled runs that the judge's `when` turned down.
    passed_over: int

    def to_json(self) -> dict[str, object]:
        counts: dict[str, int] = {
            outcome: self.outcomes[outcome] for outcome in USUAL_OUTCOMES
        } | self.outcomes
        counts["passed_over"] = self.passed_over
        return {"evaluator": self.evaluator, "version": self.version, **counts, "last_error": self.last_error}


class Rejudging:
    """Queues, and sees through, the sampled runs of a window that are missing from a version's rate."""

    def __init__(
        self, store: Store, judge: Judge, window: Window, command: str = "rejudge", rate: float | None = None
    ) -> None:
        """`rate` takes the place of the judge's own, where it has one above 0."""
        if not judge.model_name:
            raise InputError(f"{judge.name}: {NO_MODEL}")
        self._store = store
        self._judge = judge
        self._command = command
        self._has_answered = False
        self._lane = Lane(judge.name, judge.version, "rejudge")
        self.warnings: list[str] = []
        self._window = self._fair_part(window)
        sampled = sample.sampled_runs(store.db, judge.name, judge.version, self._window, judge.scope)
        rate = rate if judge.rate and rate is not None else judge.rate
        ours = [(each, chance) for each in sampled if (chance := _chance(each, rate))]
        found = [(each, chance) for each, chance in ours if not each.is_settled]
        # In random order, so that what has been judged so far is a fair sample.
        self._due = sorted(
            ((each.key, chance) for each, chance in found if self._applies(each.key, each.judged_before)),
            key=lambda pair: queue_place(pair[0]),
        )
        # Those that it took while its rate was lower, each with its chance then and now.
        self._widened = [
            (each.key, each.taken_at, chance)
            for each, chance in ours
            if each.taken_at and chance > each.taken_at and self._applies(each.key, judged_before=True)
        ]
        if len(ours) < len(sampled):
            self.warnings.append(
                f"{judge.name}: {len(sampled) - len(ours):,} of the {len(sampled):,} stored runs are outside "
                "its sample, as they were kept for a larger one. Give it a higher `rate` to judge them too."
            )
        if judge.scope == "conversation" and not store.conversations.any_kept():
            self.warnings.append(
                f"{judge.name}: no whole conversation is stored. They are kept only while a judge of "
                "conversations is running; `import` can bring in past traces."
            )
        self._passed_over = len(found) - len(self._due)
        if self._passed_over:
            share = f"{self._passed_over:,} of the {len(found):,} stored runs"
            self.warnings.append(f"{judge.name}: its `when` leaves out {share}.{attributes_caveat(judge)}")
        resumed = [(job.trace_id, job.span_id) for job in store.jobs.in_lane(self._lane, _ALL)]
        self._keys = [*resumed, *(key for key, _ in self._due)]

    def _fair_part(self, window: Window) -> Window:
        db, results = self._store.db, self._store.results
        window = sample.complete_part(db, window)
        for key in sample.runs_of_unknown_chance(db, window) if self._judge.scope == "run" else ():
            if self._applies(key) and (stored := results.run(key)):
                self.warnings.append(
                    f"{self._judge.name}: runs up to "
                    f"{datetime.fromtimestamp(stored.at, UTC):%Y-%m-%d %H:%M} UTC "
                    "are left out. Some were stored without their chance of being sampled, so no rate can "
                    "be worked out from them."
                )
                return sample.starting_after(window, stored.at)
        return window

    def _applies(self, key: RunKey, judged_before: bool = False) -> bool:
        if self._judge.when is None and not self._judge.runs_user_code:
            return True
        stored = self._store.turns.stored_subject(key, self._judge.scope)
        return bool(stored and applies_to_stored(self._judge, stored, judged_before=judged_before))

    def cost(self) -> Cost:
        runs = (self._store.turns.subject(key, self._judge.scope) for key in self._keys)
        return estimate(self._judge, (Subject(run) for run in runs if run))

    def queue(self, now: float) -> None:
        """In one transaction, so that the rate always knows how much is still to come."""
        store, judge = self._store, self._judge
        with store.db.transaction():
            store.ledger.lock()
            store.results.add_version(
                judge.name, judge.version, is_judge=True, model=judge.model_name, now=now, scope=judge.scope
            )
            for key, _, chance in self._widened:
                sample.set_probability(store.db, key, judge.name, judge.version, chance)
            for place, (key, probability) in enumerate(self._due):
                job = Job(
                    *key,
                    judge.name,
                    judge.version,
                    probability,
                    0,
                    now - 1 + place / len(self._due),
                    kind="rejudge",
                )
                # A thumbs-down may have queued it outside the rates.
                for queued in store.jobs.of_runs([key]):
                    if queued.key == job.key:
                        store.cancel(queued, now)
                if store.results.change_awaiting(key, 1):
                    store.jobs.put([job])
            if self._due:
                sample.inherit_gaps(
                    store.db,
                    judge.name,
                    judge.version,
                    self._window,
                    the_sample(judge.scope, widest=judge.rate is not None),
                    has_when=judge.when is not None,
                )

    def expect(self, keys: Sequence[RunKey]) -> None:
        """Count these runs too in the outcome. Someone else queues them."""
        self._keys += keys

    def waiting(self) -> int:
        return self._store.jobs.count(self._lane)

    def outcome(self) -> Rejudged:
        queued = {(job.trace_id, job.span_id) for job in self._store.jobs.in_lane(self._lane, _ALL)}
        results = [
            result
            for key in dict.fromkeys(self._keys)
            if key not in queued
            for result in self._store.results.of_run(key)
            if (result.evaluator, result.version) == self._lane[:2]
        ]
        last_error = next((result.reason for result in reversed(results) if result.error), None)
        outcomes = Counter[str](result.outcome for result in results)
        return Rejudged(*self._lane[:2], outcomes, last_error, self._passed_over)

    def stop_if_hopeless(self, pipeline: Pipeline) -> None:
        """Raises InputError. A judge that has given no verdict at all leaves nothing queued."""
        is_down = pipeline.has_given_up_on(self._judge) and self.waiting()
        if self._has_answered and not is_down:
            return
        so_far = self.outcome()
        if any(so_far.outcomes[outcome] for outcome in ("pass", "fail", "classified")):
            self._has_answered = True
            if is_down:
                raise InputError(
                    f"{self._judge.name} stopped answering: {pipeline.last_judge_failure}. "
                    f"{self.waiting():,} runs stay queued; run `{self._command}` again to go on"
                )
        elif is_down or so_far.outcomes["error"] >= min(ERRORS_BEFORE_GIVING_UP, len(self._keys) or 1):
            self._withdraw()
            cause = pipeline.last_judge_failure if is_down else so_far.last_error
            raise InputError(f"{self._judge.name} gave no verdict: {cause}")

    def _withdraw(self) -> None:
        store = self._store
        for jobs in chunks(store.jobs.in_lane(self._lane, _ALL)):
            with store.db.transaction():
                for job in jobs:
                    store.cancel(job, job.created)
        with store.db.transaction():
            for key, chance, _ in self._widened:
                sample.set_probability(store.db, key, *self._lane[:2], chance)


def _chance(run: sample.Sampled, rate: float | None) -> float | None:
    """The run's chance of being in the rate of a judge that has this `rate`. None if it is not in it."""
    if rate is None:
        chance = run.shared
    elif run.chances:
        chance = run.chances.at_rate(rate)
    else:
        # Its number was not stored. Given that it was sampled, any below its chance is as likely.
        widest = run.shared or 0.0
        chance = Chances(widest * uniform("stored", *run.key), widest).at_rate(rate)
    # A sample grows, and never gives back a run that it has taken.
    return max(chance or 0.0, run.taken_at or 0.0) or None


def see_through(work: Sequence[Rejudging], pipeline: Pipeline, now: float) -> Generator[int, None, None]:
    """Queue it all, and give how many jobs are left until none is. Other processes may take some."""
    for each in work:
        each.queue(now)
    with pipeline.judging():
        while True:
            left = {each: each.waiting() for each in work}
            for each in work:
                each.stop_if_hopeless(pipeline)
            if not any(left.values()):
                return
            yield sum(left.values())
            pipeline.wait_for_result(0.25)
