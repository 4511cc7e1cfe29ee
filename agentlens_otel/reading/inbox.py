"""The runs that need a person's attention, and the problems that they share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agentlens_otel.reporting.grouping import FoundRun, Problem, group
from agentlens_otel.store.database import Database
from agentlens_otel.store.feedback import Feedback, Feedbacks
from agentlens_otel.store.inbox import ResultFilter, complaints, find
from agentlens_otel.store.marks import Mark, Marks
from agentlens_otel.store.results import Results, StoredRun
from agentlens_otel.store.search import SearchIndex
from agentlens_otel.store.windows import Window


@dataclass(frozen=True, slots=True)
class Inbox:
    """What a search of the newest results found."""

    # The one with the most runs comes first.
    problems: Sequence[Problem]
    runs: Sequence[FoundRun]
    # If there may be more results, they are all from before this many milliseconds since 1970.
    more_before_ms: int | None


class InboxRow(NamedTuple):
    """A run that was found, with its content, its marks and its latest feedback."""

    found: FoundRun
    stored: StoredRun
    marks: set[Mark]
    feedback: Feedback | None


class InboxReader:
    """Finds, ranks and groups the runs that match a filter."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def find(
        self,
        wanted: ResultFilter,
        about: int,
        *,
        criterion: str = "",
        tool: str = "",
        worst_first: bool,
        with_complaints: bool = False,
    ) -> Inbox:
        """Look at roughly the newest `about` results. `criterion` and `tool` narrow only the runs.

        `with_complaints` adds the runs with a thumbs-down, whatever their outcome and their own age.
        """
        hits = find(self._db, wanted, about)
        found = hits.newest
        if with_complaints:
            listed = {hit[:2] for hit in found}
            found += [hit for hit in complaints(self._db, wanted, about) if hit[:2] not in listed]
            found.sort(key=lambda hit: -hit.at)
        problems, runs = group([hit for hit in found if not hit.is_superseded], criterion, tool)
        if worst_first:
            runs.sort(key=lambda run: run.severity, reverse=True)
        return Inbox(problems, runs, hits.more_before_ms)

    def complaints_without_run(self, window: Window) -> tuple[int, list[Feedback]]:
        """How many thumbs-downs are about no stored run, and the latest few."""
        return Feedbacks(self._db).complaints_without_run(window, 5)

    def marked_together(self, batch: str) -> int:
        return Marks(self._db).in_batch(batch)

    def rows(self, runs: Iterable[FoundRun]) -> list[InboxRow]:
        """This reads each run's content, so ask only for the runs that will be shown."""
        results, marks, feedback = Results(self._db), Marks(self._db), Feedbacks(self._db)
        return [
            InboxRow(run, stored, marks.of_run(run.key), next(iter(feedback.of_run(run.key)), None))
            for run in runs
            if (stored := results.run(run.key))
        ]

    def is_search_behind(self, by: int = 1) -> bool:
        """Whether at least this many runs wait to be indexed, so that a search would miss them."""
        return SearchIndex(self._db).is_behind(by)
