"""Judging a stored window again with a new version, so that it has a baseline of its own."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from agentlens_otel.calibration.asking import Asking, Cost, Subject, estimate
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.evaluators.concurrency import map_bounded
from agentlens_otel.model import OUTCOMES, EvalResult
from agentlens_otel.review.judges import applies_to_stored, attributes_caveat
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
    # Sampled runs that the judge's `when` turned down.
    passed_over: int

    def to_json(self) -> dict[str, object]:
        counts: dict[str, int] = {outcome: self.outcomes[outcome] for outcome in OUTCOMES}
        counts["passed_over"] = self.passed_over
        return {"evaluator": self.evaluator, "version": self.version, **counts, "last_error": self.last_error}


class Rejudging:
    """The sampled runs of a window that this version has not judged."""

    def __init__(self, db: Database, judge: Judge, window: Window) -> None:
        self._db = db
        self._judge = judge
        self._results = Results(db)
        found = runs_to_rejudge(db, judge.name, judge.version, window)
        due = [each for each in found if self._is_due(each)]
        self._passed_over = len(found) - len(due)
        # In random order, so that an interrupted rejudging leaves a fair sample.
        self._sampled = sorted(due, key=lambda each: lot("rejudge", each.key))

    def _is_due(self, sampled: Sampled) -> bool:
        when = self._judge.when
        # A run that this judge took before had the attributes then, though they are not stored.
        if when is None or (sampled.by_same_judge and when.attributes):
            return True
        stored = self._results.run(sampled.key)
        return bool(stored and applies_to_stored(self._judge, stored, check_failed=sampled.check_failed))

    @property
    def warning(self) -> str | None:
        if not self._passed_over:
            return None
        share = f"{self._passed_over:,} of the {self._passed_over + len(self._sampled):,} stored runs"
        return f"{self._judge.name}: its `when` leaves out {share}.{attributes_caveat(self._judge)}"

    def cost(self) -> Cost:
        runs = (self._results.run(each.key) for each in self._sampled)
        return estimate(self._judge, (Subject(stored.run) for stored in runs if stored))

    def run(self, concurrency: int, clock: Callable[[], float]) -> Rejudged:
        """Errors are not stored, so running again tries those runs again."""
        asking = Asking(self._judge)

        async def rejudge(sampled: Sampled) -> None:
            if stored := self._results.run(sampled.key):
                result = await asking.ask(Subject(stored.run))
                if result.outcome != "error":
                    self._store(stored, replace(result, probability=sampled.probability), clock())

        asyncio.run(map_bounded(rejudge, self._sampled, concurrency))
        asking.refuse_only_errors()
        return Rejudged(
            self._judge.name, self._judge.version, asking.outcomes, asking.last_error, self._passed_over
        )

    def _store(self, stored: StoredRun, result: EvalResult, now: float) -> None:
        judge = self._judge
        with self._db.transaction():
            self._results.add_version(
                judge.name, judge.version, is_judge=True, model=judge.model_name, now=now
            )
            add_late_verdict(self._db, stored, result, now)
