"""Finding the results, and the runs, that a person asks to see."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

from agentlens_otel.model import OUTCOMES, EvalResult
from agentlens_otel.store.database import Database, marks
from agentlens_otel.store.feedback import thumb_of
from agentlens_otel.store.marks import has_mark
from agentlens_otel.store.problems import UNSORTED, UNSORTED_ID, Problems
from agentlens_otel.store.results import RESULT_COLUMNS, RunKey, result_from_row
from agentlens_otel.store.run_parts import part_condition
from agentlens_otel.store.search import SearchIndex
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.sum_tables import sums_in
from agentlens_otel.store.turns import is_superseded
from agentlens_otel.store.windows import ALL_TIME, HOUR, Window

_Conditions = list[tuple[str, Sequence[Any]]]
# Up to this many matches, a search starts from them; beyond it, from the newest results.
_FEW_MATCHES = 5000
_JUDGE_SAID = (
    "EXISTS (SELECT 1 FROM results j CROSS JOIN versions v WHERE j.trace_id = u.trace_id"
    " AND j.span_id = u.span_id AND j.outcome || '' = '{}' AND v.evaluator = j.evaluator"
    f" AND v.version = j.version AND v.is_judge = 1 AND NOT {is_superseded('j')})"
)
_PASSED, _FAILED = _JUDGE_SAID.format("pass"), _JUDGE_SAID.format("fail")
FEEDBACK = {
    "down": f"{thumb_of('u')} = 'down'",
    "up": f"{thumb_of('u')} = 'up'",
    "any": f"{thumb_of('u')} IS NOT NULL",
    "disagree": f"CASE {thumb_of('u')} WHEN 'up' THEN {_FAILED}"
    f" WHEN 'down' THEN {_PASSED} AND NOT {_FAILED} END",
}
_HAS_NO_FAILURE = (
    "NOT EXISTS (SELECT 1 FROM results j WHERE j.trace_id = u.trace_id AND j.span_id = u.span_id"
    f" AND j.outcome || '' = 'fail' AND NOT {is_superseded('j')})"
)
_MARKED = "(u.trace_id, u.span_id) IN (SELECT trace_id, span_id FROM run_marks WHERE mark = '{}')"
STATES = {
    "open": f"NOT {has_mark('u', 'handled')}",
    "handled": _MARKED.format("handled"),
    "dataset": _MARKED.format("dataset"),
    "any": "1 = 1",
}


@dataclass(frozen=True, slots=True)
class ResultFilter:
    """Says which results to read. An empty field filters nothing.

    `feedback` and `state` are keys of FEEDBACK and STATES.
    """

    window: Window = ALL_TIME
    outcomes: Sequence[str] = OUTCOMES
    evaluator: str = ""
    version: str = ""
    service: str = ""
    agent: str = ""
    dimensions: Mapping[str, str] = field(default_factory=dict)
    text: str = ""
    feedback: str = ""
    state: str = "any"
    # A problem's id, or UNSORTED_ID.
    problem: str = ""
    # Each is `tool`, `model` or a classifier, with a value that the run must have.
    parts: Sequence[tuple[str, str]] = ()

    @property
    def is_by_people(self) -> bool:
        """Whether it asks only for runs that someone has marked or given a thumb."""
        return self.state in ("handled", "dataset") or bool(self.feedback)

    @property
    def names_results(self) -> bool:
        """Whether it picks among a run's results by more than their outcome."""
        return bool(self.evaluator or self.version or self.problem)


class Hit(NamedTuple):
    """A result, with what the inbox needs of its run. `details` is JSON, and empty for a pass."""

    trace_id: str
    span_id: str
    at: float
    evaluator: str
    outcome: str
    score: float | None
    reason: str | None
    details: str
    failed_tool: str | None
    thumb: str | None
    scope: str = "run"
    is_superseded: bool = False


class Hits(NamedTuple):
    """The newest results that match a filter."""

    newest: list[Hit]
    # Where there may be more: they are all from before this many milliseconds since 1970.
    more_before_ms: int | None


class ResultRow(NamedTuple):
    """A whole result but for its prompt, with its place in the order of storing and its run's origin."""

    id: int
    result: EvalResult
    at: float
    slice: Slice
    session_id: str | None
    problem: str | None
    is_superseded: bool


