"""What was erased on request, as hashes, so that it is not stored again."""

import hashlib
from collections.abc import Collection, Iterable

from agentlens_otel.store.database import Database, chunks, marks
from agentlens_otel.store.ledger import DAY
from agentlens_otel.text import storable


def _digest(trace_id: str) -> str:
    return hashlib.sha256(trace_id.encode(errors="replace")).hexdigest()


class Forgotten:
    """Tells a process that still has part of an erased trace in memory to neither store nor send it."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, trace_ids: Iterable[str], now: float) -> None:
        self._db.execute_many(
            "INSERT INTO forgotten VALUES (?, ?) ON CONFLICT (digest) DO UPDATE SET at = excluded.at",
            sorted((_digest(trace_id), now) for trace_id in trace_ids),
        )

    def among(self, trace_ids: Iterable[str]) -> set[str]:
        by_digest = {_digest(trace_id): trace_id for trace_id in trace_ids}
        return {
            by_digest[digest]
            for some in chunks(list(by_digest))
            for (digest,) in self._db.query(
                f"SELECT digest FROM forgotten WHERE digest IN ({marks(some)})", some
            )
        }

    def add_subject(self, subject: str, value: str, now: float) -> None:
        """This stays for good, as an export may be of any age."""
        self._db.execute(
            "INSERT INTO forgotten_subjects VALUES (?, ?)"
            " ON CONFLICT (digest) DO UPDATE SET at = excluded.at",
            [_digest(f"{subject}/{storable(value)}"), now],
        )

    def subjects(self, ids: Collection[tuple[str, str]]) -> dict[tuple[str, str], float]:
        """Those of these kinds of id and their values that were forgotten, and when."""
        by_digest = {_digest(f"{subject}/{storable(value)}"): (subject, value) for subject, value in ids}
        return {
            by_digest[digest]: at
            for some in chunks(list(by_digest))
            for digest, at in self._db.query(
                f"SELECT digest, at FROM forgotten_subjects WHERE digest IN ({marks(some)})", some
            )
        }

    def expire(self, now: float) -> None:
        if self._db.query("SELECT 1 FROM forgotten WHERE at < ? LIMIT 1", [now - DAY]):
            self._db.execute("DELETE FROM forgotten WHERE at < ?", [now - DAY])
