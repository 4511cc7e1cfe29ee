"""The review queue of one judge version: drawing runs, serving them blind, and taking labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.scale import Scale, scale_of
from agentlens_otel.model import Case, EvalResult, Run
from agentlens_otel.review.label_text import read_label
from agentlens_otel.store.database import Database
from agentlens_otel.store.labels import Draws, Label, Labels
from agentlens_otel.store.results import Results, RunKey
from agentlens_otel.store.windows import ALL_TIME, Window
from agentlens_otel.text import storable
from agentlens_otel.trust.drawing import Candidate, draw, queue_place


@dataclass(frozen=True, slots=True)
class Item:
    """A run to label, with nothing of the judge's verdict."""

    key: RunKey
    run: Run
    case: Case | None


class ReviewQueue:
    def __init__(self, db: Database, evaluator: str, version: str) -> None:
        self.evaluator = evaluator
        self.version = version
        self._draws = Draws(db, evaluator, version)
        self._labels = Labels(db)
        self._results = Results(db)

    def draw(self, wanted: int, window: Window = ALL_TIME) -> None:
        """See that `wanted` of the window's judged runs wait for a label; all, if there are fewer."""
        candidates = [Candidate(*row) for row in self._draws.candidates(window)]
        self.add(draw(candidates, wanted, self._draws.answered()))

    def add(self, chances: Mapping[RunKey, float]) -> None:
        self._draws.add((key, chance, queue_place(key)) for key, chance in chances.items())

    def count_waiting(self) -> int:
        return self._draws.count_waiting()

    def waiting(self, limit: int, window: Window = ALL_TIME) -> list[Item]:
        """The next runs to label, in a random order that stays the same."""
        return [
            Item(key, stored.run, self._labels.case(key))
            for key in self._draws.waiting(window, limit)
            if (stored := self._results.run(key))
        ]

    def next(self) -> Item | None:
        return next(iter(self.waiting(1)), None)

    def verdict(self, key: RunKey) -> EvalResult:
        """Show it only once the run is labelled."""
        for result in self._results.of_run(key):
            if (result.evaluator, result.version) == (self.evaluator, self.version):
                return result
        raise InputError(f"{self.evaluator} version {self.version} did not judge the run {key[0]}")

    def scale(self, key: RunKey) -> Scale | None:
        """None where a label can only be pass or fail."""
        return scale_of(self.verdict(key))

    def label(
        self, key: RunKey, text: str, now: float, *, labeller: str = "", by_hand: bool = False
    ) -> Literal["new", "changed", "unchanged"]:
        """Record pass, fail or a grade. The rate counts it if the run was drawn and not picked `by_hand`."""
        outcome, grade, top = read_label(text, self.scale(key))
        label = Label(*key, self.evaluator, self.version, storable(labeller), outcome, grade, top, "hand")
        if not by_hand and self._draws.holds(key):
            label = label._replace(picked_by="queue")
        return self._labels.put(label, now)

    def undo(self, key: RunKey, *, labeller: str = "") -> bool:
        """Remove one person's label. A drawn run then waits in its old place."""
        return self._labels.remove(key, self.evaluator, self.version, storable(labeller))
