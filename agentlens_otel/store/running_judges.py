"""Which judge versions the running processes have, and so which queued jobs nobody will take."""

import uuid
from collections.abc import Iterable
from typing import NamedTuple

from agentlens_otel.store.database import Database

# A process that has not been seen for this long is taken to have ended.
SILENCE_SECONDS = 10


class Abandoned(NamedTuple):
    """A version that has live jobs and no process."""

    version: str
    is_older: bool
    scope: str


def live_versions(db: Database, evaluator: str, now: float) -> set[str]:
    sql = "SELECT version FROM running_judges WHERE evaluator = ? AND seen > ?"
    return {version for (version,) in db.query(sql, [evaluator, now - SILENCE_SECONDS])}


class RunningJudges:
    """Tells the store which versions this process has."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._process = uuid.uuid4().hex

    def announce(self, versions: Iterable[tuple[str, str]], now: float) -> None:
        """Replaces what this process said before."""
        with self._db.transaction():
            self._db.lock("running judges")
            self._db.execute(
                "DELETE FROM running_judges WHERE process = ? OR seen < ? OR seen > ?",
                [self._process, now - 3600, now + 3600],
            )
            self._db.execute_many(
                "INSERT INTO running_judges VALUES (?, ?, ?, ?)",
                [(self._process, *version, now) for version in versions],
            )

    def abandoned(self, evaluator: str, version: str, now: float) -> list[Abandoned]:
        """The other versions of this evaluator. One that the store does not know counts as older."""
        rows = self._db.query(
            "SELECT j.version, NOT EXISTS (SELECT 1 FROM versions theirs, versions ours"
            " WHERE theirs.evaluator = j.evaluator AND theirs.version = j.version AND theirs.model "
            "IS NOT NULL"
            " AND ours.evaluator = j.evaluator AND ours.version = ? AND theirs.first_seen > ours.first_seen),"
            " (SELECT scope FROM versions v WHERE v.evaluator = j.evaluator AND v.version = j.version)"
            " FROM (SELECT DISTINCT evaluator, version FROM jobs WHERE kind IN ('live', 'blame', 'explain') "
            "AND evaluator = ?) j"
            " WHERE j.version <> ? AND NOT EXISTS (SELECT 1 FROM running_judges r"
            " WHERE r.evaluator = j.evaluator AND r.version = j.version AND r.seen > ?)",
            [version, evaluator, version, now - SILENCE_SECONDS],
        )
        return [Abandoned(other, bool(is_older), scope or "run") for other, is_older, scope in rows]
