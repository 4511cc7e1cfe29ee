"""Improving a judge on one half of its labels, and testing the result on the other."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from agentlens_otel.calibration.adoption import Verdicts, adoption_of, training_weights
from agentlens_otel.calibration.asking import Cost, cost_of, estimate, total
from agentlens_otel.calibration.calibration import MOST_ERRORS
from agentlens_otel.calibration.calibration_set import stored_set
from agentlens_otel.calibration.labelled_run import Member
from agentlens_otel.calibration.tuning_result import Tuning
from agentlens_otel.config import Config
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.concurrency import map_bounded
from agentlens_otel.evaluators.evaluator_set import EvaluatorSet
from agentlens_otel.evaluators.guideline_question import (
    LONGEST_GUIDELINE,
    MOST_GUIDELINES,
    LabelledCase,
    guideline_question,
)
from agentlens_otel.evaluators.llm.asking import Asker, Question
from agentlens_otel.evaluators.llm.caching import CacheAccess
from agentlens_otel.evaluators.llm.endpoint import NO_MODEL, chat_endpoint
from agentlens_otel.evaluators.rubric import rubric_of
from agentlens_otel.evaluators.tunable import Tunable
from agentlens_otel.redaction import Redactor
from agentlens_otel.review.batch import keep_outside_rates
from agentlens_otel.review.judges import configured_judge
from agentlens_otel.review.rubrics import carry_over_offer, record_rubrics
from agentlens_otel.store.cache import JudgeCache
from agentlens_otel.store.database import Database
from agentlens_otel.store.labels import Labels
from agentlens_otel.store.results import Results
from agentlens_otel.store.tuning import mark_tuned_on
from agentlens_otel.trust.intervals import EPSILON
from agentlens_otel.trust.tuning import Answered, agreement, best_marks

_FEWEST_IN_A_HALF = 5
_MOST_CASES = 20


def _writer(db: Database, config: Config, model: str | None) -> Asker | None:
    """The model that is named, or else any chat model of the configuration."""
    others = (section.model for section in (config.problems, config.explain) if section)
    endpoints = (chat_endpoint(config.judge, each, "--model") for each in (model, *others))
    if (endpoint := next(filter(None, endpoints), None)) is None:
        return None
    return Asker(endpoint, CacheAccess(None, JudgeCache(db)), "tune", 1, asyncio.sleep)


class Tuner:
    """Tunes one configured judge. Nothing is chosen by a held-out label, and no writer is shown one."""

    def __init__(self, db: Database, config: Config, name: str | None, model: str | None = None) -> None:
        """`model` writes the guidelines. It defaults to the judge's own."""
        self._db, self._config, self._memory = db, config, JudgeCache()
        self._old = Tunable.configured(config, JudgeCache(db), configured_judge(config, db, name).name)
        self.judge = judge = self._old.judge
        if not judge.model_name:
            raise InputError(NO_MODEL)
        labelled = Labels(db).by_run(judge.name, judge.version)
        members = sorted(
            stored_set(db, judge.name, judge.version, labelled, judge.scope), key=lambda m: m.key
        )
        self.training = [each for each in members if not each.is_held_out]
        self.held_out = [each for each in members if each.is_held_out]
        self._refuse_too_few()
        self._weights = training_weights(db, judge.name, self.training)
        self._writer = _writer(db, config, model or self._old.chat_model)

    def _refuse_too_few(self) -> None:
        judge, halves = self.judge, (len(self.training), len(self.held_out))
        if min(halves) >= _FEWEST_IN_A_HALF:
            return
        others = len(Labels(self._db).under_other_rubrics(judge.name, judge.version))
        raise InputError(
            f"{judge.name} has too few labels to tune: {halves[0]:,} to learn from and {halves[1]:,} to test "
            f"on, and each half needs {_FEWEST_IN_A_HALF}. Turns of one conversation share a half. "
            "Label about 100 on /review, or with `review export`"
            + (f". {carry_over_offer(judge.name, judge.version, others)}" if others else "")
        )

    def most_cost(self) -> Cost:
        """As if every guideline were written, tried and kept, with none of that in the cache."""
        members, old = [*self.training, *self.held_out], self._old
        asked_as_it_is = members if old.pass_mark else [each for each in members if not each.earlier]
        costs = [estimate(old.judge, (each.subject for each in asked_as_it_is))]
        if self._writer:
            longest = old.with_guidelines(["x" * LONGEST_GUIDELINE] * MOST_GUIDELINES).judge
            costs += [estimate(longest, (each.subject for each in self.training))] * (2 * MOST_GUIDELINES - 1)
            costs.append(estimate(longest, (each.subject for each in self.held_out)))
            question = self._question(self.training[:_MOST_CASES], {})
            costs.append(cost_of(self._writer.estimate(question).estimate))
        return total(costs)

    def run(self, now: float) -> Tuning:
        return asyncio.run(self._run(now))

    async def _run(self, now: float) -> Tuning:
        members, old = [*self.training, *self.held_out], self._old
        before = {each.key: each.earlier for each in members if each.earlier}
        before |= await self._verdicts(old, [each for each in members if not each.earlier])
        wrong = [
            each for each in self.training if each.key in before and before[each.key].outcome != each.human
        ]
        written = await self._write_guidelines(wrong, before)
        kept = await self._those_that_help(written, before)
        new = await self._with_best_mark(old.with_guidelines(kept))
        is_changed = new.judge.version != old.judge.version
        after = await self._verdicts(new, self.held_out) if is_changed else before
        with self._db.transaction():
            adoption = adoption_of(self._db, self.judge.name, self.held_out, before, after)
            if adoption is None:
                raise InputError(f"{self.judge.name} gave no verdict on any held-out {self.judge.scope}")
            if is_changed:
                self._keep(new, after if adoption.gain.adopt else {}, now)
        no_change = "" if is_changed else self._why_no_change(bool(wrong), bool(written))
        dropped = [each for each in written if each not in kept]
        return Tuning(old, new, adoption, len(self.training), dropped, no_change)

    def _why_no_change(self, was_wrong: bool, has_written: bool) -> str:
        labels = f"the {len(self.training):,} labels that it may learn from"
        if not was_wrong:
            return f"the judge already agrees with all of {labels}"
        if not self._writer:
            return f"no other pass mark does better on {labels}, and guidelines need a chat model (--model)"
        return f"no guideline helped on {labels}" if has_written else f"the model saw no pattern in {labels}"

    async def _verdicts(
        self, tunable: Tunable, members: Sequence[Member], *, trial: bool = False
    ) -> Verdicts:
        """In a `trial`, a reply that cannot be read is the fault of what is tried, and stops nothing."""
        judge = tunable.remembering(self._memory)
        evaluators = EvaluatorSet([judge], self._config, lambda: JudgeCache(self._db))
        results = await map_bounded(
            lambda each: evaluators.judge(judge, *each.subject), members, self._config.judge.concurrency
        )
        errors = [
            each for each in results if each.error and not (trial and each.error.type == "unreadable_reply")
        ]
        if len(errors) > MOST_ERRORS * len(members):
            raise InputError(
                f"{judge.name} gave no verdict on {len(errors):,} of {len(members):,} {judge.scope}s, "
                f"such as: {errors[0].reason}. Tune again to go on; what is paid for is in the cache"
            )
        return {
            each.key: result
            for each, result in zip(members, results, strict=True)
            if result.passed is not None
        }

    def _answers(self, verdicts: Verdicts) -> list[Answered]:
        return [
            Answered(
                self._weights[each.key],
                each.human == "pass",
                verdicts[each.key].passed if each.key in verdicts else None,
            )
            for each in self.training
        ]

    def _question(self, members: Sequence[Member], verdicts: Verdicts) -> Question:
        redactor, cases = Redactor(self._config.redact), []
        for each in members:
            verdict = verdicts.get(each.key)
            people = "\n".join(
                label.outcome
                + (f", grade {label.grade:g} of {label.scale}" if label.grade else "")
                + (f". Note: {redactor.text(label.note)}" if label.note else "")
                for label in each.labels
            )
            judge = f"{verdict.outcome}. {verdict.reason or ''}" if verdict else ""
            cases.append(LabelledCase(*each.subject, judge, people))
        return guideline_question(rubric_of(self.judge), self._old.guidelines, cases)

    async def _write_guidelines(self, wrong: Sequence[Member], verdicts: Verdicts) -> list[str]:
        """Disagreements come first, those with a note before the rest. Other notes fill what room is left."""

        def has_note(member: Member) -> bool:
            return any(label.note for label in member.labels)

        if not (wrong and self._writer):
            return []
        keys = {each.key for each in wrong}
        noted = [each for each in self.training if has_note(each) and each.key not in keys]
        shown = [*sorted(wrong, key=has_note, reverse=True), *noted][:_MOST_CASES]
        answer = await self._writer.ask_patiently(self._question(shown, verdicts))
        if answer.verdict is None:
            raise InputError(f"{answer.model} wrote no guidelines: {(answer.error or {}).get('message')}")
        return [each for each in answer.verdict.value if each not in self._old.guidelines]

    async def _those_that_help(self, written: Sequence[str], before: Verdicts) -> list[str]:
        """Each is tried alone, so that a crude one cannot hide a better. The best then takes on others."""

        async def agreement_with(guidelines: Sequence[str]) -> float:
            tried = self._old.with_guidelines(guidelines)
            return agreement(self._answers(await self._verdicts(tried, self.training, trial=True)))

        alone = {each: await agreement_with([each]) for each in written}
        kept, best = list[str](), agreement(self._answers(before))
        helpful = [each for each in written if alone[each] > best + EPSILON]
        for guideline in sorted(helpful, key=lambda each: -alone[each]):
            if best >= 1 - EPSILON:
                break
            reached = await agreement_with([*kept, guideline]) if kept else alone[guideline]
            if reached > best + EPSILON:
                kept, best = [*kept, guideline], reached
        return kept

    async def _with_best_mark(self, tunable: Tunable) -> Tunable:
        """A pass mark is in no prompt, so all but the first are answered from the cache."""
        mark = tunable.pass_mark
        if mark is None:
            return tunable
        known = await self._verdicts(tunable, self.training, trial=True)
        members, answers = [each for each in self.training if each.key in known], {}
        if len({each.human for each in members}) < 2:
            return tunable
        for value in {*mark.choices, mark.value}:
            answers[value] = self._answers(await self._verdicts(tunable.with_pass_mark(value), members))
        best = best_marks(answers)
        # Grades are few, so where the present one does as well as any, another would be a change for nothing.
        keeps_grade = mark.parameter == "min_score" and mark.value in best
        return tunable if keeps_grade else tunable.with_pass_mark(best[len(best) // 2])

    def _keep(self, new: Tunable, verdicts: Verdicts, now: float) -> None:
        """Even a version that is not adopted may be put to use, so what it has seen is always noted."""
        judge = new.judge
        halves = ([each.key for each in half] for half in (self.training, self.held_out))
        mark_tuned_on(self._db, judge.name, judge.version, *halves)
        record_rubrics(self._db, [judge])
        if verdicts:
            Results(self._db).add_version(
                judge.name, judge.version, is_judge=True, model=judge.model_name, now=now, scope=judge.scope
            )
        for each in self.held_out:
            if each.key in verdicts:
                keep_outside_rates(self._db, each.stored, verdicts[each.key], now)
