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
        self._runs = [run for runs in sides for run in runs]
        self._places = {run.key: place for place, run in enumerate(self._runs)}
        self._is_after = np.arange(len(self._runs)) >= (len(sides[0]) if sides else 0)
        self._had_chance = np.array([run.had_chance for run in self._runs], bool)
        self._results: defaultdict[tuple[str, str], list[CountedResult]] = defaultdict(list)
        self._turn_categories: dict[Version, dict[Key, tuple[str, float]]] = {}
        for result in run_parts.counted_results(db, self._places, sorted(set(evaluators))):
            self._results[result[2:4]].append(result)

    def __len__(self) -> int:
        return len(self._runs)

    def results(self, version: Version) -> list[CountedResult]:
        return self._results[version[:2]]

    def verdicts(self, version: Version) -> list[CountedResult]:
        return [each for each in self.results(version) if each.outcome in ("pass", "fail")]

    @cached_property
    def _conversations(self) -> Column:
        names = [(run.slice.service, run.session_id) for run in self._runs]
        # An id that all runs share says nothing of which belong together.
        shared = (name for name, turns in Counter(names).items() if name[1] and 1 < turns < len(names))
        numbers = {name: number for number, name in enumerate(shared)}
        return np.array([numbers.get(name, ALONE) for name in names], int)

    @cached_property
    def _parts_of_runs(self) -> dict[Part, Column]:
        return _parts(self._runs)

    def _places_of(self, results: Sequence[CountedResult]) -> Column:
        return np.array([self._places[each[:2]] for each in results], int)

    def rows(self, version: Version, results: Sequence[CountedResult]) -> Rows:
        places = self._places_of(results)
        # The passes of runs like one that had no chance are unknown, so its failure cannot count either.
        counts = self._had_chance[places] | version.is_judge
        return Rows.of_runs(
            self._is_after[places],
            [each.outcome == "fail" for each in results],
            counts / np.array([each.probability for each in results]),
            self._conversations[places],
            keeps_every_failure=not version.is_judge,
        )

    def table(
        self, version: Version, results: Sequence[CountedResult], classifiers: Iterable[Version]
    ) -> Table:
        places = self._places_of(results)
        if version.scope == "conversation":
            parts = _parts(run_parts.as_whole_conversations(self._db, [self._runs[at] for at in places]))
        else:
            parts = {part: rows[places] for part, rows in self._parts_of_runs.items()}
        known = {}
        for classifier in classifiers:
            name = classifier.evaluator
            categories, known[name] = self._categories(version, results, classifier)
            parts |= members(categories, lambda value, name=name: [Part(name, value)] if value else [])
        return Table(self.rows(version, results), parts, known)

    def _categories(
        self, version: Version, results: Sequence[CountedResult], classifier: Version
    ) -> tuple[list[str], Column]:
        """Each run's category, and the factor by which needing one as well raises its weight."""
        is_one_draw = classifier.scope == version.scope
        if is_one_draw:
            given = {
                each[:2]: (each.category, each.probability)
                for each in self.results(classifier)
                if each.category and each.outcome != "error"
            }
        else:
            if classifier not in self._turn_categories:
                self._turn_categories[classifier] = run_parts.conversation_categories(
                    self._db, self._places, *classifier[:2]
                )
            given = self._turn_categories[classifier]
        found = [given.get(each[:2], ("", 0.0)) for each in results]
        # With one random number, a run has both results if it has the less likely. A turn and its
        # conversation have a number each, so their chances multiply.
        factors = [
            chance and (max(1, each.probability / chance) if is_one_draw else 1 / chance)
            for each, (_, chance) in zip(results, found, strict=True)
        ]
        return [category for category, _ in found], np.array(factors, float)


def _parts(runs: Sequence[RunParts]) -> dict[Part, Column]:
    """Where two parts have the very same runs, the earlier is the one that a finding names."""
    used = members([run.tools for run in runs], lambda names: (Part("tool", name) for name in names))
    used |= members([run.models for run in runs], lambda names: (Part("model", name) for name in names))
    of_slices = members([run.slice for run in runs], parts_of_slice)
    # A user's own dimension called `tool` or `model` keeps that name.
    taken = {part.factor for part in of_slices}
    return {part: rows for part, rows in used.items() if part.factor not in taken} | of_slices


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
