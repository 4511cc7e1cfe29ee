"""The review queue, people's labels, and the judged runs that both refer to."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Literal, NamedTuple

from agentlens_otel.model import Case, EvalResult
from agentlens_otel.store.database import Database, marks
from agentlens_otel.store.results import RESULT_COLUMNS, RunKey, result_from_row
from agentlens_otel.store.sample import complete_part
from agentlens_otel.store.windows import ALL_TIME, Window

_OF_RUN = "trace_id = ? AND span_id = ?"
_OF_VERSION = "evaluator = ? AND version = ?"
_VERDICT = "outcome IN ('pass', 'fail')"
# Completes a condition on `draws`: whether a label answers the draw.
_ANSWERED = (
    "EXISTS (SELECT 1 FROM labels l WHERE l.trace_id = draws.trace_id AND l.span_id = draws.span_id"
    " AND l.evaluator = draws.evaluator AND l.version = draws.version AND l.picked_by = 'queue')"
)


class Judged(NamedTuple):
    span_id: str
    evaluator: str
    version: str


def judged_in_trace(db: Database, trace_id: str) -> list[Judged]:
    """Judges' results on a trace: those in a review queue first, then the newest."""
    rows = db.query(
        "SELECT r.span_id, r.evaluator, r.version FROM results r"
        " JOIN versions v ON v.evaluator = r.evaluator AND v.version = r.version AND v.is_judge = 1"
        " LEFT JOIN draws d ON d.trace_id = r.trace_id AND d.span_id = r.span_id"
        " AND d.evaluator = r.evaluator AND d.version = r.version"
        " WHERE r.trace_id = ? ORDER BY d.place IS NULL, r.id DESC",
        [trace_id],
    )
    return [Judged(*row) for row in rows]


class Label(NamedTuple):
    trace_id: str
    span_id: str
    evaluator: str
    version: str
    labeller: str
    outcome: str
    grade: float | None
    scale: int | None
    picked_by: Literal["queue", "hand"]


class Draws:
    """The queue of one judge version."""

    def __init__(self, db: Database, evaluator: str, version: str) -> None:
        self._db = db
        self._version = (evaluator, version)

    def add(self, drawn: Iterable[tuple[RunKey, float, float]], spot_check_day: int | None = None) -> None:
        """Takes each run's key, chance and place. A run drawn twice had the larger of its two chances."""
        self._db.execute_many(
            "INSERT INTO draws VALUES (?, ?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (trace_id, span_id, evaluator, version) DO UPDATE"
            " SET probability = excluded.probability WHERE excluded.probability > draws.probability",
            [(*key, *self._version, chance, place, spot_check_day) for key, chance, place in sorted(drawn)],
        )

    def holds(self, key: RunKey) -> bool:
        sql = f"SELECT 1 FROM draws WHERE {_OF_RUN} AND {_OF_VERSION}"
        return bool(self._db.query(sql, [*key, *self._version]))

    def spot_checks_on(self, day: int) -> int:
        """Of any version, so that a new version does not lift the daily cap."""
        sql = "SELECT count(*) FROM draws WHERE evaluator = ? AND spot_check_day = ?"
        return int(self._db.scalar(sql, [self._version[0], day]))

    def waiting(self, window: Window, limit: int) -> list[RunKey]:
        """The unlabelled runs, in the queue's order."""
        waiting, values = self._waiting(window)
        rows = self._db.query(f"SELECT trace_id, span_id {waiting} ORDER BY place LIMIT ?", [*values, limit])
        return [(trace_id, span_id) for trace_id, span_id in rows]

    def count_waiting(self) -> int:
        waiting, values = self._waiting(ALL_TIME)
        return int(self._db.scalar(f"SELECT count(*) {waiting}", values))

    def _waiting(self, window: Window) -> tuple[str, list[object]]:
        """A run that outlived those drawn with it, as in the dataset, would skew the labels."""
        in_window, bounds = complete_part(self._db, window).sql("r.at")
        return (
            f"FROM draws WHERE {_OF_VERSION} AND NOT {_ANSWERED} AND EXISTS (SELECT 1 FROM runs r"
            f" WHERE r.trace_id = draws.trace_id AND r.span_id = draws.span_id AND {in_window})",
            [*self._version, *bounds],
        )

    def answered(self) -> set[RunKey]:
        sql = f"SELECT trace_id, span_id FROM draws WHERE {_OF_VERSION} AND {_ANSWERED}"
        return {(trace_id, span_id) for trace_id, span_id in self._db.query(sql, self._version)}

    def candidates(self, window: Window) -> list[tuple[RunKey, bool, float]]:
        """The key, verdict and chance of being judged of each run that counts in the rate."""
        in_window, bounds = complete_part(self._db, window).sql("at")
        rows = self._db.query(
            f"SELECT trace_id, span_id, outcome, probability FROM results WHERE {_OF_VERSION} AND {in_window}"
            f" AND {_VERDICT} AND probability IS NOT NULL",
            [*self._version, *bounds],
        )
        return [
            ((trace_id, span_id), outcome == "pass", chance) for trace_id, span_id, outcome, chance in rows
        ]


