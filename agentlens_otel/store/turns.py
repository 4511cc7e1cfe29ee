"""Where the turns of a conversation are kept."""

from typing import NamedTuple

from agentlens_otel.model import EvalResult
from agentlens_otel.store.database import Database
from agentlens_otel.store.results import Results, RunKey
from agentlens_otel.text import storable


class Whole(NamedTuple):
    """A conversation as it stood when it was kept for the judges."""

    turns: int
    is_partial: bool
    is_superseded: bool


def is_superseded(table: str) -> str:
    """An SQL condition on a table of results: the conversation went on, and was kept again."""
    return (
        f"({table}.scope = 'conversation' AND EXISTS (SELECT 1 FROM kept_conversations k WHERE"
        f" k.trace_id = {table}.trace_id AND k.span_id = {table}.span_id AND k.is_latest = 0))"
    )


def services_of(db: Database, session_id: str) -> list[str]:
    """The services that use this conversation id, the latest first."""
    rows = db.query(
        "SELECT service FROM (SELECT service, at FROM runs WHERE session_id = ? UNION ALL"
        " SELECT service, at FROM open_turns WHERE session_id = ?) turns"
        " GROUP BY service ORDER BY max(at) DESC, service LIMIT 100",
        [storable(session_id)] * 2,
    )
    return [service for (service,) in rows]


def conversation_of(db: Database, key: RunKey) -> str | None:
    """The name under which all of this turn's conversation is followed, if it is."""
    sql = " UNION ALL ".join(
        f"SELECT conversation FROM {table} WHERE trace_id = ? AND span_id = ?"
        for table in ("open_turns", "kept_turns")
    )
    return next((name for (name,) in db.query(sql, key * 2)), None)


def kept_with(db: Database, key: RunKey) -> list[RunKey]:
    """Every turn of the kept conversation that this one is in."""
    return db.query(
        "SELECT other.trace_id, other.span_id FROM kept_turns mine CROSS JOIN kept_turns other"
        " WHERE mine.trace_id = ? AND mine.span_id = ? AND other.conversation = mine.conversation",
        key,
    )


def whole_ending_at(db: Database, key: RunKey) -> Whole | None:
    sql = "SELECT turns, is_partial, is_latest FROM kept_conversations WHERE trace_id = ? AND span_id = ?"
    return next((Whole(n, bool(partial), not latest) for n, partial, latest in db.query(sql, key)), None)


def went_on_after(db: Database, key: RunKey) -> bool:
    """Whether results about the conversation up to this turn are superseded."""
    whole = whole_ending_at(db, key)
    return bool(whole and whole.is_superseded)


def current_results(db: Database, key: RunKey) -> list[EvalResult]:
    """A run's results, less those that are superseded."""
    went_on = went_on_after(db, key)
    return [each for each in Results(db).of_run(key) if not (went_on and each.scope == "conversation")]
