"""Stored runs, with everything that is known about each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentlens_otel.model import EvalResult
from agentlens_otel.reading.results import StoredResult, iso_moment
from agentlens_otel.store.database import Database
from agentlens_otel.store.feedback import Feedback, Feedbacks
from agentlens_otel.store.inbox import has_runs, problems_of_run, runs_of_trace, traces_beginning
from agentlens_otel.store.labels import Label, Labels
from agentlens_otel.store.marks import Mark, Marks
from agentlens_otel.store.results import Results, RunKey, StoredRun
from agentlens_otel.store.turns import went_on_after

# A table shows this much of a trace id, which is enough to open it.
SHORT_ID_DIGITS = 12
_WORST_FIRST = ("fail", "error", "pass", "classified", "skipped")


def worst_first(result: EvalResult) -> tuple[int, bool]:
    return _WORST_FIRST.index(result.outcome), not result.prompt


@dataclass(frozen=True, slots=True)
class Trace:
    """The stored runs of one trace, oldest first."""

    # As the store spells it. It is empty if what was asked for is no trace id.
    id: str
    runs: Sequence[RunKey]


@dataclass(frozen=True, slots=True)
class RunDetails:
    """A run, with what evaluators, labellers and its user said of it."""

    stored: StoredRun
    # The reference answer, for a run that came from a dataset.
    expected: object
    # Failures come first, and within an outcome judges come before checks.
    results: Sequence[EvalResult]
    labels: Mapping[tuple[str, str], Sequence[Label]]
    # How many judges have yet to give their result.
    awaiting: int
    marks: set[Mark]
    feedback: Sequence[Feedback]
    # The problem of each failure, by evaluator and version.
    problems: Mapping[tuple[str, str], str] = field(default_factory=dict)
    # It was the last turn of a conversation that has since been kept again.
    conversation_went_on: bool = False

    def is_superseded(self, result: EvalResult) -> bool:
        return self.conversation_went_on and result.scope == "conversation"

    def placed(self, result: EvalResult) -> StoredResult:
        stored, problem = self.stored, self.problems.get((result.evaluator, result.version))
        return StoredResult(
            result, stored.at, stored.slice, stored.run.session_id, problem, self.is_superseded(result)
        )

    def to_json(self) -> dict[str, Any]:
        return self.stored.run.to_json() | {
            "at": iso_moment(self.stored.at),
            "dimensions": {name: value or None for name, value in self.stored.slice.dimensions},
            "results": [self.placed(each).to_json() for each in self.results],
            "feedback": [{"thumb": each.thumb, "comment": each.comment} for each in self.feedback],
        }


class RunReader:
    """Reads runs by their trace."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def exist(self) -> bool:
        return has_runs(self._db)

    def trace(self, trace_id: str) -> Trace:
        """Backends show the same id in capitals, as a UUID, or without its leading zeros. All are found.

        So is the beginning of an id, if it is long enough and fits only one.
        """
        if keys := runs_of_trace(self._db, trace_id):
            return Trace(trace_id, keys)
        if digits := re.fullmatch(r"(?:0x)?([0-9a-f]{1,32})", trace_id.lower().replace("-", "")):
            whole = digits[1].zfill(32)
            if SHORT_ID_DIGITS <= len(digits[1]) < 32 and not runs_of_trace(self._db, whole):
                fitting = traces_beginning(self._db, digits[1], 2)
                whole = fitting[0] if len(fitting) == 1 else whole
            return Trace(whole, runs_of_trace(self._db, whole))
        return Trace("", [])

    def details(self, keys: Sequence[RunKey]) -> list[RunDetails]:
        """In the order given. A run that is no longer stored is left out."""
        results = Results(self._db)
        awaiting = results.awaiting(trace_id for trace_id, _ in keys)
        return [self._details(stored, awaiting.get(key, 0)) for key in keys if (stored := results.run(key))]

    def request(self, key: RunKey) -> str | None:
        stored = Results(self._db).run(key)
        return stored.run.input if stored else None

    def feedback(self, trace_id: str) -> list[Feedback]:
        """The feedback on a trace, newest first, whether or not any of its runs is stored."""
        return Feedbacks(self._db).of_trace(trace_id)

    def _details(self, stored: StoredRun, awaiting: int) -> RunDetails:
        db, key = self._db, stored.key
        case, results = Labels(db).case(key), Results(db).of_run(key)
        return RunDetails(
            stored,
            case and case.expected,
            sorted(results, key=worst_first),
            {
                (each.evaluator, each.version): Labels(db).of_run(key, each.evaluator, each.version)
                for each in results
            },
            awaiting,
            Marks(db).of_run(key),
            Feedbacks(db).of_run(key),
            problems_of_run(db, key),
            went_on_after(db, key),
        )