class Labels:
    def __init__(self, db: Database) -> None:
        self._db = db

    def put(self, label: Label, now: float) -> Literal["new", "changed", "unchanged"]:
        """Replaces what the same person said before about this run and version."""
        mine = f"{_OF_RUN} AND {_OF_VERSION} AND labeller = ?"
        with self._db.transaction():
            before = self._db.query(
                f"SELECT outcome, grade, scale, picked_by FROM labels WHERE {mine}", label[:5]
            )
            if before and before[0][-1] == "queue":
                # Correcting a label by hand does not take its run out of the sample.
                label = label._replace(picked_by="queue")
            if before == [label[5:]]:
                return "unchanged"
            self._db.execute(
                f"INSERT INTO labels ({', '.join(Label._fields)}, labelled_at) VALUES ({marks(range(10))})"
                " ON CONFLICT (trace_id, span_id, evaluator, version, labeller) DO UPDATE SET"
                " outcome = excluded.outcome, grade = excluded.grade, scale = excluded.scale,"
                " picked_by = excluded.picked_by, labelled_at = excluded.labelled_at",
                [*label, now],
            )
        return "changed" if before else "new"

    def remove(self, key: RunKey, evaluator: str, version: str, labeller: str) -> bool:
        sql = f"DELETE FROM labels WHERE {_OF_RUN} AND {_OF_VERSION} AND labeller = ?"
        return bool(self._db.execute(sql, [*key, evaluator, version, labeller]))

    def by_run(self, evaluator: str) -> dict[RunKey, list[Label]]:
        """Each person's latest label of each run, under any version, in the order people first gave one."""
        rows = self._db.query(
            f"SELECT {', '.join(Label._fields)} FROM labels WHERE evaluator = ? ORDER BY id", [evaluator]
        )
        runs: dict[RunKey, dict[str, Label]] = {}
        for label in map(Label._make, rows):
            runs.setdefault((label.trace_id, label.span_id), {})[label.labeller] = label
        return {key: list(people.values()) for key, people in runs.items()}

    def verdicts(self, evaluator: str) -> Mapping[str, Mapping[RunKey, EvalResult]]:
        """Each version's verdicts on the labelled runs, without their prompts."""
        columns = ", ".join(f"r.{column}" for column in RESULT_COLUMNS.split(", ")).replace(
            "r.prompt", "NULL"
        )
        # CROSS JOIN makes SQLite start from the few labels.
        rows = self._db.query(
            f"SELECT {columns} FROM (SELECT DISTINCT trace_id, span_id, evaluator FROM labels"
            " WHERE evaluator = ?) l CROSS JOIN results r WHERE r.trace_id = l.trace_id"
            f" AND r.span_id = l.span_id AND r.evaluator = l.evaluator AND r.{_VERDICT}",
            [evaluator],
        )
        versions: dict[str, dict[RunKey, EvalResult]] = {}
        for row in rows:
            result = result_from_row(row)
            versions.setdefault(result.version, {})[row[0], row[1]] = result
        return versions

    def put_case(self, key: RunKey, case: Case) -> None:
        self._db.execute(
            "INSERT INTO run_cases VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            [*key, json.dumps(asdict(case), default=str)],
        )

    def case(self, key: RunKey) -> Case | None:
        document = self._db.scalar(f"SELECT document FROM run_cases WHERE {_OF_RUN}", key)
        return Case(**json.loads(document)) if document else None
