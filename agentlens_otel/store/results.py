"""Kept runs, their results, and the hourly sums that make rates quick to read."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from agentlens_otel.model import EvalResult, Outcome, Run
from agentlens_otel.store.database import Database, Row, chunks, marks
from agentlens_otel.text import storable

RunKey = tuple[str, str]
_DIMENSIONS_BYTES = 1200
RUN_COLUMNS = "document, at, service, agent, dimensions, resource"
RESULT_COLUMNS = (
    "trace_id, span_id, evaluator, version, outcome, score, probability, cost_usd, model, case_id, reason,"
    " details, prompt"
)


class Slice(NamedTuple):
    """What rates can be split by. Unknown values are empty."""

    service: str = ""
    agent: str = ""
    dimensions: tuple[tuple[str, str], ...] = ()

    def columns(self) -> tuple[str, str, str]:
        return self.service, self.agent, json.dumps(dict(self.dimensions), sort_keys=True)


def slice_of(run: Run, dimensions: Mapping[str, str]) -> Slice:
    """`dimensions` maps each name to the attribute that holds its value."""
    values = tuple((name, _label(run.attributes.get(key))) for name, key in dimensions.items())
    return Slice(_label(run.service), _label(run.agent), _fitted(values))


@lru_cache(maxsize=256)
def _fitted(dimensions: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    """A slice is part of index keys, which PostgreSQL limits in size. The longest values are cut to fit."""
    for length in (128, 64, 32, 16, 8):
        cut = tuple((name, value[:length]) for name, value in dimensions)
        if len(json.dumps(dict(cut))) <= _DIMENSIONS_BYTES:
            break
    return cut


def _label(value: Any) -> str:
    return "" if value is None else storable(str(value)[:128])


@dataclass(frozen=True, slots=True)
class StoredRun:
    run: Run
    at: float
    slice: Slice = Slice()  # noqa: RUF009 - a tuple, so safe to share
    resource: Mapping[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> RunKey:
        return self.run.trace_id or "", self.run.span_id or ""


class HourlySums:
    """Additions to the `hourly` table, gathered so that a batch of runs costs a few writes."""

    def __init__(self) -> None:
        self._sums: dict[tuple[int, str, str, Slice, Outcome], list[float]] = {}

    def add(self, at: float, part: Slice, result: EvalResult, weight: float, times: int = 1) -> None:
        key = (int(at // 3600), result.evaluator, result.version, part, result.outcome)
        sums = self._sums.setdefault(key, [0, 0.0, 0.0, 0.0, 0.0])
        terms = (1, weight, weight * weight, weight * (result.score or 0), result.cost_usd or 0)
        sums[:] = [total + term * times for total, term in zip(sums, terms, strict=True)]

    def write(self, db: Database) -> None:
        # Sorted, so that concurrent writers lock rows in one order.
        db.execute_many(
            "INSERT INTO hourly VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (hour, evaluator, version, service, agent, dimensions, outcome) DO UPDATE SET"
            " results = hourly.results + excluded.results, weight = hourly.weight + excluded.weight,"
            " weight_squared = hourly.weight_squared + excluded.weight_squared,"
            " weighted_score = hourly.weighted_score + excluded.weighted_score,"
            " cost_usd = hourly.cost_usd + excluded.cost_usd",
            [
                (hour, evaluator, version, *part.columns(), outcome, *sums)
                for (hour, evaluator, version, part, outcome), sums in sorted(self._sums.items())
            ],
        )


def run_from_row(row: Row) -> StoredRun:
    """Reads the columns of RUN_COLUMNS."""
    document, at, service, agent, dimensions, resource = row
    part = Slice(service, agent, tuple(json.loads(dimensions).items()))
    return StoredRun(Run(**json.loads(document)), at, part, json.loads(resource))


def result_from_row(row: Row) -> EvalResult:
    """Reads the columns of RESULT_COLUMNS."""
    trace_id, span_id, evaluator, version, outcome, score, probability, cost, model, case_id, *texts = row
    reason, details, prompt = texts
    passed = {"pass": True, "fail": False}.get(outcome)
    return EvalResult(
        evaluator, score, passed, reason, json.loads(details), version, model, probability, cost,
        trace_id, span_id, case_id, prompt,
    )  # fmt: skip


def _optional(text: str | None) -> str | None:
    return text and storable(text)


class Results:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add_version(
        self, evaluator: str, version: str, *, is_judge: bool, model: str | None, now: float
    ) -> None:
        self._db.execute(
            "INSERT INTO versions VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            [evaluator, version, int(is_judge), model, now],
        )

    def add_run(self, stored: StoredRun, *, awaiting: int = 0) -> bool:
        """False if the run is already there."""
        run = stored.run
        return bool(
            self._db.execute(
                "INSERT INTO runs (trace_id, span_id, at, service, agent, dimensions, session_id, user_id,"
                f" awaiting, resource, document) VALUES ({marks(range(11))}) ON CONFLICT DO NOTHING",
                [
                    *stored.key,
                    stored.at,
                    *stored.slice.columns(),
                    _optional(run.session_id),
                    _optional(run.user_id),
                    awaiting,
                    json.dumps(stored.resource, default=str),
                    json.dumps(run.to_json(), default=str),
                ],
            )
        )

    def add_result(self, stored: StoredRun, result: EvalResult, now: float) -> bool:
        """False if the run already has a result of this evaluator version. Leaves the hourly sums alone."""
        return bool(
            self._db.execute(
                f"INSERT INTO results (at, service, agent, dimensions, judged_at, {RESULT_COLUMNS})"
                f" VALUES ({marks(range(18))}) ON CONFLICT DO NOTHING",
                [
                    stored.at,
                    *stored.slice.columns(),
                    now,
                    *stored.key,
                    result.evaluator,
                    result.version,
                    result.outcome,
                    result.score,
                    result.probability,
                    result.cost_usd,
                    _optional(result.model),
                    _optional(result.case_id),
                    _optional(result.reason),
                    json.dumps(dict(result.details), default=str),
                    _optional(result.prompt),
                ],
            )
        )

    def add_verdict(self, stored: StoredRun, result: EvalResult, now: float) -> bool:
        """Store a judge's result and, unless it is outside every rate, add it to the hourly sums."""
        with self._db.transaction():
            added = self.add_result(stored, result, now)
            if added and result.probability:
                sums = HourlySums()
                sums.add(stored.at, stored.slice, result, 1 / result.probability)
                sums.write(self._db)
        return added

    def change_awaiting(self, key: RunKey, change: int) -> bool:
        """False if there is no such run."""
        sql = "UPDATE runs SET awaiting = awaiting + ? WHERE trace_id = ? AND span_id = ?"
        return bool(self._db.execute(sql, [change, *key]))

    def awaiting(self, trace_ids: Iterable[str]) -> dict[RunKey, int]:
        """For each stored run of these traces, how many of its judge jobs have no result yet."""
        return {
            (trace_id, span_id): count
            for some in chunks(list(set(trace_ids)))
            for trace_id, span_id, count in self._db.query(
                f"SELECT trace_id, span_id, awaiting FROM runs WHERE trace_id IN ({marks(some)})", some
            )
        }

    def run(self, key: RunKey) -> StoredRun | None:
        rows = self._db.query(f"SELECT {RUN_COLUMNS} FROM runs WHERE trace_id = ? AND span_id = ?", key)
        return run_from_row(rows[0]) if rows else None

    def of_run(self, key: RunKey) -> list[EvalResult]:
        return self._select("WHERE trace_id = ? AND span_id = ? ORDER BY id", key)

    def newest(
        self,
        *,
        failed: bool = False,
        evaluator: str | None = None,
        since: float | None = None,
        limit: int | None,
    ) -> list[EvalResult]:
        given = {"outcome = ?": "fail" if failed else None, "evaluator = ?": evaluator, "at >= ?": since}
        conditions = {sql: value for sql, value in given.items() if value is not None}
        where = " AND ".join(conditions) or "1 = 1"
        return self._select(f"WHERE {where} ORDER BY id DESC LIMIT ?", [*conditions.values(), limit or 2**62])

    def _select(self, clauses: str, parameters: Sequence[Any]) -> list[EvalResult]:
        rows = self._db.query(f"SELECT {RESULT_COLUMNS} FROM results {clauses}", parameters)
        return [result_from_row(row) for row in rows]
