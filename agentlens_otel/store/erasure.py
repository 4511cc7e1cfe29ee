"""Removing runs and traces, with all that is stored about them."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from agentlens_otel.store.content import RUN_TABLES, TRACE_TABLES
from agentlens_otel.store.database import Database, chunks, marks
from agentlens_otel.store.feedback import Feedbacks
from agentlens_otel.store.jobs import COLUMNS, Job
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.search import SearchIndex
from agentlens_otel.store.store import Store

Subject = Literal["trace_id", "session_id", "user_id"]
_ERASED_REASON = "The reason was erased when a turn of this conversation was forgotten."


class TurnsSince(NamedTuple):
    """A conversation, from the time when a turn of it arrived."""

    session_id: str
    service: str
    at: float


def erase_runs(db: Database, keys: Sequence[RunKey]) -> None:
    with db.transaction():
        # The indexer, and other erasers, lock these rows in another order.
        db.lock("search index")
        for table in RUN_TABLES:
            db.execute_many(f"DELETE FROM {table} WHERE trace_id = ? AND span_id = ?", keys)
        Feedbacks(db).erase_runs(keys)


def runs_about(db: Database, subject: Subject, values: Sequence[str]) -> list[RunKey]:
    return db.query(f"SELECT trace_id, span_id FROM runs WHERE {subject} IN ({marks(values)})", values)


def open_turns_about(db: Database, subject: Subject, values: Sequence[str]) -> set[str]:
    """Their trace ids."""
    rows = db.query(f"SELECT trace_id FROM open_turns WHERE {subject} IN ({marks(values)})", values)
    return {trace_id for (trace_id,) in rows}


def conversations_of(db: Database, trace_ids: Collection[str]) -> list[TurnsSince]:
    """Those in which these traces have a turn, kept or open."""
    return [
        TurnsSince(*row)
        for some in chunks(sorted(trace_ids))
        for table in ("runs", "open_turns")
        for row in db.query(
            f"SELECT session_id, service, min(at) FROM {table} WHERE trace_id IN ({marks(some)})"
            " AND session_id <> '' GROUP BY session_id, service",
            some,
        )
    ]


def erase_quotes(db: Database, conversation: TurnsSince) -> None:
    """Erase what judges were shown of a turn, and said of the whole, from the results of the other turns."""
    turns = "FROM runs WHERE session_id = ? AND service = ?"
    later = f"(trace_id, span_id) IN (SELECT trace_id, span_id {turns}) AND judged_at >= ?"
    search = SearchIndex(db)
    with db.transaction():
        db.lock("search index")
        # An empty prompt still says that a model was asked.
        db.execute(f"UPDATE results SET prompt = '' WHERE prompt <> '' AND {later}", conversation)
        for key in db.query(
            f"UPDATE results SET reason = ?, details = '{{}}' WHERE scope = 'conversation' AND {later}"
            " AND outcome || '' IN ('pass', 'fail', 'classified') RETURNING trace_id, span_id",
            [_ERASED_REASON, *conversation],
        ):
            search.index_again(key)


def erase_traces(db: Database, trace_ids: Collection[str]) -> dict[str, int]:
    """Gives the number of rows that went from each table. Stored runs are left to `erase_runs`."""
    erased = dict.fromkeys(TRACE_TABLES, 0)
    for some in chunks(sorted(trace_ids)):
        for table in TRACE_TABLES:
            erased[table] += db.execute(f"DELETE FROM {table} WHERE trace_id IN ({marks(some)})", some)
    return erased


def end_jobs(store: Store, trace_ids: Collection[str], now: float) -> int:
    """End these traces' jobs whose run is gone, and give back the money that they had reserved."""
    ended = 0
    for some in chunks(sorted(trace_ids)):
        for row in store.db.query(
            f"SELECT {COLUMNS} FROM jobs WHERE trace_id IN ({marks(some)}) AND NOT EXISTS"
            " (SELECT 1 FROM runs WHERE runs.trace_id = jobs.trace_id AND runs.span_id = jobs.span_id)",
            some,
        ):
            with store.db.transaction():
                ended += store.cancel(Job(*row), now)
    return ended
