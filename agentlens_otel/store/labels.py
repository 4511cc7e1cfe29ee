"""People's labels, and the judged runs that they refer to."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Literal, NamedTuple

from agentlens_otel.model import Case, EvalResult
from agentlens_otel.store.database import Database, marks
from agentlens_otel.store.results import RESULT_COLUMNS, RunKey, result_from_row
from agentlens_otel.store.rubrics import same_rubric

_OF_RUN = "trace_id = ? AND span_id = ?"
_VERDICT = "outcome IN ('pass', 'fail')"
# Labels that were loaded from a dataset before rubrics were stored name no version, and count for all.
_ANY_VERSION = ""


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


def example_verdicts(db: Database, evaluator: str, version: str) -> list[EvalResult]:
    """With their prompts, one verdict for each score and outcome that the version has given."""
    rows = db.query(
        f"SELECT {RESULT_COLUMNS} FROM results WHERE id IN (SELECT max(id) FROM results"
        f" WHERE evaluator = ? AND version = ? AND {_VERDICT} GROUP BY score, outcome LIMIT 200)",
        [evaluator, version],
    )
    return list(map(result_from_row, rows))


def outcomes_up_to_last_label(db: Database, evaluator: str, version: str) -> dict[RunKey, str]:
    """A version's outcome for each run, up to the latest run that was labelled under it."""
    rows = db.query(
        "SELECT trace_id, span_id, outcome FROM results WHERE evaluator = ? AND version = ? AND at <="
        " (SELECT max(u.at) FROM labels l JOIN runs u USING (trace_id, span_id)"
        " WHERE l.evaluator = ? AND l.version = ?)",
        [evaluator, version] * 2,
    )
    return {(trace_id, span_id): outcome for trace_id, span_id, outcome in rows}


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
    note: str | None = None


LabelsByRun = dict[RunKey, list[Label]]
_COLUMNS = ", ".join(Label._fields)


class Labels:
    """Reads and writes labels. A label counts for every version with the rubric that it was given under."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def _under(self, evaluator: str, version: str) -> tuple[str, list[str]]:
        versions = [_ANY_VERSION, *same_rubric(self._db, evaluator, version)]
        return f"evaluator = ? AND version IN ({marks(versions)})", [evaluator, *versions]

    def _select(self, clauses: str, values: list[str]) -> list[Label]:
        return list(
            map(Label._make, self._db.query(f"SELECT {_COLUMNS} FROM labels WHERE {clauses}", values))
        )

    def put(self, label: Label, now: float) -> Literal["new", "changed", "unchanged"]:
        """Changes in place what the same person said before. A note of None keeps the earlier one."""
        with self._db.transaction():
            people = self.of_run(label[:2], label.evaluator, label.version)
            before = next((each for each in people if each.labeller == label.labeller and each.version), None)
            label = label._replace(note=before and before.note if label.note is None else label.note or None)
            if before:
                # Correcting a label by hand does not take its run out of the sample.
                picked_by = "queue" if before.picked_by == "queue" else label.picked_by
                label = label._replace(version=before.version, picked_by=picked_by)
            if before == label:
                return "unchanged"
            self._db.execute(
                f"INSERT INTO labels ({_COLUMNS}, labelled_at) VALUES ({marks(range(11))})"
                " ON CONFLICT (trace_id, span_id, evaluator, version, labeller) DO UPDATE SET"
                " outcome = excluded.outcome, grade = excluded.grade, scale = excluded.scale,"
                " picked_by = excluded.picked_by, note = excluded.note",
                [*label, now],
            )
        return "changed" if before else "new"

    def remove(self, key: RunKey, evaluator: str, version: str, labeller: str) -> bool:
        under, values = self._under(evaluator, version)
        sql = f"DELETE FROM labels WHERE {_OF_RUN} AND {under} AND labeller = ?"
        return bool(self._db.execute(sql, [*key, *values, labeller]))

    def rename(self, old: str, new: str) -> None:
        """A label stays as it is where the new name already has one on that run."""
        # Every page of a named person asks for this, so it takes the write lock only if there is work.
        known = "SELECT 1 FROM labels WHERE labeller = ? UNION SELECT 1 FROM open_reviews WHERE labeller = ?"
        if not self._db.query(known, [old, old]):
            return
        with self._db.transaction():
            self._db.execute(
                "UPDATE labels SET labeller = ? WHERE labeller = ? AND NOT EXISTS (SELECT 1 FROM labels l"
                " WHERE l.trace_id = labels.trace_id AND l.span_id = labels.span_id"
                " AND l.evaluator = labels.evaluator AND l.labeller = ?)",
                [new, old, new],
            )
            self._db.execute(
                "UPDATE open_reviews SET labeller = ? WHERE labeller = ?"
                " AND evaluator NOT IN (SELECT evaluator FROM open_reviews WHERE labeller = ?)",
                [new, old, new],
            )

    def of_run(self, key: RunKey, evaluator: str, version: str) -> list[Label]:
        under, values = self._under(evaluator, version)
        return _by_run(self._select(f"{_OF_RUN} AND {under} ORDER BY id", [*key, *values])).get(key, [])

    def from_queue(self, evaluator: str, version: str, labeller: str) -> list[Label]:
        """What one person has labelled from the queue, the latest first."""
        under, values = self._under(evaluator, version)
        clauses = f"{under} AND labeller = ? AND picked_by = 'queue' ORDER BY id DESC"
        return self._select(clauses, [*values, labeller])

    def by_run(self, evaluator: str, version: str) -> LabelsByRun:
        """Each person's label of each run under this version's rubric, the first given first."""
        under, values = self._under(evaluator, version)
        return _by_run(self._select(f"{under} ORDER BY id", values))

    def fair_test(self, evaluator: str, version: str) -> LabelsByRun:
        """The labels that can measure a version: those under its rubric that it was not tuned on."""
        tuned = self.tuned_on(evaluator, version)
        return {key: people for key, people in self.by_run(evaluator, version).items() if key not in tuned}

    def under_other_rubrics(self, evaluator: str, version: str) -> LabelsByRun:
        """For the runs that have no label under this version's rubric."""
        ours = self.by_run(evaluator, version)
        every = _by_run(self._select("evaluator = ? ORDER BY id", [evaluator]))
        return {key: people for key, people in every.items() if key not in ours}

    def copy(self, label: Label, version: str) -> None:
        """To another version, with the time at which it was given."""
        self._db.execute(
            f"INSERT INTO labels ({_COLUMNS}, labelled_at)"
            f" SELECT {_COLUMNS.replace('version', '?')}, labelled_at FROM labels"
            f" WHERE {_OF_RUN} AND evaluator = ? AND version = ? AND labeller = ? ON CONFLICT DO NOTHING",
            [version, *label[:5]],
        )

    def tuned_on(self, evaluator: str, version: str) -> set[RunKey]:
        sql = "SELECT trace_id, span_id FROM tuned_on WHERE evaluator = ? AND version = ? AND is_held_out = 0"
        return {(trace_id, span_id) for trace_id, span_id in self._db.query(sql, [evaluator, version])}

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


def _by_run(labels: Iterable[Label]) -> LabelsByRun:
    runs: dict[RunKey, dict[str, Label]] = {}
    for label in labels:
        runs.setdefault((label.trace_id, label.span_id), {})[label.labeller] = label
    return {key: list(people.values()) for key, people in runs.items()}
