"""Scoring one turn or one conversation as production does: checks first, then judges, on the masked run."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from agentlens_otel.config import Config
from agentlens_otel.datasets import Example
from agentlens_otel.dialects import Reader
from agentlens_otel.evaluators.base import Evaluator, Judge
from agentlens_otel.evaluators.evaluator_set import EvaluatorSet
from agentlens_otel.model import Case, EvalResult, Message, Run
from agentlens_otel.model.conversation import exchanges
from agentlens_otel.offline.conversations import conversation_of, follows
from agentlens_otel.offline.evaluation import CaseResult
from agentlens_otel.offline.plan import PlannedCase
from agentlens_otel.offline.traced import in_memory
from agentlens_otel.redaction import Redactor
from agentlens_otel.store.cache import JudgeCache
from agentlens_otel.store.slices import slice_of
from agentlens_otel.text import one_line

if TYPE_CHECKING:
    from agentlens_otel.offline.agent import Agent

_REQUEST_WIDTH = 60
# The conditions on how a run went, which a new version of the agent is free to change.
_ON_CONDUCT = dict.fromkeys(("error", "check_failed", "min_latency", "min_tokens"))


class Asked(NamedTuple):
    """A turn as the agent was given it, and what was then said in it."""

    given: Run
    exchange: Sequence[Message]


class Scorer:
    """Takes one turn, or one whole conversation, to its results."""

    def __init__(self, config: Config, cache: Callable[[], JudgeCache], *, keep_prompts: bool) -> None:
        """Prompts repeat the runs' content, so results that keep them take as much memory as the files."""
        self._config, self._cache, self._keep_prompts = config, cache, keep_prompts
        self._redactor, self._reader = Redactor(config.redact), Reader(config.fields)
        self._sets: dict[tuple[int, ...], EvaluatorSet] = {}

    def redacted(self, example: Example) -> tuple[Run, Case]:
        return self._redactor.run_and_case(in_memory(example.run), in_memory(example.case))

    def set_of(self, evaluators: Sequence[Evaluator]) -> EvaluatorSet:
        """Most trials share one list of evaluators."""
        key = tuple(map(id, evaluators))
        if key not in self._sets:
            self._sets[key] = EvaluatorSet(evaluators, self._config, self._cache)
        return self._sets[key]

    def earlier_turns(self, run_at: Callable[[int], Run]) -> Callable[[Sequence[int], int], list[Message]]:
        """Gives, for a conversation's places and one of its turns, what was said before, masked."""
        limit = self._config.limits.conversation_turns

        @lru_cache(2 * limit)
        def said_in(place: int) -> list[Message]:
            return exchanges([self._redactor.run(in_memory(run_at(place)))])

        return lambda places, turn: [
            message for place in places[max(0, turn - limit) : turn] for message in said_in(place)
        ]

    async def answered(self, agent: "Agent", example: Example, before: Asked | None) -> tuple[Example, Asked]:
        """The agent's own earlier answers take the place of recorded ones, unless turns are missing."""
        given = example.run
        if before and follows(before.given, given):
            given = given.replace(history=[*before.given.history, *before.exchange])
        run = await agent.run(replace(example, run=given), self._reader)
        # The case says which conversation this is, whatever id the agent gave itself.
        run = run.replace(session_id=given.session_id)
        exchange = exchanges([Run(given.input, run.output)])
        return replace(example, run=run), Asked(given, exchange)

    def masked(self, example: Example, earlier: Callable[[], list[Message]]) -> tuple[Run, Case]:
        run, case = self.redacted(example)
        if not run.history and (history := earlier()):
            run = run.replace(history=history)
        return run, case

    async def _verdicts(
        self, evaluators: EvaluatorSet, judges: Sequence[Judge], run: Run, case: Case
    ) -> list[EvalResult]:
        results = await asyncio.gather(*(evaluators.judge(judge, run, case) for judge in judges))
        return results if self._keep_prompts else [replace(result, prompt=None) for result in results]

    async def evaluate(
        self, trial: PlannedCase, example: Example, earlier: Callable[[], list[Message]]
    ) -> tuple[CaseResult, bool]:
        """One turn, and whether a check failed on it."""
        evaluators, run = self.set_of(trial.evaluators), example.run
        checked = await evaluators.acheck(run, example.case)
        results = checked.results + checked.judge_errors
        if checked.judges:
            results += await self._verdicts(evaluators, checked.judges, *self.masked(example, earlier))
        place = {each.name: index for index, each in enumerate(trial.evaluators)}
        results.sort(key=lambda result: place.get(result.evaluator, len(place)))
        kept = example if trial.agent else trial.example
        if run.error and (error := self._redactor.text(run.error)) != run.error:
            kept = replace(kept, run=run.replace(error=error))
        case = CaseResult(
            kept,
            results,
            None,
            run.unjudgeable,
            _not_called_for([each for each in trial.evaluators if each.scope == "run"], run, results),
            "" if example.case.id else one_line(self._redactor.text(run.input or ""), _REQUEST_WIDTH),
            dimensions=_shared(slice_of(run, self._config.dimensions).dimensions),
        )
        return case, checked.check_failed

    def whole(
        self, trials: Sequence[PlannedCase], turns: Sequence[Example]
    ) -> tuple[EvaluatorSet, Example] | None:
        """A conversation, with the evaluators of conversations that any of its turns has."""
        own = {e.name: e for trial in trials for e in trial.evaluators if e.scope == "conversation"}
        if not own:
            return None
        whole = conversation_of(turns, self._config.limits.conversation_turns)
        return self.set_of([*own.values()]), Example(in_memory(turns[-1].case), whole)

    async def judge_whole(
        self, trials: Sequence[PlannedCase], turns: Sequence[CaseResult], *, check_failed: bool
    ) -> CaseResult:
        """The last turn, with the verdicts on the whole conversation after its own."""
        last = turns[-1]
        if not (found := self.whole(trials, [turn.example for turn in turns])):
            return last
        evaluators, whole = found
        checked = evaluators.select_for_conversation(whole.run, check_failed=check_failed)
        results = [replace(error, case_id=whole.case.id or None) for error in checked.judge_errors]
        if checked.judges:
            results += await self._verdicts(evaluators, checked.judges, *self.redacted(whole))
        idle = _not_called_for(evaluators.all, whole.run, results)
        return replace(last, results=[*last.results, *results], not_called_for=[*last.not_called_for, *idle])


def loaded(example: Example) -> Example:
    return replace(example, case=in_memory(example.case), run=in_memory(example.run))


@lru_cache(maxsize=256)
def _shared(dimensions: tuple[tuple[str, str], ...]) -> Mapping[str, str | None]:
    return {name: value or None for name, value in dimensions}


def _not_called_for(evaluators: Sequence[Evaluator], run: Run, results: Sequence[EvalResult]) -> list[str]:
    ran = {result.evaluator for result in results}
    return [
        each.name
        for each in evaluators
        if each.name not in ran and each.when and each.when.model_copy(update=_ON_CONDUCT).matches(run)
    ]