def results_before(db: Database, wanted: ResultFilter, before: int | None, limit: int) -> list[ResultRow]:
    """The last results that were stored before the one with the id `before`, the latest first."""
    # `|| ''` and `+ 0` keep the engine on the primary key. With another index it would sort all the
    # matches again for each page.
    conditions: _Conditions = [
        ("r.id < ?", [2**62 if before is None else before]),
        (f"r.outcome || '' IN ({marks(wanted.outcomes)})", wanted.outcomes),
        wanted.window.sql("r.at + 0"),
        *_equal({"r.evaluator || ''": wanted.evaluator, "r.version || ''": wanted.version}),
        *_slice_conditions("r", wanted),
        *_problem_condition(db, wanted, "r.problem || ''"),
        *_run_conditions(db, wanted)[0],
    ]
    if wanted.problem or set(wanted.outcomes) != set(OUTCOMES):
        # A conversation's outcome is that of its last verdict.
        conditions.append((f"NOT {is_superseded('r')}", []))
    columns = ", ".join("NULL" if name == "prompt" else f"r.{name}" for name in RESULT_COLUMNS.split(", "))
    rows = db.query(
        f"SELECT r.id, r.at, r.service, r.agent, r.dimensions, u.session_id, r.problem,"
        f" {is_superseded('r')}, {columns} FROM results r"
        " LEFT JOIN runs u ON u.trace_id = r.trace_id AND u.span_id = r.span_id"
        f" WHERE {' AND '.join(sql for sql, _ in conditions)} ORDER BY r.id DESC LIMIT ?",
        [*(value for _, values in conditions for value in values), limit],
    )
    return [
        ResultRow(
            number,
            result_from_row(tuple(result)),
            at,
            Slice(service, agent, tuple(json.loads(dimensions).items())),
            session_id,
            problem or None,
            bool(superseded),
        )
        for number, at, service, agent, dimensions, session_id, problem, superseded, *result in rows
    ]


def find(db: Database, wanted: ResultFilter, about: int) -> Hits:
    """Roughly the newest `about` results. They end with a whole millisecond, so that paging loses none."""
    of_runs, few_runs = _run_conditions(db, wanted)
    if list(wanted.outcomes) == ["pass"] and not wanted.evaluator:
        of_runs.append((_HAS_NO_FAILURE, []))
    # The index is in order of time only within one outcome.
    is_one_query = few_runs or wanted.problem
    parts = [wanted] if is_one_query else [replace(wanted, outcomes=[each]) for each in wanted.outcomes]

    def newest(window: Window, limit: int) -> list[Hit]:
        rows = [_select(db, replace(part, window=window), of_runs, few_runs, limit) for part in parts]
        if few_runs and wanted.outcomes == OUTCOMES and not wanted.names_results:
            rows.append(_without_results(db, replace(wanted, window=window), of_runs, limit))
        return sorted(chain(*rows), key=lambda hit: (-hit.at, hit.evaluator))[:limit]

    hits = newest(wanted.window, about + 1)
    if len(hits) <= about:
        return Hits(hits, None)
    last_ms, (since, until) = math.floor(hits[-1].at * 1000), wanted.window.bounds
    whole = [hit for hit in hits if hit.at >= (last_ms + 1) / 1000]
    if len(whole) > about / 2:
        return Hits(whole, last_ms + 1)
    # A large batch of runs shares one time.
    start = max(since, min(hits[-1].at, last_ms / 1000))
    return Hits(newest(Window(start, until), 2**31), last_ms if start > since else None)


def complaints(db: Database, wanted: ResultFilter, limit: int) -> list[Hit]:
    """The newest results, of any outcome, of runs with a thumbs-down. Either may be what is in the window."""
    wanted, window = replace(wanted, outcomes=OUTCOMES, feedback="down"), wanted.window
    (given, when_given), (ran, when_ran) = window.sql("f.at"), window.sql("u.at + 0")
    of_runs = _run_conditions(db, wanted)[0]
    of_runs.append(
        (
            f"({ran} OR EXISTS (SELECT 1 FROM feedback f WHERE f.trace_id = u.trace_id AND {given}))",
            [*when_ran, *when_given],
        )
    )
    wanted = replace(wanted, window=ALL_TIME)
    hits = _select(db, wanted, of_runs, True, limit)
    return hits if wanted.names_results else hits + _without_results(db, wanted, of_runs, limit)


def _select(
    db: Database, wanted: ResultFilter, of_runs: _Conditions, few_runs: bool, limit: int
) -> list[Hit]:
    # CROSS JOIN fixes the order in which SQLite reads the two, and `|| ''` keeps it off the wrong index.
    tables = "runs u CROSS JOIN results r" if few_runs else "results r CROSS JOIN runs u"
    outcome = "r.outcome || ''" if few_runs or wanted.problem else "r.outcome"
    conditions: _Conditions = [
        (f"{outcome} IN ({marks(wanted.outcomes)})", wanted.outcomes),
        wanted.window.sql("u.at + 0" if few_runs else "r.at"),
        *_equal({"r.evaluator || ''": wanted.evaluator, "r.version": wanted.version}),
        *_slice_conditions("r", wanted),
        *_problem_condition(db, wanted, "r.problem || ''" if few_runs else "r.problem"),
        *of_runs,
    ]
    rows = db.query(
        "SELECT r.trace_id, r.span_id, r.at, r.evaluator, r.outcome, r.score, substr(r.reason, 1, 400),"
        " CASE WHEN r.outcome = 'pass' THEN '' ELSE r.details END,"
        f" (SELECT tool FROM failed_tools WHERE run_id = found.run_id), {thumb_of('r')},"
        f" r.scope, {is_superseded('r')}"
        f" FROM (SELECT r.id AS result_id, u.id AS run_id FROM {tables}"
        " WHERE r.trace_id = u.trace_id AND r.span_id = u.span_id"
        f" AND {' AND '.join(sql for sql, _ in conditions)} ORDER BY r.at DESC LIMIT ?) found"
        " CROSS JOIN results r WHERE r.id = found.result_id",
        [*(value for _, values in conditions for value in values), limit],
    )
    return list(map(Hit._make, rows))


