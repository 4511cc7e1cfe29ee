"""Spans that the receiver keeps back from forwarding, because results may still be put on them."""

import uuid
from collections.abc import Collection, Sequence

from agentlens_otel.store.database import Database, chunks, marks
from agentlens_otel.store.results import RunKey


class HeldSpans:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._holder = uuid.uuid4().hex

    def add(self, spans: Sequence[tuple[RunKey, bytes]], deadline: float) -> None:
        self._db.execute_many(
            "INSERT INTO spool_held (trace_id, span_id, holder, deadline, is_assembled, body)"
            " VALUES (?, ?, ?, ?, 0, ?) ON CONFLICT DO NOTHING",
            [(*key, self._holder, deadline, body) for key, body in spans],
        )

    def mark_assembled(self, keys: Collection[RunKey]) -> None:
        """These wait for nothing more than the verdicts on their run, if they are the top of one."""
        self._db.execute_many(
            "UPDATE spool_held SET is_assembled = 1 WHERE trace_id = ? AND span_id = ?", sorted(keys)
        )

    def unassembled(self, trace_ids: Sequence[str]) -> list[RunKey]:
        return [
            key
            for some in chunks(trace_ids)
            for key in self._db.query(
                f"SELECT trace_id, span_id FROM spool_held WHERE trace_id IN ({marks(some)})"
                " AND is_assembled <> 1",
                some,
            )
        ]

    def candidates(self, now: float) -> dict[RunKey, bool]:
        """The spans that are assembled or overdue, and for each whether it is overdue."""
        select = "SELECT trace_id, span_id, deadline FROM spool_held WHERE is_assembled ="
        rows = self._db.query(f"{select} 1") + self._db.query(f"{select} 0 AND deadline <= ?", [now])
        return {(trace_id, span_id): deadline <= now for trace_id, span_id, deadline in rows}

    def remove(self, key: RunKey) -> bytes | None:
        """The span's request, unless another process has released it. Call inside a transaction."""
        body = self._db.scalar(
            "DELETE FROM spool_held WHERE trace_id = ? AND span_id = ? RETURNING body", key
        )
        return None if body is None else bytes(body)

    def give_up_own(self) -> None:
        """Make overdue all that this process took in."""
        self._db.execute("UPDATE spool_held SET deadline = 0 WHERE holder = ?", [self._holder])
