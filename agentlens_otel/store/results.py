"""Kept runs and their results."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from agentlens_otel.model import EvalResult, Run
from agentlens_otel.store.database import Database, Row, chunks, marks
from agentlens_otel.store.hourly import HourlySums
from agentlens_otel.store.slices import Slice
from agentlens_otel.text import storable

RunKey = tuple[str, str]
RUN_COLUMNS = (
    "document, at, service, agent, dimensions, resource, attributes, kept_for, kept_probability,"
    " sample_probability, check_failed"
)
_OF_RESULT = "trace_id = ? AND span_id = ? AND evaluator = ? AND version = ?"
RESULT_COLUMNS = (
    "trace_id, span_id, evaluator, version, outcome, score, probability, cost_usd, model, case_id, reason,"
    " details, prompt"
)


class Kept(NamedTuple):
    """Why a run is in the store, and what chances it had. None where that is unknown or not a chance."""

    reason: Literal["sampled", "check_failed", "feedback", "offline"] | None = None
    probability: float | None = None
    # Of being sampled for the judges, if it was.
    sample_probability: float | None = None
    check_failed: bool = False


@dataclass(frozen=True, slots=True)
class StoredRun:
    """A kept run, masked, with what the store knows of it."""

    run: Run
    at: float
    slice: Slice = Slice()  # noqa: RUF009 - a tuple, so safe to share
    resource: Mapping[str, Any] = field(default_factory=dict)
    kept: Kept = Kept()  # noqa: RUF009
    # The short attributes of its spans. None for a run that was stored without them.
    attributes: Mapping[str, Any] | None = None

    @property
    def key(self) -> RunKey:
        return self.run.trace_id or "", self.run.span_id or ""


def run_from_row(row: Row) -> StoredRun:
    """Reads the columns of RUN_COLUMNS."""
    document, at, service, agent, dimensions, resource, attributes, reason, chance, sampled, failed = row
    part = Slice(service, agent, tuple(json.loads(dimensions).items()))
    kept = Kept(reason, chance, sampled, bool(failed))
    return StoredRun(
        Run(**json.loads(document)),
        at,
        part,
        json.loads(resource),
        kept,
        attributes and json.loads(attributes),
    )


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
    """Reads and writes kept runs and their results."""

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
                " awaiting, resource, document, attributes, kept_for, kept_probability, sample_probability,"
                f" check_failed) VALUES ({marks(range(16))}) ON CONFLICT DO NOTHING",
                [
                    *stored.key,
                    stored.at,
                    *stored.slice.columns(),
                    _optional(run.session_id),
                    _optional(run.user_id),
                    awaiting,
                    json.dumps(stored.resource, default=str),
                    json.dumps(run.to_stored(), default=str),
                    None if stored.attributes is None else json.dumps(stored.attributes, default=str),
                    *stored.kept[:3],
                    int(stored.kept.check_failed),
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

    def add_verdict(self, stored: StoredRun, result: EvalResult, now: float) -> EvalResult | None:
        """Store a judge's result and add it to the hourly sums. Gives what was stored, if anything.

        It replaces an error, or a result outside the rates, but never a verdict that is in them.
        """
        sums = HourlySums()
        with self._db.transaction():
            if not self.add_result(stored, result, now):
                key = [*stored.key, result.evaluator, result.version]
                [old] = self._select(f"WHERE {_OF_RESULT}", key)
                if not result.probability or (old.probability and not old.error):
                    return None
                if result.error and not old.error:
                    result = replace(old, probability=result.probability)
                self._db.execute(f"DELETE FROM results WHERE {_OF_RESULT}", key)
                self.add_result(stored, result, now)
                if old.probability:
                    # What it cost stays spent.
                    sums.add(stored.at, stored.slice, replace(old, cost_usd=0), 1 / old.probability, -1)
            if result.probability:
                sums.add(stored.at, stored.slice, result, 1 / result.probability)
                sums.write(self._db)
        return result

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