def _without_results(db: Database, wanted: ResultFilter, of_runs: _Conditions, limit: int) -> list[Hit]:
    """A thumbs-down keeps a run even if no evaluator can take it, and the complaint must still show."""
    conditions = [wanted.window.sql("u.at + 0"), *_slice_conditions("u", wanted), *of_runs]
    rows = db.query(
        f"SELECT u.trace_id, u.span_id, u.at, {thumb_of('u')} FROM runs u WHERE NOT EXISTS"
        " (SELECT 1 FROM results r WHERE r.trace_id = u.trace_id AND r.span_id = u.span_id"
        f" AND NOT {is_superseded('r')})"
        f" AND {' AND '.join(sql for sql, _ in conditions)} ORDER BY u.at + 0 DESC LIMIT ?",
        [*(value for _, values in conditions for value in values), limit],
    )
    return [
        Hit(trace_id, span_id, at, "", "skipped", None, "No evaluator has given a result.", "", None, thumb)
        for trace_id, span_id, at, thumb in rows
    ]


def _equal(values: Mapping[str, str]) -> _Conditions:
    return [(f"{column} = ?", [value]) for column, value in values.items() if value]


def _problem_condition(db: Database, wanted: ResultFilter, column: str) -> _Conditions:
    """A link to a problem that has since been merged leads to the one that took it over."""
    if wanted.problem == UNSORTED_ID:
        return [(f"{column} = ?", [UNSORTED])]
    found = wanted.problem and Problems(db).get(wanted.problem)
    return _equal({column: found.id if found else wanted.problem})


def _slice_conditions(table: str, wanted: ResultFilter) -> _Conditions:
    # Quotes inside a value are escaped, so only the pair itself holds this text.
    return _equal({f"{table}.service": wanted.service, f"{table}.agent": wanted.agent}) + [
        (f"replace({table}.dimensions, ?, '') <> {table}.dimensions", [json.dumps({name: value})[1:-1]])
        for name, value in wanted.dimensions.items()
    ]


def _run_conditions(db: Database, wanted: ResultFilter) -> tuple[_Conditions, bool]:
    """The conditions on a result's run `u`, and whether they pick few runs."""
    conditions: _Conditions = [(STATES[wanted.state], []), *(part_condition(*part) for part in wanted.parts)]
    few = wanted.is_by_people
    if wanted.feedback:
        # Feedback is kept for an hour at most before its run arrives.
        thumb = f" AND thumb = '{wanted.feedback}'" if wanted.feedback in ("up", "down") else ""
        given = f"u.trace_id IN (SELECT trace_id FROM feedback WHERE at >= ?{thumb})"
        conditions += [(given, [wanted.window.bounds[0] - HOUR]), (FEEDBACK[wanted.feedback], [])]
    if wanted.text:
        matches, query = SearchIndex(db).matching(wanted.text)
        is_rare = not db.query(f"{matches} LIMIT 1 OFFSET {_FEW_MATCHES}", [query])
        conditions.append((f"u.id{'' if is_rare else ' + 0'} IN ({matches})", [query]))
        few = few or is_rare
    return conditions, few


def runs_of_trace(db: Database, trace_id: str) -> list[RunKey]:
    return db.query("SELECT trace_id, span_id FROM runs WHERE trace_id = ? ORDER BY at, id", [trace_id])


def traces_beginning(db: Database, digits: str, limit: int) -> list[str]:
    sql = "SELECT DISTINCT trace_id FROM runs WHERE trace_id >= ? AND trace_id < ? LIMIT ?"
    return [trace_id for (trace_id,) in db.query(sql, [digits, f"{digits}~", limit])]


def problems_of_run(db: Database, key: RunKey) -> dict[tuple[str, str], str]:
    """By evaluator and version."""
    sql = "SELECT evaluator, version, problem FROM results WHERE trace_id = ? AND span_id = ?"
    return {(evaluator, version): problem for evaluator, version, problem in db.query(sql, key) if problem}


def has_runs(db: Database) -> bool:
    return bool(db.query("SELECT 1 FROM runs LIMIT 1"))


def judge_outcomes(db: Database, window: Window) -> dict[str, float]:
    """How many results of each outcome all judges gave, in the hours that the window touches."""
    rows = db.query(
        f"SELECT outcome, sum(results) FROM {sums_in(window)} WHERE (evaluator, version) IN"
        " (SELECT evaluator, version FROM versions WHERE is_judge = 1) GROUP BY outcome",
    )
    return {outcome: float(count) for outcome, count in rows}
