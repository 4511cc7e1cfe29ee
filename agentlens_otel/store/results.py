"""Kept runs and their results."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from agentlens_otel.model import EvalResult, Run, Scope
from agentlens_otel.store.chances import Chances, chances_text
from agentlens_otel.store.database import Database, Row, chunks, marks
from agentlens_otel.store.hourly import HourlySums
from agentlens_otel.store.run_parts import add_parts
from agentlens_otel.store.slices import Slice
from agentlens_otel.text import storable

RunKey = tuple[str, str]
# "check_failed_only" had no chance of being sampled, so it would not have been kept had it passed.
KeptFor = Literal["sampled", "check_failed", "check_failed_only", "feedback", "offline", "conversation"]
RUN_COLUMNS = (
    "document, at, service, agent, dimensions, resource, attributes, kept_for, kept_probability,"
    " sample_probability, check_failed, chances"
)
# The same of a turn that is not kept yet.
OPEN_TURN_COLUMNS = (
    "document, at, service, agent, dimensions, resource, attributes, NULL, NULL, NULL, check_failed, NULL"
)
_OF_RESULT = "trace_id = ? AND span_id = ? AND evaluator = ? AND version = ?"
RESULT_COLUMNS = (
    "trace_id, span_id, evaluator, version, outcome, score, probability, cost_usd, model, case_id, reason,"
    " details, prompt, scope, category, blamed_span_id"
)


class Kept(NamedTuple):
    """Why a run is in the store, and what chances it had. None where that is unknown or not a chance."""

    reason: KeptFor | None = None
    probability: float | None = None
    # Of being sampled for the judges without a rate of their own, if it was.
    sample_probability: float | None = None
    check_failed: bool = False
    chances: Chances | None = None

    @property
    def was_certain(self) -> bool:
        """Whether it was sure to be sampled, for some judge."""
        return (self.chances.widest if self.chances else self.sample_probability) == 1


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

    @property
    def order(self) -> tuple[int, RunKey]:
        """Its place among the turns of a conversation, which goes by its own time."""
        return self.run.start_ns or 0, self.key


def run_from_row(row: Row) -> StoredRun:
    """Reads the columns of RUN_COLUMNS."""
    document, at, service, agent, dimensions, resource, attributes, *sampling = row
    reason, chance, sampled, failed, chances = sampling
    part = Slice(service, agent, tuple(json.loads(dimensions).items()))
    kept = Kept(reason, chance, sampled, bool(failed), Chances.read(chances))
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
    reason, details, prompt, scope, category, blamed = texts
    passed = {"pass": True, "fail": False}.get(outcome)
    return EvalResult(
        evaluator, score, passed, reason, json.loads(details), version, model, probability, cost,
        trace_id, span_id, case_id, prompt, scope=scope, category=category, blamed_span_id=blamed,
    )  # fmt: skip


def _optional(text: str | None) -> str | None:
    return text and storable(text)


def _step_name(run: Run, result: EvalResult) -> str | None:
    name = result.details.get("tool")
    if not name and result.blamed_span_id:
        blamed = (step for step in run.timeline if step.span_id == result.blamed_span_id)
        name = next((f"{step.name or step.kind}" for step in blamed), None)
    return storable(str(name)[:128]) if name else None


class Results:
    """Reads and writes kept runs and their results."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add_version(
        self,
        evaluator: str,
        version: str,
        *,
        is_judge: bool,
        model: str | None,
        now: float,
        scope: Scope = "run",
    ) -> None:
        self._db.execute(
            "INSERT INTO versions (evaluator, version, is_judge, model, first_seen, scope)"
            " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            [evaluator, version, int(is_judge), model, now, scope],
        )

    def add_run(self, stored: StoredRun, *, awaiting: int = 0) -> bool:
        """False if the run is already there."""
        run = stored.run
        is_new = bool(
            self._db.execute(
                "INSERT INTO runs (trace_id, span_id, at, service, agent, dimensions, session_id, user_id,"
                " awaiting, resource, document, attributes, kept_for, kept_probability, sample_probability,"
                f" check_failed, chances) VALUES ({marks(range(17))}) ON CONFLICT DO NOTHING",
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
                    chances_text(stored.kept.chances),
                ],
            )
        )
        if is_new:
            add_parts(
                self._db, run, stored.at, stored.slice, had_chance=stored.kept.reason != "check_failed_only"
            )
        return is_new

    def add_result(self, stored: StoredRun, result: EvalResult, now: float) -> bool:
        """False if the run already has a result of this evaluator version. Leaves the hourly sums alone."""
        return bool(
            self._db.execute(
                f"INSERT INTO results (at, service, agent, dimensions, judged_at, step, {RESULT_COLUMNS})"
                f" VALUES ({marks(range(22))}) ON CONFLICT DO NOTHING",
                [
                    stored.at,
                    *stored.slice.columns(),
                    now,
                    _step_name(stored.run, result),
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
                    result.scope,
                    _optional(result.category),
                    _optional(result.blamed_span_id),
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

    def take_out_of_rates(self, key: RunKey, scope: Scope) -> None:
        """A later result stands in the place of this run's. Nobody need label these any more."""
        stored, sums = self.run(key), HourlySums()
        for old in self.of_run(key):
            if stored and old.scope == scope:
                of_result = [*key, old.evaluator, old.version]
                self._db.execute(f"UPDATE results SET probability = NULL WHERE {_OF_RESULT}", of_result)
                self._db.execute(f"DELETE FROM draws WHERE {_OF_RESULT}", of_result)
                if old.probability:
                    sums.add(stored.at, stored.slice, replace(old, cost_usd=0), 1 / old.probability, -1)
        sums.write(self._db)

    def blame(self, stored: StoredRun, result: EvalResult) -> None:
        sql = f"UPDATE results SET blamed_span_id = ?, step = ? WHERE {_OF_RESULT}"
        self._db.execute(
            sql,
            [
                result.blamed_span_id,
                _step_name(stored.run, result),
                *stored.key,
                result.evaluator,
                result.version,
            ],
        )

    def explain(self, stored: StoredRun, result: EvalResult) -> None:
        """Store a failure's new reason and details, and have the reason indexed for search."""
        values = [_optional(result.reason), json.dumps(dict(result.details), default=str)]
        sql = f"UPDATE results SET reason = ?, details = ? WHERE {_OF_RESULT}"
        self._db.execute(sql, [*values, *stored.key, result.evaluator, result.version])
        self._db.execute(
            "INSERT INTO search_backlog (run_id) SELECT id FROM runs WHERE trace_id = ? AND span_id = ?",
            stored.key,
        )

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
