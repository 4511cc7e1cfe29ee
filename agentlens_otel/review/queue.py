"""The review queue of one judge version: drawing runs, serving them blind, and taking labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from agentlens_otel.errors import InputError, StoreError
from agentlens_otel.evaluators.scale import Scale, scale_of
from agentlens_otel.model import Case, EvalResult, Run
from agentlens_otel.redaction import Redactor
from agentlens_otel.review.label_text import read_label
from agentlens_otel.store.database import Database
from agentlens_otel.store.draws import Draws
from agentlens_otel.store.labels import Label, Labels, outcomes_up_to_last_label
from agentlens_otel.store.results import Results, RunKey
from agentlens_otel.store.turn_reader import TurnReader
from agentlens_otel.store.windows import ALL_TIME, Window
from agentlens_otel.text import storable
from agentlens_otel.trust.drawing import Candidate, draw, is_common, queue_place

LONGEST_NOTE = 2000
_LEAST_FRESH_SHARE = 0.1


@dataclass(frozen=True, slots=True)
class Item:
    """A run to label, with nothing of the judge's verdict."""

    key: RunKey
    run: Run
    case: Case | None


class ReviewQueue:
    """Draws a judge version's runs, hands them to people, and takes their labels."""

    def __init__(self, db: Database, evaluator: str, version: str) -> None:
        self.evaluator = evaluator
        self.version = version
        self._db = db
        self._draws = Draws(db, evaluator, version)
        self._labels = Labels(db)
        self._results = Results(db)

    def draw(self, wanted: int, window: Window = ALL_TIME) -> None:
        """See that `wanted` of the window's judged runs wait for a label; all, if there are fewer."""
        answered = self._draws.answered()
        candidates = [Candidate(*row) for row in self._draws.candidates(window)]
        fresh = self._fresh(candidates)
        has_fresh = any(each.key not in answered for each in fresh)
        self.add(draw(fresh if has_fresh else candidates, wanted, answered), window)

    def _fresh(self, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        """Less the runs that were labelled under other criteria, which the new ones may be written to fit.

        The earlier draws favoured some verdicts, so each run that is left stands in for those held back
        that had the same earlier verdicts. Where too few are left to do so, none is held back.
        """
        seen = self._labels.under_other_rubrics(self.evaluator, self.version)
        versions = sorted({label.version for people in seen.values() for label in people})
        earlier = [outcomes_up_to_last_label(self._db, self.evaluator, each) for each in versions]
        alike: dict[tuple[str | None, ...], list[Candidate]] = {}
        for each in candidates:
            alike.setdefault(tuple(outcomes.get(each.key) for outcomes in earlier), []).append(each)
        offered = []
        for runs in alike.values():
            fresh = [each for each in runs if each.key not in seen]
            share = sum(1 / each.p_judged for each in fresh) / sum(1 / each.p_judged for each in runs)
            if len(fresh) == len(runs):
                offered += runs
            else:
                kept, share = (fresh, share) if share >= _LEAST_FRESH_SHARE else (runs, 1.0)
                offered += [each._replace(offered_share=share, salt=" ".join(versions)) for each in kept]
        return offered

    def add(self, chances: Mapping[RunKey, float], among: Window | None = None) -> None:
        self._draws.add(((key, chance, queue_place(key)) for key, chance in chances.items()), among=among)

    def keys_waiting(self, window: Window = ALL_TIME, labeller: str = "") -> list[RunKey]:
        """In a random order that stays the same. A `labeller` also gets the common share of others' runs."""
        return [
            key
            for key, is_labelled in self._draws.waiting(window, labeller)
            if not is_labelled or is_common(key)
        ]

    def count_waiting(self) -> int:
        return len(self.keys_waiting())

    def item(self, key: RunKey) -> Item | None:
        run = TurnReader(self._db).subject(key, self.verdict(key).scope)
        return Item(key, run, self._labels.case(key)) if run else None

    def waiting(self, limit: int, window: Window = ALL_TIME) -> list[Item]:
        """Hand out the next runs to label."""
        keys = self.keys_waiting(window)[:limit]
        self._draws.hand_out(keys, window)
        return list(filter(None, map(self.item, keys)))

    def open_next(
        self, labeller: str, window: Window, now: float, wanted: RunKey | None = None
    ) -> RunKey | None:
        """Hand a person the run that they want or have open, or else the first that nobody else has open."""
        keys = self.keys_waiting(window, labeller)

        def choose(opened: dict[str, RunKey]) -> RunKey:
            own = (key for key in (wanted, opened.pop(labeller, None)) if key and key in keys)
            free = (key for key in keys if key not in opened.values())
            return next(chain(own, free, keys))

        if not keys:
            return None
        opened = self._draws.opened(now)
        if opened.get(labeller) != (key := choose(opened)):
            # A store that is busy, or may only be read, still shows a run. At worst two people get it.
            with suppress(StoreError), self._db.transaction():
                self._db.lock(f"review {self.evaluator}")
                key = choose(self._draws.opened(now))
                self._draws.open(key, labeller, now)
                self._draws.hand_out([key], window)
        return key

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
        self,
        key: RunKey,
        text: str,
        now: float,
        *,
        labeller: str = "",
        by_hand: bool = False,
        note: str | None = None,
        redactor: Redactor | None = None,
    ) -> Literal["new", "changed", "unchanged"]:
        """Record pass, fail or a grade. The rate counts it if the run was drawn and not picked `by_hand`."""
        if note and len(note) > LONGEST_NOTE:
            raise InputError(f"the note has {len(note):,} characters; shorten it to {LONGEST_NOTE:,}")
        outcome, grade, top = read_label(text, self.scale(key))
        note = redactor.text(note) if note and redactor else note
        whose = *key, self.evaluator, self.version, storable(labeller)
        label = Label(*whose, outcome, grade, top, "hand", note and storable(note))
        if not by_hand and self._draws.holds(key):
            label = label._replace(picked_by="queue")
        return self._labels.put(label, now)

    def undo(self, key: RunKey, *, labeller: str = "") -> bool:
        """Remove one person's label. A drawn run then waits in its old place."""
        return self._labels.remove(key, self.evaluator, self.version, storable(labeller))
