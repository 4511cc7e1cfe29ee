"""End users' thumbs and comments."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from agentlens_otel.store.database import Database
from agentlens_otel.store.health import Health
from agentlens_otel.store.rates import tallies
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.windows import HOUR, Window

Thumb = Literal["up", "down"]
_RUNLESS = "NOT EXISTS (SELECT 1 FROM runs WHERE runs.trace_id = feedback.trace_id)"
_EXPIRED = "feedback.down_without_run"
_COLUMNS = "trace_id, span_id, thumb, comment, at"


class Feedback(NamedTuple):
    """An end user's thumb and comment on a run or a whole trace."""

    trace_id: str
    # Empty for the whole trace.
    span_id: str
    thumb: Thumb
    comment: str | None
    at: float


def is_about(table: str) -> str:
    """Feedback `f` that names no stored run of its trace is about them all."""
    return (
        f"f.trace_id = {table}.trace_id AND (f.span_id = {table}.span_id OR NOT EXISTS"
        " (SELECT 1 FROM runs named WHERE named.trace_id = f.trace_id AND named.span_id = f.span_id))"
    )


def thumb_of(table: str) -> str:
    """An SQL expression on a table with a run's ids: its latest thumb, or NULL."""
    return f"(SELECT f.thumb FROM feedback f WHERE {is_about(table)} ORDER BY f.at DESC LIMIT 1)"


class Feedbacks:
    """Stores end users' feedback, and which thumbs-downs still wait to have their runs judged."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def put(self, feedback: Feedback) -> None:
        """A user may change their mind, or add a comment later. A thumbs-down reopens a handled run."""
        is_complaint = feedback.thumb == "down"
        with self._db.transaction():
            self._db.execute(
                f"INSERT INTO feedback ({_COLUMNS}, is_waiting) VALUES (?, ?, ?, ?, ?, ?)"
                " ON CONFLICT (trace_id, span_id) DO UPDATE SET comment = CASE WHEN excluded.thumb ="
                " feedback.thumb THEN coalesce(excluded.comment, feedback.comment) ELSE excluded.comment END,"
                " thumb = excluded.thumb, at = excluded.at, is_waiting = excluded.is_waiting",
                [*feedback, int(is_complaint)],
            )
            # Search finds a run by its comments too.
            self._db.execute(
                "INSERT INTO search_backlog (run_id) SELECT id FROM runs WHERE trace_id = ?", feedback[:1]
            )
            if is_complaint:
                self._db.execute(
                    "DELETE FROM run_marks WHERE trace_id = ? AND mark = 'handled' AND EXISTS"
                    f" (SELECT 1 FROM feedback f WHERE f.span_id = ? AND {is_about('run_marks')})",
                    feedback[:2],
                )

    def of_run(self, key: RunKey) -> list[Feedback]:
        """Newest first."""
        rows = self._db.query(
            "SELECT f.trace_id, f.span_id, f.thumb, f.comment, f.at FROM runs u CROSS JOIN feedback f"
            f" WHERE u.trace_id = ? AND u.span_id = ? AND {is_about('u')} ORDER BY f.at DESC LIMIT 20",
            key,
        )
        return list(map(Feedback._make, rows))

    def of_trace(self, trace_id: str) -> list[Feedback]:
        sql = f"SELECT {_COLUMNS} FROM feedback WHERE trace_id = ? ORDER BY at DESC LIMIT 20"
        return list(map(Feedback._make, self._db.query(sql, [trace_id])))

    def waiting(self, since: float) -> list[Feedback]:
        sql = f"SELECT {_COLUMNS} FROM feedback WHERE at >= ? AND is_waiting = 1 ORDER BY at"
        return list(map(Feedback._make, self._db.query(sql, [since])))

    def settle(self, feedback: Feedback) -> None:
        sql = "UPDATE feedback SET is_waiting = 0 WHERE trace_id = ? AND span_id = ?"
        self._db.execute(sql, feedback[:2])

    def erase_runs(self, keys: Collection[RunKey]) -> None:
        """Call once the runs are gone. What is about a whole trace goes with the last of its runs."""
        self._db.execute_many(
            "DELETE FROM feedback WHERE trace_id = ? AND (span_id = ?"
            " OR NOT EXISTS (SELECT 1 FROM runs WHERE runs.trace_id = feedback.trace_id))",
            keys,
        )

    def complaints_without_run(self, window: Window, limit: int) -> tuple[int, list[Feedback]]:
        """How many thumbs-downs are about no stored run, and the newest of those that have not expired."""
        in_window, bounds = window.sql("at")
        these = f"FROM feedback WHERE {in_window} AND thumb = 'down' AND {_RUNLESS}"
        rows = self._db.query(f"SELECT {_COLUMNS} {these} ORDER BY at DESC LIMIT ?", [*bounds, limit])
        waiting = self._db.scalar(f"SELECT count(*) {these}", bounds) if rows else 0
        return int(waiting + tallies(self._db, window).get(_EXPIRED, 0)), list(map(Feedback._make, rows))

    def expire(self, now: float) -> None:
        """Without its run, nothing says whose comment it is, so `forget` could not find it. A count stays."""
        db, old = self._db, f"FROM feedback WHERE at < ? AND {_RUNLESS}"
        if db.query(f"SELECT 1 {old} LIMIT 1", [now - HOUR]):
            with db.transaction():
                if complaints := db.execute(f"DELETE {old} AND thumb = 'down'", [now - HOUR]):
                    Health(db).record({_EXPIRED: complaints}, {}, now - HOUR)
                db.execute(f"DELETE {old}", [now - HOUR])
