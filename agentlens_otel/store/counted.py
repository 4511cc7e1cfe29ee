"""Which runs the hourly sums have counted. Most of them are stored nowhere else."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Literal

from agentlens_otel.model import Run
from agentlens_otel.store.database import Database
from agentlens_otel.store.windows import HOUR
from agentlens_otel.text import storable

_DIGEST_BYTES = 6
_HOURS_IN_MEMORY = 8
_EXPIRED_AT_ONCE = 20_000
_OLDEST = "SELECT id FROM counted_runs WHERE at < ? ORDER BY at, id LIMIT ?"


def _digest(trace_id: str | None, span_id: str | None) -> bytes:
    return hashlib.sha256(f"{trace_id}/{span_id}".encode(errors="replace")).digest()[:_DIGEST_BYTES]


def _hour(run: Run) -> int:
    return (run.start_ns or 0) // (HOUR * 10**9)


def _service(name: str | None) -> str:
    return storable(name or "")[:200]


def note_counted(db: Database, runs: Iterable[Run], at: float) -> None:
    """Call it in the transaction that counts them, with the ledger locked."""
    digests: defaultdict[tuple[int, str | None], list[bytes]] = defaultdict(list)
    for run in runs:
        digests[_hour(run), run.service].append(_digest(run.trace_id, run.span_id))
    db.execute_many(
        "INSERT INTO counted_runs (hour, service, at, digests) VALUES (?, ?, ?, ?)",
        [(hour, _service(service), at, b"".join(some)) for (hour, service), some in digests.items()],
    )


def expire_counted(db: Database, before: float, first_hour_with_sums: int) -> None:
    """The sums outlast this record, so it leaves a mark on each hour that it was about."""
    if db.query("SELECT 1 FROM counted_runs WHERE at < ? LIMIT 1", [before]):
        with db.transaction():
            db.lock("ledger")
            db.execute(
                "INSERT INTO counted_hours SELECT DISTINCT hour, service FROM counted_runs"
                f" WHERE id IN ({_OLDEST}) ON CONFLICT DO NOTHING",
                [before, _EXPIRED_AT_ONCE],
            )
            db.execute(f"DELETE FROM counted_runs WHERE id IN ({_OLDEST})", [before, _EXPIRED_AT_ONCE])
            db.execute("DELETE FROM counted_hours WHERE hour < ?", [first_hour_with_sums])


class CountedRuns:
    """Says whether runs have been counted. It is quickest if they are asked about in order of time."""

    def __init__(self, db: Database) -> None:
        self._db = db
        # For each hour, the last row that was read, and the digests up to it.
        self._hours: dict[int, tuple[int, set[bytes]]] = {}
        self._unknown: dict[int, set[str]] = {}

    def refresh(self) -> None:
        """Take in what has been counted since. With the ledger locked, answers hold until the commit."""
        self._unknown.clear()
        self._hours = {
            hour: self._read(hour, *self._hours[hour]) for hour in [*self._hours][-_HOURS_IN_MEMORY:]
        }

    def status(self, run: Run, any_service: Collection[str]) -> Literal["new", "counted", "unknown"]:
        """`any_service` are the names that may stand for every service."""
        hour = _hour(run)
        # Another export of the same trace may have more or fewer of its spans, and so another at the top.
        ids = {run.span_id, *(each for span in run.spans for each in (span.span_id, span.parent_id) if each)}
        digests = {_digest(run.trace_id, span_id) for span_id in ids}
        if any(not digests.isdisjoint(self._digests(each)) for each in (hour - 1, hour, hour + 1)):
            return "counted"
        if hour not in self._unknown:
            rows = self._db.query("SELECT service FROM counted_hours WHERE hour = ?", [hour])
            self._unknown[hour] = {service for (service,) in rows}
        services, own = self._unknown[hour], _service(run.service)
        is_unknown = services and (own in any_service or not services.isdisjoint({own, *any_service}))
        return "unknown" if is_unknown else "new"

    def _digests(self, hour: int) -> set[bytes]:
        if hour not in self._hours:
            self._hours[hour] = self._read(hour, 0, set())
        return self._hours[hour][1]

    def _read(self, hour: int, last: int, digests: set[bytes]) -> tuple[int, set[bytes]]:
        sql = "SELECT id, digests FROM counted_runs WHERE hour = ? AND id > ? ORDER BY id"
        rows = self._db.query(sql, [hour, last])
        for _, joined in rows:
            digests.update(
                bytes(joined[at : at + _DIGEST_BYTES]) for at in range(0, len(joined), _DIGEST_BYTES)
            )
        return rows[-1][0] if rows else last, digests
