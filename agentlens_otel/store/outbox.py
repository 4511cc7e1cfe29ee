"""Serialised OTLP requests that wait, durably, to be exported."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Literal

from agentlens_otel.store.database import Database, chunks, marks

Signal = Literal["traces", "logs", "metrics"]
# Longer than one attempt to send, and short enough to resume soon after a crash.
_LEASE_SECONDS = 12
# Well under the 4 MiB that a gRPC server takes by default.
_BATCH_BYTES = 2 * 2**20


class Outbox:
    """Takes only the requests of its own `route`, so that none leaves by another application's exporter."""

    def __init__(self, db: Database, route: str = "") -> None:
        self.db = db
        self._route = route

    def put(
        self, signal: Signal, requests: Iterable[tuple[str, bytes]], now: float, *, acknowledged: bool = False
    ) -> None:
        """Each request comes with the id of the trace it is about. Joins the caller's transaction."""
        common = (self._route, int(acknowledged), signal, now)
        if rows := [(*common, trace_id, len(body), body) for trace_id, body in requests]:
            self.db.execute_many(
                "INSERT INTO outbox (route, is_acknowledged, signal, due, trace_id, size, body)"
                f" VALUES ({marks(rows[0])})",
                rows,
            )

    def take(self, signal: Signal, now: float) -> dict[int, bytes]:
        """Lease one batch of requests, by id."""
        due = "SELECT id, size FROM outbox WHERE route = ? AND signal = ? AND due <= ? ORDER BY due LIMIT 500"
        if not self.db.query(due, [self._route, signal, now]):
            return {}
        with self.db.transaction():
            rows = self.db.query(f"{due} {self.db.skip_locked}", [self._route, signal, now])
            totals = accumulate(size for _, size in rows)
            ids = [
                row[0]
                for row, total in zip(rows, totals, strict=True)
                if total <= _BATCH_BYTES or row is rows[0]
            ]
            if not ids:
                return {}
            taken = self.db.query(
                f"UPDATE outbox SET due = ? WHERE id IN ({marks(ids)}) RETURNING id, body",
                [now + _LEASE_SECONDS, *ids],
            )
        return {row_id: bytes(body) for row_id, body in sorted(taken)}

    def renew(self, ids: Sequence[int], now: float) -> None:
        self.give_back(ids, now + _LEASE_SECONDS)

    def give_back(self, ids: Sequence[int], now: float) -> None:
        self.db.execute(f"UPDATE outbox SET due = ? WHERE id IN ({marks(ids)})", [now, *ids])

    def remove(self, ids: Sequence[int]) -> None:
        for some in chunks(ids):
            self.db.execute(f"DELETE FROM outbox WHERE id IN ({marks(some)})", some)

    def backlog(self, *, acknowledged: bool | None = None) -> tuple[int, int]:
        """Requests and bytes, of every route."""
        only = "" if acknowledged is None else f"WHERE is_acknowledged = {int(acknowledged)}"
        [(count, size)] = self.db.query(f"SELECT count(*), sum(size) FROM outbox {only}")
        return count, int(size or 0)

    def trim(self, max_bytes: float) -> int:
        """Drop the oldest requests beyond the cap, never an acknowledged one, and say how many."""
        excess, ids = self.backlog(acknowledged=False)[1] - max_bytes, []
        if excess > 0:
            oldest = "SELECT id, size FROM outbox WHERE is_acknowledged = 0 ORDER BY id LIMIT 50000"
            for row_id, size in self.db.query(oldest):
                if excess > 0:
                    ids.append(row_id)
                    excess -= size
            self.remove(ids)
        return len(ids)
