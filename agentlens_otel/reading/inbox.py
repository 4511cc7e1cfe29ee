"""The runs that need a person's attention."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agentlens_otel.store.database import Database
from agentlens_otel.store.feedback import Feedback, Feedbacks
from agentlens_otel.store.inbox import Hit, ResultFilter, complaints, find
from agentlens_otel.store.marks import Mark, Marks
from agentlens_otel.store.results import Results, RunKey, StoredRun
from agentlens_otel.store.search import SearchIndex
from agentlens_otel.store.turn_reader import TurnReader
from agentlens_otel.store.windows import Window
from agentlens_otel.text import storable

# Stands for "no criterion" or "no tool" in a URL, where an empty value would mean any.
NONE = "-"


@dataclass(slots=True)
class FoundRun:
    """A run, and those of its results that were asked for."""

    key: RunKey
    hits: list[Hit] = field(default_factory=list)

    @property
    def is_conversation(self) -> bool:
        """Whether what is notable about it is about its whole conversation."""
        whole = [hit for hit in self.hits if hit.scope == "conversation"]
        return len(whole) == len(self.hits) or any(hit.outcome in ("fail", "error") for hit in whole)

    @property
    def severity(self) -> tuple[bool, int, float]:
        scores = [hit.score for hit in self.hits if hit.score is not None]
        failures = sum(hit.outcome == "fail" for hit in self.hits)
        return self.hits[0].thumb == "down", failures, -min(scores, default=1.0)


@dataclass(frozen=True, slots=True)
class Inbox:
    """What a search of the newest results found."""

    runs: Sequence[FoundRun]
    # If there may be more results, they are all from before this many milliseconds since 1970.
    more_before_ms: int | None


class InboxRow(NamedTuple):
    """A run that was found, with its content, its marks and its latest feedback."""

    found: FoundRun
    stored: StoredRun
    marks: set[Mark]
    feedback: Feedback | None
    # The first request of its conversation, if it is listed for a result about the whole.
    opening: str | None


class InboxReader:
    """Finds and ranks the runs that match a filter."""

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
        """Look at roughly the newest `about` results. `criterion` and `tool` pick among those.

        `with_complaints` adds the runs with a thumbs-down, whatever their outcome and their own age.
        """
        hits = find(self._db, wanted, about)
        found = _current(hits.newest)
        if with_complaints:
            listed = {hit[:2] for hit in found}
            found += [hit for hit in _current(complaints(self._db, wanted, about)) if hit[:2] not in listed]
            found.sort(key=lambda hit: -hit.at)
        by_key: dict[RunKey, FoundRun] = {}
        for hit in found:
            if not (criterion or tool) or _failed_on(hit, criterion, tool):
                by_key.setdefault(hit[:2], FoundRun(hit[:2])).hits.append(hit)
        runs = list(by_key.values())
        if worst_first:
            runs.sort(key=lambda run: run.severity, reverse=True)
        return Inbox(runs, hits.more_before_ms)

    def complaints_without_run(self, window: Window) -> tuple[int, list[Feedback]]:
        """How many thumbs-downs are about no stored run, and the latest few."""
        return Feedbacks(self._db).complaints_without_run(window, 5)

    def marked_together(self, batch: str) -> int:
        return Marks(self._db).in_batch(batch)

    def rows(self, runs: Iterable[FoundRun]) -> list[InboxRow]:
        """This reads each run's content, so ask only for the runs that will be shown."""
        results, marks, feedback = Results(self._db), Marks(self._db), Feedbacks(self._db)
        return [
            InboxRow(
                run,
                stored,
                marks.of_run(run.key),
                next(iter(feedback.of_run(run.key)), None),
                TurnReader(self._db).opening(run.key)
                if run.is_conversation and stored.run.session_id
                else None,
            )
            for run in runs
            if (stored := results.run(run.key))
        ]

    def is_search_behind(self, by: int = 1) -> bool:
        """Whether at least this many runs wait to be indexed, so that a search would miss them."""
        return SearchIndex(self._db).is_behind(by)


def _current(hits: Iterable[Hit]) -> list[Hit]:
    return [hit for hit in hits if not hit.is_superseded]


def _failed_on(hit: Hit, criterion: str, tool: str) -> bool:
    """An error's criterion is its type. A custom evaluator may put anything in its details."""
    if hit.outcome not in ("fail", "error"):
        return False
    details = json.loads(hit.details)
    if hit.outcome == "error":
        error = details.get("error")
        missed, its_tool = [isinstance(error, dict) and error.get("type")], None
    else:
        criteria, its_tool = details.get("criteria"), details.get("tool") or hit.failed_tool
        missed = [
            name
            for name, each in (criteria.items() if isinstance(criteria, dict) else ())
            if isinstance(each, dict) and each.get("passed") is False
        ]
    return tool in ("", _name(its_tool)) and criterion in ("", *map(_name, missed or [None]))


def _name(value: object) -> str:
    """As it comes in a URL."""
    return storable(str(value or "")[:200]).strip() or NONE
