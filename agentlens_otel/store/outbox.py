"""Serialised requests that wait, durably, to be sent."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Literal

from agentlens_otel.store.database import Database, chunks, marks

Signal = Literal["traces", "logs", "metrics"]
SIGNALS: tuple[Signal, ...] = ("traces", "logs", "metrics")
# Longer than one attempt to send, and short enough to resume soon after a crash.
LEASE_SECONDS = 12
BATCH_REQUESTS = 500
# Well under the 4 MiB that a gRPC server takes by default.
_BATCH_BYTES = 2 * 2**20


class Outbox:
    """Keeps requests by destination, which is an OTLP signal or the name of any other sender.

    It takes only those of its own `route`, so that none leaves by another application's exporter.
    """

    def __init__(self, db: Database, route: str = "") -> None:
        self.db = db
        self._route = route

    def put(
        self,
        destination: str,
        requests: Iterable[tuple[str, bytes]],
        now: float,
        *,
        acknowledged: bool = False,
    ) -> None:
        """Each request comes with the id of the trace it is about. Joins the caller's transaction."""
        common = (self._route, int(acknowledged), destination, now)
        if rows := [(*common, trace_id, len(body), body) for trace_id, body in requests]:
            self.db.execute_many(
                "INSERT INTO outbox (route, is_acknowledged, signal, due, trace_id, size, body)"
                f" VALUES ({marks(rows[0])})",
                rows,
            )

    def take(
        self, destination: str, now: float, limit: int = BATCH_REQUESTS, lease: float = LEASE_SECONDS
    ) -> dict[int, bytes]:
        """Lease one batch of requests, by id."""
        due = (
            "SELECT id, size FROM outbox WHERE route = ? AND signal = ? AND due <= ? ORDER BY due, id LIMIT ?"
        )
        wanted = [self._route, destination, now, limit]
        if not self.db.query(due, wanted):
            return {}
        with self.db.transaction():
            rows = self.db.query(f"{due} {self.db.skip_locked}", wanted)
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
                [now + lease, *ids],
            )
        return {row_id: bytes(body) for row_id, body in sorted(taken)}

    def put_off(self, ids: Sequence[int], until: float) -> None:
        """Renews a lease or, with a time that has come, ends it."""
        self.db.execute(f"UPDATE outbox SET due = ? WHERE id IN ({marks(ids)})", [until, *ids])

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
