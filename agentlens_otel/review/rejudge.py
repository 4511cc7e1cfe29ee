"""Judging a stored window again with a new version, so that it has a baseline of its own."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from agentlens_otel.evaluators.base import Judge
from agentlens_otel.model import OUTCOMES, EvalResult
from agentlens_otel.review.asking import Asking, Cost, Subject, ask_each, estimate
from agentlens_otel.store.database import Database
from agentlens_otel.store.rejudging import Sampled, add_late_verdict, runs_to_rejudge
from agentlens_otel.store.results import Results, StoredRun
from agentlens_otel.store.windows import Window
from agentlens_otel.trust.drawing import lot


@dataclass(frozen=True, slots=True)
class Rejudged:
    evaluator: str
    version: str
    outcomes: Counter[str]
    last_error: str | None

    def to_json(self) -> dict[str, object]:
        counts: dict[str, int] = {outcome: self.outcomes[outcome] for outcome in OUTCOMES}
        return {"evaluator": self.evaluator, "version": self.version, **counts, "last_error": self.last_error}


class Rejudging:
    """The sampled runs of a window that this version has not judged."""

    def __init__(self, db: Database, judge: Judge, window: Window) -> None:
        self._db = db
        self._judge = judge
        self._results = Results(db)
        found = runs_to_rejudge(db, judge.name, judge.version, window)
        # In random order, so that an interrupted rejudging leaves a fair sample.
        self._sampled = sorted(found, key=lambda each: lot("rejudge", each.key))

    def _subject(self, sampled: Sampled) -> StoredRun | None:
        stored = self._results.run(sampled.key)
        # Attributes are not stored, so a run that this judge took before is not put to its `when` again.
        wanted = stored and (
            sampled.by_same_judge or self._judge.applies_to(stored.run, check_failed=sampled.check_failed)
        )
        return stored if wanted else None

    def _subjects(self) -> Iterator[Subject]:
        return (Subject(stored.run) for each in self._sampled if (stored := self._subject(each)))

    def cost(self) -> Cost:
        return estimate(self._judge, self._subjects())

    def run(self, concurrency: int, clock: Callable[[], float]) -> Rejudged:
        """Errors are not stored, so running again tries those runs again."""
        asking = Asking(self._judge)

        async def rejudge(sampled: Sampled) -> None:
            if stored := self._subject(sampled):
                result = await asking.ask(Subject(stored.run))
                if result.outcome != "error":
                    self._store(stored, replace(result, probability=sampled.probability), clock())

        asyncio.run(ask_each(rejudge, self._sampled, concurrency))
        asking.refuse_only_errors()
        return Rejudged(self._judge.name, self._judge.version, asking.outcomes, asking.last_error)

    def _store(self, stored: StoredRun, result: EvalResult, now: float) -> None:
        judge = self._judge
        with self._db.transaction():
            self._results.add_version(
                judge.name, judge.version, is_judge=True, model=judge.model_name, now=now
            )
            add_late_verdict(self._db, stored, result, now)
