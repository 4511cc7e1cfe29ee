"""Evaluating trials as production does: checks first, then the judges that apply, on the redacted run."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, TypeVar

from agentlens_otel.config import Config
from agentlens_otel.datasets import Example
from agentlens_otel.dialects import Reader
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators import MaxSteps, bind_all
from agentlens_otel.evaluators.base import Evaluator, Judge
from agentlens_otel.evaluators.concurrency import map_bounded
from agentlens_otel.evaluators.evaluator_set import EvaluatorSet
from agentlens_otel.evaluators.llm.endpoint import NO_MODEL
from agentlens_otel.model import Case, EvalResult, Run
from agentlens_otel.offline.evaluation import CaseResult, Evaluation, request_key
from agentlens_otel.offline.plan import PlannedCase, Planner
from agentlens_otel.redaction import Redactor
from agentlens_otel.store.cache import JudgeCache
from agentlens_otel.store.connect import connect
from agentlens_otel.store.database import Database
from agentlens_otel.text import one_line

T = TypeVar("T")
R = TypeVar("R")
Progress = Callable[[int, int], None]
# What a dry run assumes: the time of one judge call, and an answer that the agent has yet to give.
_SECONDS_A_CALL = 2.0
_UNWRITTEN_ANSWER = "word " * 200
_REQUEST_WIDTH = 60
# The conditions on how a run went, which a new version of the agent is free to change.
_ON_CONDUCT = dict.fromkeys(("error", "check_failed", "min_latency", "min_tokens"))


class Batch:
    """One configuration and one cache, for as many sources as are evaluated inside the `with` block."""

    def __init__(
        self, config: Config, specs: Sequence[Any] | None = None, *, concurrency: int | None = None
    ) -> None:
        if concurrency:
            config = config.model_copy(
                update={"judge": config.judge.model_copy(update={"concurrency": concurrency})}
            )
        self.config = config
        self.planner = Planner(config, specs, self._bind)
        self.progress: Progress = lambda done, total: None
        self._redactor, self._reader, self._exits = (
            Redactor(config.redact),
            Reader(config.fields),
            ExitStack(),
        )
        self._exits.callback(self.planner.close)
        self._sets: dict[int, tuple[Sequence[Evaluator], EvaluatorSet]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._exits.close()

    @cached_property
    def db(self) -> Database:
        """Opened on first use, so that checks alone leave no file behind."""
        db = connect(self.config.store)
        self._exits.callback(db.close)
        return db

    @cached_property
    def cache(self) -> JudgeCache:
        return JudgeCache(self.db)

    def _bind(self, evaluators: Sequence[Evaluator]) -> list[Evaluator]:
        has_judges = any(isinstance(each, Judge) for each in evaluators)
        bound = bind_all(evaluators, self.config.judge, self.cache if has_judges else None)
        for each in bound:
            if isinstance(each, Judge) and each.model_name is None:
                raise InputError(f"{each.name}: {NO_MODEL}")
        return bound

    def redacted(self, example: Example) -> tuple[Run, Case]:
        return self._redactor.run_and_case(example.run, example.case)

    async def run(self, trials: Sequence[PlannedCase]) -> Evaluation:
        agents = max((trial.agent.concurrency for trial in trials if trial.agent), default=0)
        cases = await self.each(self._evaluate, trials, extra_workers=agents)
        return Evaluation(cases, [*self.planner.notes, *_notes(trials, cases)])

    async def each(
        self, work: Callable[[T], Awaitable[R]], items: Sequence[T], extra_workers: int = 0
    ) -> list[R]:
        """In order. Only enough are begun to keep the judge busy, so that prompts do not pile up."""
        finished = itertools.count(1)

        async def counted(item: T) -> R:
            result = await work(item)
            self.progress(next(finished), len(items))
            return result

        self.progress(0, len(items))
        return await map_bounded(counted, items, 2 * self.config.judge.concurrency + extra_workers)

    def _set_of(self, trial: PlannedCase) -> EvaluatorSet:
        """Most trials share one list of evaluators."""
        known = self._sets.get(id(trial.evaluators))
        if known is None:
            known = trial.evaluators, EvaluatorSet(trial.evaluators, self.config, lambda: self.cache)
            self._sets[id(trial.evaluators)] = known
        return known[1]

    async def _evaluate(self, trial: PlannedCase) -> CaseResult:
        example = trial.example
        if trial.agent:
            example = replace(example, run=await trial.agent.run(example, self._reader))
        evaluators = self._set_of(trial)
        checked = await evaluators.acheck(example.run, example.case)
        results = checked.results + checked.judge_errors
        if checked.judges:
            run, case = self.redacted(example)
            results += await asyncio.gather(*(evaluators.judge(judge, run, case) for judge in checked.judges))
        place = {each.name: index for index, each in enumerate(trial.evaluators)}
        results.sort(key=lambda result: place.get(result.evaluator, len(place)))
        run = example.run
        if run.error:
            example = replace(example, run=run.replace(error=self._redactor.text(run.error)))
        return CaseResult(
            example,
            results,
            request_key(trial.example.run),
            run.unjudgeable,
            _not_called_for(trial, run, results),
            "" if example.case.id else one_line(self._redactor.text(run.input or ""), _REQUEST_WIDTH),
        )

    async def estimate(self, trials: Sequence[PlannedCase]) -> dict[str, Any]:
        """Calls neither agent nor judge. An agent's answers are unknown, so none counts as cached."""
        estimates = {}
        for number, trial in enumerate(trials):
            example = trial.example
            if trial.agent:
                example = replace(example, run=example.run.replace(output=f"{number} {_UNWRITTEN_ANSWER}"))
                judges = [each for each in trial.evaluators if isinstance(each, Judge)]
            else:
                judges = (await self._set_of(trial).acheck(example.run, example.case)).judges
            run, case = self.redacted(example)
            for judge in judges:
                # Equal prompts share one call.
                estimates[judge.version, hash(judge.prompt(run, case))] = judge.estimate(run, case)
        calls = int(sum(each["calls"] or 0 for each in estimates.values()))
        costs = [each["cost_usd"] for each in estimates.values() if each["calls"]]
        return {
            "cases": len(trials),
            "agent_runs": sum(trial.agent is not None for trial in trials),
            "calls": calls,
            "cost_usd": None if None in costs else sum(cost or 0 for cost in costs),
            "seconds": -(-calls // self.config.judge.concurrency) * _SECONDS_A_CALL,
            "seconds_a_call": _SECONDS_A_CALL,
        }


def _not_called_for(trial: PlannedCase, run: Run, results: Sequence[EvalResult]) -> list[str]:
    ran = {result.evaluator for result in results}
    return [
        each.name
        for each in trial.evaluators
        if each.name not in ran and each.when and each.when.model_copy(update=_ON_CONDUCT).matches(run)
    ]


def _notes(trials: Sequence[PlannedCase], cases: Sequence[CaseResult]) -> list[str]:
    results = [result for case in cases for result in case.results]
    idle = {each.name for trial in trials for each in trial.evaluators} - {
        result.evaluator for result in results
    }
    notes = [f"{name} applied to no case; see its `when`." for name in sorted(idle)]
    errors = {result.evaluator: result.reason for result in results if result.outcome == "error"}
    notes += [f"{name} had errors, such as: {reason}" for name, reason in errors.items()]
    counts_steps = any(t.agent and isinstance(each, MaxSteps) for t in trials for each in t.evaluators)
    if counts_steps and not any(case.example.run.steps for case in cases):
        notes.append("the agent emitted no span of a model call, so max_steps counted 0; is it instrumented?")
    if blank := sum(case.lacks == "no_content" for case in cases):
        notes.append(
            f"{blank} of {len(cases)} runs hold no content to judge; `agentlens-otel inspect` says why."
        )
    return notes
