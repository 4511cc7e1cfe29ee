"""Removing runs: on request, and to keep the store within its age and size."""

from collections.abc import Collection, Sequence
from typing import Literal

from agentlens_otel.config import RetentionSettings
from agentlens_otel.store import labels
from agentlens_otel.store.cache import JudgeCache
from agentlens_otel.store.database import Database, chunks, marks
from agentlens_otel.store.feedback import Feedbacks
from agentlens_otel.store.ledger import DAY
from agentlens_otel.store.marks import has_mark
from agentlens_otel.store.results import RunKey

Subject = Literal["trace_id", "session_id", "user_id"]
_BATCH = 500
# Hourly sums are small and hold no content, so rates can be compared with a year ago.
_SUMS_DAYS = 400
_ROW_OVERHEAD_BYTES = 300
_CONTENT_LENGTH = {
    "runs": "length(document) + length(resource)",
    "results": "length(details) + coalesce(length(reason), 0) + coalesce(length(prompt), 0)",
    "verdicts": "length(document)",
}


def erase_runs(db: Database, keys: Sequence[RunKey]) -> None:
    """With all that is stored about them. A job whose run is gone ends by itself."""
    with db.transaction():
        # The indexer, and other erasers, lock these rows in another order.
        db.lock("search index")
        # Runs first: that waits for a verdict that is being stored, which then goes with the rest.
        for table in ("runs", "results", "run_marks"):
            db.execute_many(f"DELETE FROM {table} WHERE trace_id = ? AND span_id = ?", keys)
        labels.erase_runs(db, keys)
        Feedbacks(db).erase_runs(keys)


def runs_about(db: Database, subject: Subject, values: Sequence[str]) -> list[RunKey]:
    return db.query(f"SELECT trace_id, span_id FROM runs WHERE {subject} IN ({marks(values)})", values)


def erase_unsent(db: Database, trace_ids: Collection[str]) -> None:
    """Spans and events that are waiting to be exported."""
    for some in chunks(list(trace_ids)):
        for table in ("outbox", "spool_held"):
            db.execute(f"DELETE FROM {table} WHERE trace_id IN ({marks(some)})", some)


def apply_retention(db: Database, settings: RetentionSettings, now: float) -> bool:
    """Remove a batch of the oldest verdicts and runs, unless labelled or in the dataset. True if more."""
    cutoff = now - settings.days * DAY
    removable = (
        "FROM runs WHERE awaiting = 0 AND NOT EXISTS"
        " (SELECT 1 FROM labels l WHERE l.trace_id = runs.trace_id AND l.span_id = runs.span_id)"
        f" AND NOT {has_mark('runs', 'dataset')}"
    )
    limit, room = _BATCH, settings.max_mb * 2**20
    if (size := content_bytes(db)) > room:
        # Runs that must stay do not count, or a long judge outage would push all history out.
        everything, count = db.scalar("SELECT count(*) FROM runs"), db.scalar(f"SELECT count(*) {removable}")
        over = 1 - room / max(1, size * count / everything if everything else size)
        if over > 0:
            cutoff, limit = now + DAY, min(_BATCH, 1 + int(over * (count or _BATCH)))
    runs = db.query(f"SELECT trace_id, span_id {removable} AND at < ? ORDER BY at LIMIT ?", [cutoff, limit])
    if runs:
        erase_runs(db, runs)
    oldest = db.query(
        "SELECT created FROM verdicts WHERE created < ? ORDER BY created LIMIT ?", [cutoff, limit]
    )
    if oldest:
        JudgeCache(db).clear(before=oldest[-1][0] + 1e-6)
    Feedbacks(db).expire(now)
    last_hour = int((now - max(settings.days, _SUMS_DAYS) * DAY) // 3600)
    for table in ("hourly", "tallies"):
        if db.query(f"SELECT 1 FROM {table} WHERE hour < ? LIMIT 1", [last_hour]):
            db.execute(f"DELETE FROM {table} WHERE hour < ?", [last_hour])
    if db.query("SELECT 1 FROM paces WHERE at < ? LIMIT 1", [now - 2 * DAY]):
        db.execute("DELETE FROM paces WHERE at < ?", [now - 2 * DAY])
    return bool(runs or oldest)


def content_bytes(db: Database) -> int:
    """Estimated from a sample of rows, as a file's size also counts the spool and free space."""
    return int(
        sum(_row_bytes(db, table) * db.scalar(f"SELECT count(*) FROM {table}") for table in _CONTENT_LENGTH)
    )


def runs_that_fit(db: Database, settings: RetentionSettings) -> int:
    return max(1, int(settings.max_mb * 2**20 / _row_bytes(db, "runs")))


def _row_bytes(db: Database, table: str) -> float:
    order = "created" if table == "verdicts" else "id"
    sample = f"SELECT {_CONTENT_LENGTH[table]} AS size FROM {table} ORDER BY {order} DESC LIMIT 500"
    return float(db.scalar(f"SELECT avg(size) FROM ({sample}) AS newest") or 0) + _ROW_OVERHEAD_BYTES
