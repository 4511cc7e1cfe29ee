"""What people did with a run in the inbox."""

from collections.abc import Iterable
from typing import Literal

from agentlens_otel.store.database import Database
from agentlens_otel.store.results import RunKey

Mark = Literal["handled", "dataset"]
_OF_RUN = "trace_id = ? AND span_id = ?"


def has_mark(table: str, mark: Mark) -> str:
    """An SQL condition on a table with a run's ids."""
    return (
        f"EXISTS (SELECT 1 FROM run_marks m WHERE m.trace_id = {table}.trace_id"
        f" AND m.span_id = {table}.span_id AND m.mark = '{mark}')"
    )


class Marks:
    """Stores which runs people have marked as handled or added to the dataset."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, mark: Mark, keys: Iterable[RunKey], batch: str | None = None) -> None:
        """Runs that are not stored are passed over. `batch` names the new marks, for `undo`."""
        self._db.execute_many(
            "INSERT INTO run_marks (trace_id, span_id, mark, batch)"
            f" SELECT trace_id, span_id, ?, ? FROM runs WHERE {_OF_RUN} ON CONFLICT DO NOTHING",
            [(mark, batch, *key) for key in sorted(keys)],
        )

    def remove(self, mark: Mark, keys: Iterable[RunKey]) -> None:
        self._db.execute_many(
            f"DELETE FROM run_marks WHERE mark = ? AND {_OF_RUN}", [(mark, *key) for key in sorted(keys)]
        )

    def undo(self, batch: str) -> None:
        self._db.execute("DELETE FROM run_marks WHERE batch = ?", [batch])

    def in_batch(self, batch: str) -> int:
        return int(self._db.scalar("SELECT count(*) FROM run_marks WHERE batch = ?", [batch]))

    def of_run(self, key: RunKey) -> set[Mark]:
        return {mark for (mark,) in self._db.query(f"SELECT mark FROM run_marks WHERE {_OF_RUN}", key)}

    def runs(self, mark: Mark) -> list[RunKey]:
        sql = "SELECT trace_id, span_id FROM run_marks WHERE mark = ? ORDER BY trace_id, span_id"
        return self._db.query(sql, [mark])

    def count(self, mark: Mark) -> int:
        return int(self._db.scalar("SELECT count(*) FROM run_marks WHERE mark = ?", [mark]))
