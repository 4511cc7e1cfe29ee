"""The long parts of a large trace's spooled spans, each kept without what it repeats."""

from collections.abc import Sequence
from typing import NamedTuple

from agentlens_otel.store.database import Database, Row, chunks, marks


class StoredSection(NamedTuple):
    """A long part of a span, less what it repeats of the span `base_id`."""

    span_id: str
    base_id: str
    body: bytes


class Position(NamedTuple):
    """How far a trace's sections have come: the span of the latest, and their number."""

    span_id: str
    sections: int


class Sections:
    """Reads and writes the spool's sections, within the spool's transactions."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, by_trace: Sequence[tuple[str, StoredSection]], now: float) -> None:
        self._db.execute_many(
            "INSERT INTO spool_sections (trace_id, arrival, span_id, base_id, body) VALUES (?, ?, ?, ?, ?)",
            [(trace_id, now, *section) for trace_id, section in by_trace],
        )

    def of(self, trace_ids: Sequence[str]) -> dict[str, list[StoredSection]]:
        """Each comes after its base."""
        found: dict[str, list[StoredSection]] = {}
        for trace_id, *section in self._db.query(
            "SELECT trace_id, span_id, base_id, body FROM spool_sections"
            f" WHERE trace_id IN ({marks(trace_ids)}) ORDER BY trace_id, id",
            trace_ids,
        ):
            found.setdefault(trace_id, []).append(StoredSection(*section))
        return found

    def position(self, trace_id: str) -> Position:
        of_trace = "FROM spool_sections WHERE trace_id = ?"
        sql = f"SELECT span_id, (SELECT count(*) {of_trace}) {of_trace} ORDER BY id DESC LIMIT 1"
        rows = self._db.query(sql, [trace_id, trace_id])
        return Position(*rows[0]) if rows else Position("", 0)

    def drop_unneeded(self, trace_id: str, before: float) -> list[Row]:
        """Those that are older than every part, and that no later one builds on. Gives their sizes."""
        oldest = self._db.scalar("SELECT min(arrival) FROM spool_parts WHERE trace_id = ?", [trace_id])
        needed, unneeded = set[str](), list[int]()
        for row_id, span_id, base_id, arrival in self._db.query(
            "SELECT id, span_id, base_id, arrival FROM spool_sections WHERE trace_id = ? ORDER BY id DESC",
            [trace_id],
        ):
            if span_id in needed or arrival >= min(before, before if oldest is None else oldest):
                needed.add(base_id)
            else:
                unneeded.append(row_id)
        return [
            row
            for some in chunks(unneeded)
            for row in self._db.query(
                f"DELETE FROM spool_sections WHERE id IN ({marks(some)}) RETURNING length(body)", some
            )
        ]
