"""Evaluating many cases side by side, turn by turn and then as conversations."""

import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

from agentlens_otel.config import Config
from agentlens_otel.datasets import Example
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators import MaxSteps, bind_all
from agentlens_otel.evaluators.base import Evaluator, Judge
from agentlens_otel.evaluators.concurrency import map_bounded
from agentlens_otel.evaluators.llm.endpoint import NO_MODEL
from agentlens_otel.model import Case, Run
from agentlens_otel.offline.conversations import group_turns
from agentlens_otel.offline.evaluation import CaseResult, Evaluation, request_key
from agentlens_otel.offline.plan import PlannedCase, Planner
from agentlens_otel.offline.scoring import Scorer, loaded
from agentlens_otel.otlp.files import Progress
from agentlens_otel.store.cache import JudgeCache
from agentlens_otel.store.connect import connect
from agentlens_otel.store.database import Database

T = TypeVar("T")
R = TypeVar("R")
# What a dry run assumes: the time of one judge call, and an answer that the agent has yet to give.
_SECONDS_A_CALL = 2.0
_UNWRITTEN_ANSWER = "word " * 200


class Batch:
    """One configuration and one cache, for as many sources as are evaluated inside the `with` block."""

    def __init__(
        self,
        config: Config,
        specs: Sequence[Any] | None = None,
        *,
        concurrency: int | None = None,
        keep_prompts: bool = True,
    ) -> None:
        if concurrency:
            config = config.model_copy(
                update={"judge": config.judge.model_copy(update={"concurrency": concurrency})}
            )
        self.config = config
        self.progress: Progress = lambda done, total: None
        self.planner = Planner(config, specs, self._bind, lambda *how_far: self.progress(*how_far))
        self.scorer = Scorer(config, lambda: self.cache, keep_prompts=keep_prompts)
        self._exits = ExitStack()
        self._exits.callback(self.planner.close)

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

    async def run(self, trials: Sequence[PlannedCase]) -> Evaluation:
        conversations = group_turns([trial.example for trial in trials])
        cases: dict[int, CaseResult] = {}
        check_failed: set[int] = set()
        said = self.scorer.earlier_turns(lambda place: (cases.get(place) or trials[place]).example.run)

        async def evaluate_turns(work: tuple[int, range]) -> None:
            number, turns = work
            places, before = conversations[number], None
            for turn in turns:
                trial = trials[places[turn]]
                example = loaded(trial.example)
                key = request_key(example.run)
                if trial.agent:
                    example, before = await self.scorer.answered(trial.agent, example, before)
                case, failed = await self.scorer.evaluate(trial, example, partial(said, places, turn))
                cases[places[turn]] = replace(case, request_key=key, conversation=number, turn=turn)
                if failed:
                    check_failed.add(number)

        async def judge_whole(number: int) -> None:
            places = conversations[number]
            turns = [cases[place] for place in places]
            cases[places[-1]] = await self.scorer.judge_whole(
                [trials[place] for place in places], turns, check_failed=number in check_failed
            )

        # An agent must answer turns in order. Recorded turns can be judged side by side.
        work = [
            (number, turns)
            for number, places in enumerate(conversations)
            for turns in (
                [range(len(places))]
                if any(trials[place].agent for place in places)
                else [range(turn, turn + 1) for turn in range(len(places))]
            )
        ]
        agents = max((trial.agent.concurrency for trial in trials if trial.agent), default=0)
        await self.each(evaluate_turns, work, extra_workers=agents)
        if any(self.scorer.set_of(trial.evaluators).judges_conversations for trial in trials):
            await self.each(judge_whole, range(len(conversations)))
        ordered = [cases[place] for place in range(len(trials))]
        return Evaluation(ordered, [*self.planner.notes(trials), *_notes(trials, ordered)])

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

    async def estimate(self, trials: Sequence[PlannedCase]) -> dict[str, Any]:
        """Calls neither agent nor judge. An agent's answers are unknown, so none counts as cached."""
        estimates = {}

        def add(judges: Sequence[Judge], run: Run, case: Case) -> None:
            for judge in judges:
                # Equal prompts share one call.
                estimates[judge.version, hash(judge.prompt(run, case))] = judge.estimate(run, case)

        def example_at(place: int) -> Example:
            example = trials[place].example
            if trials[place].agent:
                return replace(example, run=example.run.replace(output=f"{place} {_UNWRITTEN_ANSWER}"))
            return example

        said = self.scorer.earlier_turns(lambda place: example_at(place).run)
        for places in group_turns([trial.example for trial in trials]):
            own, check_failed = [trials[place] for place in places], False
            for turn, trial in enumerate(own):
                example = loaded(example_at(places[turn]))
                judges = [
                    each for each in trial.evaluators if isinstance(each, Judge) and each.scope == "run"
                ]
                if not trial.agent:
                    checked = await self.scorer.set_of(trial.evaluators).acheck(example.run, example.case)
                    judges, check_failed = checked.judges, check_failed or checked.check_failed
                if judges:
                    add(judges, *self.scorer.masked(example, partial(said, places, turn)))
            if found := self.scorer.whole(own, [*map(example_at, places)]):
                evaluators, whole = found
                checked = evaluators.select_for_conversation(whole.run, check_failed=check_failed)
                add(
                    [*evaluators.judges.values()] if own[-1].agent else checked.judges,
                    *self.scorer.redacted(whole),
                )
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
