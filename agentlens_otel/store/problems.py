"""The kinds of failure, and which results belong to each."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Literal, NamedTuple

from agentlens_otel.errors import InputError
from agentlens_otel.model import EvalResult
from agentlens_otel.store.database import Database, marks
from agentlens_otel.store.results import RESULT_COLUMNS, RunKey, result_from_row
from agentlens_otel.store.slices import slice_condition
from agentlens_otel.store.turns import is_superseded
from agentlens_otel.store.windows import Window
from agentlens_otel.text import storable

Kind = Literal["pattern", "error", "named", "other"]
State = Literal["open", "muted", "resolved"]
STATES: tuple[State, ...] = ("open", "muted", "resolved")

# In `results.problem`, for a failure that waits for a model.
UNSORTED = ""
# Periods that are a multiple of this are the quickest to read.
HALF_DAY = 43200
# Stands for those failures wherever a problem's id is asked for.
UNSORTED_ID = "unsorted"


@dataclass(slots=True)
class Problem:
    """A row of `problems`. The migration explains its columns."""

    id: str
    evaluator: str
    kind: Kind
    name: str
    description: str = ""
    state: State = "open"
    merged_into: str | None = None
    edition: int = 0
    created: float = 0
    first_seen: float | None = None
    last_seen: float | None = None
    first_release: str | None = None
    resolved_at: float | None = None
    reopened_at: float | None = None
    considered_at: float = 0


class Failure(NamedTuple):
    """A stored fail or error. Its result has an empty prompt if it had one at all."""

    row: int
    at: float
    release: str | None
    step: str | None
    result: EvalResult


class Members(NamedTuple):
    """The results of one version that share a problem and a step."""

    problem: str
    evaluator: str
    version: str
    step: str | None
    # Counted from 1970.
    period: int
    results: int
    # Of those in the rates, each by 1 / its probability, and unweighted.
    weight: float
    counted: int
    latest: float


# How many may have failed one run before a list of examples comes out short.
_VERSIONS_OF_A_RUN = 4
_COLUMNS = ", ".join(["problem", *(each.name for each in fields(Problem)[1:])])
_UPDATES = ", ".join(f"{each.name} = excluded.{each.name}" for each in fields(Problem)[1:])
_FAILURE = "id, at, dimensions, step, " + RESULT_COLUMNS.replace(" prompt,", " substr(prompt, 1, 0),")
# As the index `results_ungrouped` has it. Without `|| ''`, SQLite reads every failure by another index.
_UNGROUPED = "problem IS NULL AND outcome || '' IN ('fail', 'error')"
# Only a conversation's last verdict counts. The first test spares nearly every row the second.
_COUNTS = f"(probability IS NOT NULL OR NOT {is_superseded('results')})"


def problem_id(*identity: object) -> str:
    """The same in every process, so that replicas which meet a problem together make one row."""
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:10]


def _period(time: str, seconds: float) -> str:
    """Counted from 1970. Both engines round a half away from zero, and only SQLite truncates in a cast."""
    return f"round({time} / {float(seconds)} - 0.4999999)"


class Problems:
    """Reads and writes problems. To change any, hold `lock` in a transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def lock(self) -> None:
        self._db.lock("problems")

    def get(self, problem: str) -> Problem | None:
        """Or the one that it was merged into."""
        found = self._select("problem = ?", [problem])
        return self.get(found[0].merged_into) if found and found[0].merged_into else next(iter(found), None)

    def all(self) -> list[Problem]:
        return self._select("merged_into IS NULL", [])

    def opened_since(self, since: float) -> list[Problem]:
        """The kinds of failure of the agent's that are open, and have come or come back since then."""
        return self._select(
            "merged_into IS NULL AND state = 'open' AND kind IN ('pattern', 'named')"
            " AND coalesce(reopened_at, created) >= ? ORDER BY coalesce(reopened_at, created), problem",
            [since],
        )

    def named(self, evaluator: str) -> list[Problem]:
        """The list that a model sorts against, with those that were merged, which it may still choose."""
        return self._select("evaluator = ? AND kind = 'named' ORDER BY edition, problem", [evaluator])

    def count_recent(self, evaluator: str, since: float) -> int:
        sql = "SELECT count(*) FROM problems WHERE evaluator = ? AND last_seen >= ?"
        return int(self._db.scalar(sql, [evaluator, since]))

    def _select(self, condition: str, values: Sequence[object]) -> list[Problem]:
        return [
            Problem(*row)
            for row in self._db.query(f"SELECT {_COLUMNS} FROM problems WHERE {condition}", values)
        ]

    def put(self, problem: Problem) -> None:
        values = [storable(each) if isinstance(each, str) else each for each in astuple(problem)]
        self._db.execute(
            f"INSERT INTO problems ({_COLUMNS}) VALUES ({marks(values)}) ON CONFLICT (problem) DO "
            f"UPDATE SET {_UPDATES}",
            values,
        )

    def assign(self, problem: Problem, failures: Sequence[Failure], edition: int | None, now: float) -> None:
        """A resolved problem that a later run has is open again."""
        first, last = min(failures, key=lambda each: each.at), max(each.at for each in failures)
        if problem.first_seen is None or first.at < problem.first_seen:
            problem.first_seen, problem.first_release = first.at, first.release
        problem.last_seen = max(last, problem.last_seen or 0)
        if problem.state == "resolved" and last > (problem.resolved_at or 0):
            problem.state, problem.reopened_at = "open", now
        self.put(problem)
        self._mark(failures, problem.id, edition)

    def leave_to_model(self, failures: Sequence[Failure]) -> None:
        self._mark(failures, UNSORTED, 0)

    def hold_back(self, failures: Sequence[Failure]) -> None:
        """Nothing sorts these until `ungroup`."""
        self._mark(failures, UNSORTED, None)

    def ungroup(self, trace_id: str, span_id: str, evaluator: str, version: str) -> None:
        self._db.execute(
            "UPDATE results SET problem = NULL WHERE trace_id = ? AND span_id = ? AND evaluator = ?"
            " AND version = ? AND problem || '' = ? AND problem_edition IS NULL",
            [trace_id, span_id, evaluator, version, UNSORTED],
        )

    def _mark(self, failures: Sequence[Failure], problem: str, edition: int | None) -> None:
        # SQLite may have given the id of a row that was erased meanwhile to another.
        self._db.execute_many(
            "UPDATE results SET problem = ?, problem_edition = ?, step = coalesce(step, ?)"
            " WHERE id = ? AND trace_id = ? AND evaluator = ?",
            [
                (problem, edition, each.step, each.row, each.result.trace_id, each.result.evaluator)
                for each in failures
            ],
        )

    def ungrouped(self, limit: int) -> list[Failure]:
        return self._failures(f"{_UNGROUPED} ORDER BY id DESC LIMIT ?", [limit])

    def to_sort(self, evaluator: str, edition: int, limit: int) -> list[Failure]:
        """Those that no model has seen, newest first; failing that, those sorted against an older list."""
        of_evaluator = "evaluator = ? AND problem_edition"
        return self._failures(
            f"{of_evaluator} = 0 ORDER BY at DESC LIMIT ?", [evaluator, limit]
        ) or self._failures(
            f"{of_evaluator} < ? ORDER BY problem_edition DESC, at DESC LIMIT ?", [evaluator, edition, limit]
        )

    def newest_in(self, problem: str, since: float, limit: int) -> list[Failure]:
        return self._failures("problem = ? AND at > ? ORDER BY at DESC LIMIT ?", [problem, since, limit])

    def _failures(self, clauses: str, values: Sequence[object]) -> list[Failure]:
        rows = self._db.query(f"SELECT {_FAILURE} FROM results WHERE {clauses}", values)
        return [
            Failure(
                row, at, json.loads(dimensions).get("release") or None, step, result_from_row(tuple(result))
            )
            for row, at, dimensions, step, *result in rows
        ]

    def sort_again(self, problem: str) -> None:
        """Before all that a model has already placed."""
        self._db.execute("UPDATE results SET problem_edition = 0 WHERE problem = ?", [problem])

    def members(self, window: Window, where: Mapping[str, str], period_seconds: float) -> list[Members]:
        """`where` gives the value that the service, the agent or a dimension must have."""
        (in_window, bounds), (of_slice, values) = window.sql("at"), slice_condition(where)
        half_day, group = _period("at", HALF_DAY), "problem, evaluator, version, step"
        # Half days come ready sorted from the index, and are then added up to periods.
        stretch = _period("at", period_seconds) if period_seconds % HALF_DAY else half_day
        period = _period("latest", period_seconds)
        rows = self._db.query(
            f"SELECT {group}, {period}, sum(results), coalesce(sum(weight), 0), sum(counted), max(latest)"
            f" FROM (SELECT {group}, count(*) AS results, sum(1 / probability) AS weight,"
            " count(probability) AS counted, max(at) AS latest FROM results"
            f" WHERE problem IS NOT NULL AND {half_day} BETWEEN ? AND ? AND {in_window}{of_slice}"
            f" AND {_COUNTS} GROUP BY {stretch}, {group}) stretches GROUP BY {group}, {period}",
            [bounds[0] / HALF_DAY - 1, bounds[1] / HALF_DAY + 1, *bounds, *values],
        )
        return [Members(*row)._replace(period=int(row[4])) for row in rows]

    def ungrouped_members(
        self, window: Window, where: Mapping[str, str], period_seconds: float
    ) -> list[Members]:
        """As `members`, of the fails that nothing has looked at yet. They too are not yet sorted."""
        (in_window, bounds), (of_slice, values) = window.sql("at + 0"), slice_condition(where)
        period = _period("at", period_seconds)
        rows = self._db.query(
            f"SELECT evaluator, version, {period}, count(*), coalesce(sum(1 / probability), 0),"
            f" count(probability), max(at) FROM results WHERE {_UNGROUPED}"
            f" AND outcome || '' = 'fail' AND {in_window}{of_slice} AND {_COUNTS}"
            f" GROUP BY {period}, evaluator, version",
            [*bounds, *values],
        )
        return [Members(UNSORTED, row[0], row[1], None, int(row[2]), *row[3:]) for row in rows]

    def hours_with_results(self) -> tuple[int, int]:
        """The first and the last."""
        first, last = (self._db.scalar(f"SELECT {end}(hour) FROM hourly") or 0 for end in ("min", "max"))
        return first, last

    def examples(
        self, problem: str, evaluator: str, window: Window, where: Mapping[str, str], limit: int
    ) -> list[tuple[RunKey, str]]:
        """The newest runs, each with its reason. One that several versions failed is given once."""
        (in_window, bounds), (of_slice, values) = window.sql("at"), slice_condition(where)
        rows = self._db.query(
            "SELECT trace_id, span_id, substr(reason, 1, 400) FROM results WHERE problem = ?"
            f" AND evaluator || '' = ? AND {in_window}{of_slice} AND {_COUNTS}"
            " ORDER BY at DESC, id DESC LIMIT ?",
            [problem, evaluator, *bounds, *values, limit * _VERSIONS_OF_A_RUN],
        )
        reasons: dict[RunKey, str] = {}
        for trace_id, span_id, reason in rows:
            reasons.setdefault((trace_id, span_id), reason or "")
        return [*reasons.items()][:limit]

    def merge(self, source: Problem, target: Problem) -> None:
        if (
            source.id == target.id
            or source.evaluator != target.evaluator
            or "other" in (source.kind, target.kind)
        ):
            raise InputError("a problem can be merged only into another named problem of the same evaluator")
        if (source.kind == "error") != (target.kind == "error"):
            raise InputError("an evaluator's own errors cannot be merged with the agent's failures")
        if source.first_seen and (target.first_seen is None or source.first_seen < target.first_seen):
            target.first_seen, target.first_release = source.first_seen, source.first_release
        target.last_seen = max(filter(None, (source.last_seen, target.last_seen)), default=None)
        target.edition, source.merged_into = max(source.edition, target.edition), target.id
        if source.kind != "named":
            # Nothing shows it again, and `forget` could no longer tell whose words it holds.
            source.name = ""
        self.put(source)
        self.put(target)
        self._db.execute("UPDATE problems SET merged_into = ? WHERE merged_into = ?", [target.id, source.id])
        self._db.execute("UPDATE results SET problem = ? WHERE problem = ?", [target.id, source.id])

    def of_runs(self, keys: Iterable[RunKey]) -> set[str]:
        sql = "SELECT problem FROM results WHERE trace_id = ? AND span_id = ? AND problem <> ''"
        return {problem for key in keys for (problem,) in self._db.query(sql, key)}

    def erase_emptied(self, problems: Collection[str]) -> None:
        """A name comes from its examples' words, so it goes with the last of them that is forgotten."""
        self._db.execute_many(
            "DELETE FROM problems WHERE ? IN (problem, merged_into)"
            " AND NOT EXISTS (SELECT 1 FROM results WHERE results.problem = ?)",
            [(each, each) for each in problems],
        )

    def expire(self, before: float) -> None:
        old = "FROM problems WHERE coalesce(last_seen, created) < ? AND merged_into IS NULL"
        if rows := self._db.query(f"SELECT problem {old}", [before]):
            self.erase_emptied([problem for (problem,) in rows])
