"""What each destination of notifications has been told, and what is too old to be news."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from agentlens_otel.store.database import Database, chunks, marks
from agentlens_otel.store.ledger import DAY

# Before a destination's name in the outbox.
NOTIFY_PREFIX = "notify."
# An event must be younger than this to be told, or it could be told twice.
REMEMBERED_SECONDS = 30 * DAY
# A message that has waited this long is given up.
LONGEST_WAIT_SECONDS = DAY


class Notifications:
    """Reads and writes one destination's history. To change it, hold `lock` in a transaction."""

    def __init__(self, db: Database, destination: str) -> None:
        self._db = db
        self._destination = destination

    def lock(self) -> None:
        self._db.lock(self._destination)

    def started(self, now: float) -> float:
        """When any process first had this destination."""
        with self._db.transaction():
            self._db.execute(
                "INSERT INTO notifications VALUES (?, '', '', ?, 'start') ON CONFLICT DO NOTHING",
                [self._destination, now],
            )
            return min(now, self.times([""])[""])

    def times(self, events: Sequence[str]) -> dict[str, float]:
        """When each was sent or held back, of those that were."""
        sql = "SELECT event, at FROM notifications WHERE destination = ? AND event IN ({})"
        return {
            event: at
            for some in chunks(events)
            for event, at in self._db.query(sql.format(marks(some)), [self._destination, *some])
        }

    def add(self, event: str, kind: str, now: float, state: Literal["sent", "held"]) -> None:
        self._db.execute(
            "INSERT INTO notifications VALUES (?, ?, ?, ?, ?)", [self._destination, event, kind, now, state]
        )

    def remove(self, event: str, at: float) -> None:
        """So that it can happen again. The time spares a later one that another process has just told."""
        self._db.execute(
            "DELETE FROM notifications WHERE destination = ? AND event = ? AND at = ?",
            [self._destination, event, at],
        )

    def count(self, state: Literal["sent", "held"], since: float = 0) -> Counter[str]:
        """By kind."""
        sql = "SELECT kind, count(*) FROM notifications WHERE destination = ? AND state = ? AND at > ?"
        return Counter(dict(self._db.query(f"{sql} GROUP BY kind", [self._destination, state, since])))

    def sum_up_held(self) -> None:
        self._db.execute(
            "UPDATE notifications SET state = 'summed_up' WHERE destination = ? AND state = 'held'",
            [self._destination],
        )


def expire_notifications(db: Database, now: float) -> None:
    """With the messages for destinations that no process has any longer."""
    for rows, before in (
        ("notifications WHERE state <> 'start' AND at < ?", now - REMEMBERED_SECONDS),
        (
            f"outbox WHERE route = '' AND signal > '{NOTIFY_PREFIX}' AND signal < 'notifz' AND due < ?",
            now - LONGEST_WAIT_SECONDS,
        ),
    ):
        # Looking first keeps off the write lock.
        if db.query(f"SELECT 1 FROM {rows} LIMIT 1", [before]):
            db.execute(f"DELETE FROM {rows}", [before])


def note_past_failure(db: Database, evaluator: str, at: float) -> None:
    db.execute(
        "INSERT INTO past_failures VALUES (?, ?)"
        " ON CONFLICT (evaluator) DO UPDATE SET at = excluded.at WHERE past_failures.at < excluded.at",
        [evaluator, at],
    )


def past_failures(db: Database) -> dict[str, float]:
    return dict(db.query("SELECT evaluator, at FROM past_failures"))
