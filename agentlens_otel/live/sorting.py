"""Having a model name the kinds of a judge's failures, and put each failure under one."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentlens_otel.background import Pause
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.evaluators.llm.accounting import Calls, accounting
from agentlens_otel.evaluators.llm.asking import Asker, Question
from agentlens_otel.evaluators.llm.caching import CacheAccess
from agentlens_otel.evaluators.problem_questions import Named, naming_question, sorting_question
from agentlens_otel.live.account import LiveAccount
from agentlens_otel.live.grouping import other_problem
from agentlens_otel.live.policy import Policy
from agentlens_otel.model import Run, Spending
from agentlens_otel.store.jobs import Job, Lane
from agentlens_otel.store.problems import Failure, Problem, problem_id
from agentlens_otel.store.store import Store
from agentlens_otel.store.windows import WEEK

_SAMPLE = 60
_SORTED_AT_ONCE = 20
# One example must never stand for a group.
_FEWEST_TO_NAME = 5
_NEW_IN_OTHER = 10
_MOST_PROBLEMS = 30
_SHARE_OF_SPEND = 0.2
_PAUSE_SECONDS = 600
_LABEL = "problems"


class _Step(NamedTuple):
    """One call to make about an evaluator's failures."""

    question: Question
    known: Sequence[Problem]
    failures: Sequence[Failure]
    is_naming: bool


