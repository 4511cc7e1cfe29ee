"""A fair sample of the kept runs, as tables in which an evaluator's verdicts can be grouped."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from agentlens_otel.store import run_parts
from agentlens_otel.store.database import Database
from agentlens_otel.store.rates import Version
from agentlens_otel.store.run_parts import CountedResult, Key, RunParts
from agentlens_otel.store.sample import complete_part
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.windows import Window
from agentlens_otel.trust.changes import Table
from agentlens_otel.trust.mix import Part
from agentlens_otel.trust.two_sides import ALONE, Column, Rows, Share, Shift

# Of one factor, the commonest.
MOST_VALUES = 100
# A sample and the exact counts disagree only if chance would do that less often than this.
_BIASED = 0.001


class Selection(NamedTuple):
    """Some runs. `where` gives the value that the service, the agent or a dimension must have."""

    window: Window
    where: Mapping[str, str]


class Judged(NamedTuple):
    """A kept run with one evaluator's result."""

    is_after: bool
    run: RunParts
    result: CountedResult


def parts_of_slice(part: Slice) -> list[Part]:
    named = (("agent", part.agent), ("service", part.service), *part.dimensions)
    return [Part(name, value) for name, value in named if value]


def members(values: Sequence[object], parts_of: Callable[..., Iterable[Part]]) -> dict[Part, Column]:
    """Which rows are in each part, given a value for each row that says which parts those are."""
    rows: defaultdict[object, list[int]] = defaultdict(list)
    for number, value in enumerate(values):
        rows[value].append(number)
    numbers: defaultdict[Part, list[int]] = defaultdict(list)
    for value, own in rows.items():
        for part in parts_of(value):
            numbers[part] += own
    masks, taken = {}, Counter[str]()
    for part in sorted(numbers, key=lambda part: (-len(numbers[part]), part)):
        taken[part.factor] += 1
        if taken[part.factor] <= MOST_VALUES:
            masks[part] = np.zeros(len(values), bool)
            masks[part][numbers[part]] = True
    return masks


class KeptRuns:
    """Reads at most `limit` runs of each selection, with the results of these evaluators."""

    def __init__(
        self, db: Database, selections: Sequence[Selection], evaluators: Iterable[str], limit: int
    ) -> None:
        self._db = db
        sides = [
            run_parts.fair_sample(db, complete_part(db, each.window), each.where, limit)
            for each in selections
        ]
        self.is_thinned = any(len(runs) == limit for runs in sides)
        self._runs = {run.key: (bool(number), run) for number, runs in enumerate(sides) for run in runs}
        self._results: defaultdict[tuple[str, str], list[Judged]] = defaultdict(list)
        self._turn_categories: dict[Version, dict[Key, tuple[str, float]]] = {}
        for result in run_parts.counted_results(db, self._runs, sorted(set(evaluators))):
            self._results[result[2:4]].append(Judged(*self._runs[result[:2]], result))

    def __len__(self) -> int:
        return len(self._runs)

    def results(self, version: Version) -> list[Judged]:
        return self._results[version[:2]]

    def verdicts(self, version: Version) -> list[Judged]:
        return [each for each in self.results(version) if each.result.outcome in ("pass", "fail")]

    @cached_property
    def _conversations(self) -> dict[tuple[str, str | None], int]:
        turns = Counter((run.slice.service, run.session_id) for _, run in self._runs.values())
        # An id that all runs share says nothing of which belong together.
        shared = (name for name, count in turns.items() if name[1] and 1 < count < len(self._runs))
        return {name: number for number, name in enumerate(shared)}

    def rows(self, version: Version, judged: Sequence[Judged]) -> Rows:
        return Rows.of_runs(
            [each.is_after for each in judged],
            [each.result.outcome == "fail" for each in judged],
            # The passes of runs like one that had no chance are unknown, so its failure cannot count either.
            [(version.is_judge or each.run.had_chance) / each.result.probability for each in judged],
            [
                self._conversations.get((each.run.slice.service, each.run.session_id), ALONE)
                for each in judged
            ],
            keeps_every_failure=not version.is_judge,
        )

    def table(self, version: Version, judged: Sequence[Judged], classifiers: Iterable[Version]) -> Table:
        used: list[tuple[Iterable[str], Iterable[str]]] = [
            (each.run.tools, each.run.models) for each in judged
        ]
        if version.scope == "conversation":
            whole = run_parts.used_in_conversations(self._db, {each.run.key for each in judged})
            used = [whole.get(each.run.key, own) for each, own in zip(judged, used, strict=True)]
        # Where two parts have the very same runs, the earlier is the one that is named.
        parts = members([tuple(tools) for tools, _ in used], lambda names: (Part("tool", n) for n in names))
        parts |= members(
            [tuple(models) for _, models in used], lambda names: (Part("model", n) for n in names)
        )
        of_slices = members([each.run.slice for each in judged], parts_of_slice)
        # A user's own dimension called `tool` or `model` keeps that name.
        taken = {part.factor for part in of_slices}
        parts = {part: rows for part, rows in parts.items() if part.factor not in taken} | of_slices
        known = {}
        for classifier in classifiers:
            name = classifier.evaluator
            categories, known[name] = self._categories(version, judged, classifier)
            parts |= members(categories, lambda value, name=name: [Part(name, value)] if value else [])
        return Table(self.rows(version, judged), parts, known)

    def _categories(
        self, version: Version, judged: Sequence[Judged], classifier: Version
    ) -> tuple[list[str], Column]:
        """Each run's category, and the factor by which needing one as well raises its weight."""
        is_one_draw = classifier.scope == version.scope
        if is_one_draw:
            given = {
                run.key: (result.category, result.probability)
                for _, run, result in self.results(classifier)
                if result.category and result.outcome != "error"
            }
        else:
            if classifier not in self._turn_categories:
                self._turn_categories[classifier] = run_parts.conversation_categories(
                    self._db, self._runs, *classifier[:2]
                )
            given = self._turn_categories[classifier]
        found = [given.get(each.run.key, ("", 0.0)) for each in judged]
        # With one random number, a run has both results if it has the less likely. A turn and its
        # conversation have a number each, so their chances multiply.
        factors = [
            chance and (max(1, each.result.probability / chance) if is_one_draw else 1 / chance)
            for each, (_, chance) in zip(judged, found, strict=True)
        ]
        return [category for category, _ in found], np.array(factors, float)


def can_group(version: Version, classifier: Version) -> bool:
    """A conversation's turns may each have another category, so those cannot group conversations."""
    return classifier.evaluator != version.evaluator and classifier.scope in (version.scope, "conversation")


def agrees_with_counts(kept: Share, counted: Share) -> bool:
    """Whether a check's kept runs fail as often as all its runs did. If not, passes went unsampled."""
    if not kept.size or not counted.size:
        return not counted.size
    if kept.failed == 1 and counted.failed < 1:
        return False
    return Shift(kept, counted).p_value >= _BIASED
