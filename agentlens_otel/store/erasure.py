"""Removing runs, with all that is stored about them."""

from collections.abc import Collection, Sequence
from typing import Literal

from agentlens_otel.store.database import Database, chunks, marks
from agentlens_otel.store.feedback import Feedbacks
from agentlens_otel.store.results import RunKey

Subject = Literal["trace_id", "session_id", "user_id"]
# Their rows have the `trace_id` and `span_id` of a run, and go with it. Runs come first: that waits for a
# verdict that is being stored, which then goes with the rest.
RUN_TABLES = ("runs", "results", "run_marks", "labels", "draws", "run_cases")


def erase_runs(db: Database, keys: Sequence[RunKey]) -> None:
    """With all that is stored about them. A job whose run is gone ends by itself."""
    with db.transaction():
        # The indexer, and other erasers, lock these rows in another order.
        db.lock("search index")
        for table in RUN_TABLES:
            db.execute_many(f"DELETE FROM {table} WHERE trace_id = ? AND span_id = ?", keys)
        Feedbacks(db).erase_runs(keys)


def runs_about(db: Database, subject: Subject, values: Sequence[str]) -> list[RunKey]:
    return db.query(f"SELECT trace_id, span_id FROM runs WHERE {subject} IN ({marks(values)})", values)


def erase_unsent(db: Database, trace_ids: Collection[str]) -> None:
    """Spans and events that are waiting to be exported."""
    for some in chunks(list(trace_ids)):
        for table in ("outbox", "spool_held"):
            db.execute(f"DELETE FROM {table} WHERE trace_id IN ({marks(some)})", some)