class ProblemSorter:
    """Queues and does the `sort` jobs. An evaluator has one at a time, so its list grows in one place."""

    def __init__(self, store: Store, monitor: Monitor, clock: Callable[[], float]) -> None:
        self._store = store
        self._monitor = monitor
        self._clock = clock
        self._asker: Asker | None = None
        self._pauses: defaultdict[str, Pause] = defaultdict(Pause)

    def _asker_for(self, policy: Policy) -> Asker | None:
        """None without a chat model, or with `problems: false`."""
        if policy.problem_model is None:
            return None
        if self._asker is None or self._asker.endpoint is not policy.problem_model:
            cache = CacheAccess(None, self._store.cache)
            self._asker = Asker(policy.problem_model, cache, _LABEL, 1, asyncio.sleep)
        return self._asker

    def lanes(self, policy: Policy) -> list[Lane]:
        return [Lane(name, "", "sort") for name in self._evaluators(policy)]

    def _evaluators(self, policy: Policy) -> list[str]:
        """Any that may ask a model, as a user's check may too."""
        if not self._asker_for(policy):
            return []
        return [
            each.name
            for each in policy.evaluators.all
            if each.runs_user_code or each.name in policy.evaluators.judges
        ]

    def queue(self, policy: Policy) -> None:
        now = self._clock()
        for name in self._evaluators(policy):
            job = Job("", "", name, "", None, 0, now, kind="sort")
            if (
                not self._pauses[name].holds(now)
                and self._next_step(policy, name)
                and not self._store.jobs.holds(job)
            ):
                self._store.jobs.put([job])
                self._store.jobs.wake()

    def has_work(self, policy: Policy) -> bool:
        return any(self._next_step(policy, name) for name in self._evaluators(policy))

    def is_busy(self, policy: Policy) -> bool:
        return any(self._store.jobs.count(lane) for lane in self.lanes(policy))

    async def work(self, policy: Policy, evaluator: str) -> str | None:
        """One call. Gives why it failed, if it did. The failures then stay as they are for a while."""
        asker, step = self._asker_for(policy), self._next_step(policy, evaluator)
        # A job can be queued in the moment in which the one before it fails.
        if not (asker and step) or self._pauses[evaluator].holds(self._clock()):
            return None
        calls = Calls(LiveAccount(self._store, self._monitor, self._clock, policy.budget, _LABEL))
        with accounting(calls):
            answer = await asker.ask_patiently(step.question)
        for name, amount in _measures(calls.spent).items():
            self._monitor.tally(f"{_LABEL}.{name}", amount)
        self._monitor.save()
        if answer.verdict is None:
            self._pauses[evaluator] = Pause(self._clock(), _PAUSE_SECONDS)
            return str((answer.error or {}).get("error_type"))
        with self._store.db.transaction():
            self._store.problems.lock()
            if step.is_naming:
                self._add_problems(policy, evaluator, step, answer.verdict.value)
            else:
                self._assign(evaluator, step, answer.verdict.value)
        return None

    def _next_step(self, policy: Policy, evaluator: str) -> _Step | None:
        problems, now = self._store.problems, self._clock()
        known = problems.named(evaluator)
        unsorted = problems.to_sort(evaluator, _edition(known), _SORTED_AT_ONCE if known else _SAMPLE)
        other = other_problem(problems, evaluator, now)
        pool = problems.newest_in(other.id, other.considered_at, _SAMPLE) if known else unsorted
        fresh = sum(failure.at > other.considered_at for failure in pool)
        is_naming = len(known) < _MOST_PROBLEMS and fresh >= (_NEW_IN_OTHER if known else _FEWEST_TO_NAME)
        failures = pool if is_naming else unsorted if known else []
        if not failures:
            return None
        question = (naming_question if is_naming else sorting_question)(
            [Named(each.name, each.description) for each in known],
            [_reason(failure) for failure in failures],
            [Run(trace_id=failure.result.trace_id) for failure in failures],
        )
        return _Step(question, known, failures, is_naming) if self._can_afford(policy, question) else None

    def _can_afford(self, policy: Policy, question: Question) -> bool:
        """By money where both prices are known, else by tokens."""
        asker = self._asker_for(policy)
        estimate = asker.estimate(question) if asker else Spending()
        if not estimate.calls:
            return True
        tallies = self._store.health.tallies(self._clock() - WEEK)
        measure = "cost_usd" if estimate.cost_usd and tallies.get("judge.cost_usd") else "tokens"
        ours = tallies.get(f"{_LABEL}.{measure}", 0)
        # These replies are longer than the verdict that the estimate allows for.
        return ours + 2 * _measures(estimate)[measure] <= _SHARE_OF_SPEND * (
            tallies.get(f"judge.{measure}", 0) - ours
        )

    def _add_problems(self, policy: Policy, evaluator: str, step: _Step, named: Sequence[Named]) -> None:
        problems, now, mask = self._store.problems, self._clock(), policy.evaluators.redactor.text
        taken = {each.name.casefold() for each in step.known}
        new = {
            name.casefold(): Named(mask(name), mask(text))
            for name, text in named
            if name.casefold() not in taken
        }
        edition = _edition(step.known) + 1
        for key, (name, description) in new.items():
            identity = problem_id(evaluator, edition, key)
            problems.put(
                Problem(identity, evaluator, "named", name, description, edition=edition, created=now)
            )
        other = other_problem(problems, evaluator, now)
        if step.known or not new:
            other.considered_at = max(failure.at for failure in step.failures)
            problems.put(other)
        if new:
            problems.sort_again(other.id)

    def _assign(self, evaluator: str, step: _Step, places: Sequence[int | None]) -> None:
        problems, now = self._store.problems, self._clock()
        for place in set(places):
            problem = None if place is None else problems.get(step.known[place].id)
            members = [failure for failure, its in zip(step.failures, places, strict=True) if its == place]
            problems.assign(
                problem or other_problem(problems, evaluator, now), members, _edition(step.known), now
            )


def _edition(known: Sequence[Problem]) -> int:
    return max((each.edition for each in known), default=0)


def _reason(failure: Failure) -> str:
    """Without the score that a judge's reason begins with."""
    reasoning = failure.result.details.get("reasoning")
    return reasoning if reasoning and isinstance(reasoning, str) else failure.result.reason or ""


def _measures(spent: Spending) -> dict[str, float]:
    return {"cost_usd": spent.cost_usd or 0, "tokens": spent.input_tokens + spent.output_tokens}
