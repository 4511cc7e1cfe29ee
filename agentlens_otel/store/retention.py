"""Keeping the store within its age and size."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from agentlens_otel.config import RetentionSettings
from agentlens_otel.store.cache import JudgeCache
from agentlens_otel.store.content import RUN_TABLES
from agentlens_otel.store.conversations import Conversations
from agentlens_otel.store.counted import expire_counted
from agentlens_otel.store.database import Database
from agentlens_otel.store.erasure import erase_runs
from agentlens_otel.store.feedback import Feedbacks
from agentlens_otel.store.forgotten import Forgotten
from agentlens_otel.store.ledger import DAY
from agentlens_otel.store.marks import has_mark
from agentlens_otel.store.problems import Problems
from agentlens_otel.store.sum_tables import remove_sums

_BATCH = 500
_MB = 2**20
# Hourly sums are small and hold no content, so rates can be compared with a year ago.
_SUMS_DAYS = 400
# Until a run has been stored.
_USUAL_RUN_BYTES = 2_000
_WAITING = "SELECT trace_id, span_id FROM runs WHERE awaiting <> 0"
# These two say the same from opposite sides: the first to be listed, the second to be asked of one run.
_STAYING = (
    f"{_WAITING} UNION SELECT trace_id, span_id FROM labels"
    " UNION SELECT trace_id, span_id FROM run_marks WHERE mark = 'dataset'"
)
_IS_REMOVABLE = (
    "awaiting = 0 AND NOT EXISTS"
    " (SELECT 1 FROM labels l WHERE l.trace_id = runs.trace_id AND l.span_id = runs.span_id)"
    f" AND NOT {has_mark('runs', 'dataset')}"
    # The earlier turns of a conversation stay for as long as its last, which holds the verdict.
    " AND NOT EXISTS (SELECT 1 FROM kept_turns t CROSS JOIN kept_conversations k"
    " WHERE t.trace_id = runs.trace_id AND t.span_id = runs.span_id AND k.conversation = t.conversation"
    " AND k.is_latest = 1 AND (k.trace_id <> t.trace_id OR k.span_id <> t.span_id))"
)


@dataclass(frozen=True, slots=True)
class Removed:
    """What one step of retention removed."""

    runs: int = 0
    verdicts: int = 0
    # Whether another step should follow at once.
    more: bool = False
    # For the log and the status page, after the last of the steps that removed anything for lack of room.
    notice: str | None = None


class _Entry(NamedTuple):
    """A run with all that is stored about it, or a cached verdict."""

    at: float
    is_run: bool
    key: tuple[str, ...]
    bytes: int


class Retention:
    """Removes the oldest runs and cached verdicts, and no more of them than the limits require."""

    def __init__(self, db: Database) -> None:
        self._db = db
        # What has gone for lack of room.
        self._runs = self._verdicts = self._bytes = 0
        self._untold: str | None = None

    def apply(self, settings: RetentionSettings, now: float) -> Removed:
        """Remove one batch. Runs that are labelled, in the dataset or waiting for a judge stay."""
        self._merge_sizes()
        self._expire_small_rows(settings, now)
        if expired := self._oldest(before=now - settings.days * DAY):
            gone = self._remove(expired)
            runs = sum(entry.is_run for entry in gone)
            is_over = self.content_bytes() > settings.max_mb * _MB
            return Removed(runs, len(gone) - runs, more=is_over or bool(gone))
        surplus = self._surplus(settings.max_mb * _MB)
        gone = self._remove(surplus)
        runs = sum(entry.is_run for entry in gone)
        if gone:
            self._runs += runs
            self._verdicts += len(gone) - runs
            self._bytes += sum(entry.bytes for entry in gone)
            self._untold = self._notice(settings, gone[-1].at)
        if len(surplus) == _BATCH:
            return Removed(runs, len(gone) - runs, more=True)
        notice, self._untold = self._untold, None
        return Removed(runs, len(gone) - runs, notice=notice)

    def content_bytes(self) -> int:
        """What runs, results and cached verdicts take. A file's size also counts the spool and free space."""
        return sum(size for _, size in self._sizes().values())

    def runs_that_fit(self, settings: RetentionSettings) -> int:
        """How many runs may wait for a judge: those that do, and as many of the mean size as fit beside."""
        sizes, room = self._sizes(), settings.max_mb * _MB
        waiting = self._db.scalar(f"SELECT count(*) FROM ({_WAITING}) AS waiting")
        taken = self._bytes_of(_WAITING, sizes)
        if taken > room:
            return max(1, int(waiting * room / taken))
        stored = sizes["runs"][0]
        total = sum(size for table, (_, size) in sizes.items() if table in RUN_TABLES)
        return max(1, int(waiting + (room - taken) / (total / stored if stored else _USUAL_RUN_BYTES)))

    def _sizes(self) -> dict[str, tuple[int, int]]:
        """The rows and bytes of each table that retention can make smaller."""
        rows = self._db.query("SELECT name, sum(row_count), sum(bytes) FROM sizes GROUP BY name")
        return {name: (count, size) for name, count, size in rows if name in (*RUN_TABLES, "verdicts")}

    def _merge_sizes(self) -> None:
        """PostgreSQL's triggers add a row for each change."""
        if self._db.scalar("SELECT count(*) > count(DISTINCT name) FROM sizes"):
            with self._db.transaction():
                self._db.lock("sizes")
                self._db.execute(
                    "WITH merged AS (DELETE FROM sizes RETURNING *)"
                    " INSERT INTO sizes (name, row_count, bytes)"
                    " SELECT name, sum(row_count), sum(bytes) FROM merged GROUP BY name"
                )

    def _bytes_of(self, runs: str, sized: Collection[str]) -> int:
        """What is stored about the runs that this query lists."""
        return int(self._db.scalar(f"SELECT sum({_run_bytes('u', sized)}) FROM ({runs}) AS u") or 0)

    def _oldest(self, before: float) -> list[_Entry]:
        runs = self._db.query(
            f"SELECT at, trace_id, span_id, {_run_bytes('u', self._sizes())} FROM (SELECT at, trace_id,"
            f" span_id FROM runs WHERE at < ? AND {_IS_REMOVABLE} ORDER BY at LIMIT ?) AS u",
            [before, _BATCH],
        )
        verdicts = self._db.query(
            "SELECT created, key, bytes FROM verdicts_sized WHERE created < ? ORDER BY created LIMIT ?",
            [before, _BATCH],
        )
        entries = [_Entry(at, True, (trace_id, span_id), size) for at, trace_id, span_id, size in runs]
        entries += [_Entry(at, False, (key,), size) for at, key, size in verdicts]
        return sorted(entries, key=lambda entry: entry.at)[:_BATCH]

    def _surplus(self, room: float) -> list[_Entry]:
        if self.content_bytes() <= room:
            return []
        # Listed before the total is read, so that what another replica removes meanwhile is not made up for.
        oldest = self._oldest(before=float("inf"))
        # Runs that must stay do not count, or a long judge outage would push all history out.
        excess = self.content_bytes() - self._bytes_of(_STAYING, self._sizes()) - room
        surplus = []
        for entry in oldest:
            if excess > 0:
                surplus.append(entry)
                excess -= entry.bytes
        return surplus

    def _remove(self, entries: Sequence[_Entry]) -> list[_Entry]:
        """Gives those that were still there, and that nobody had labelled or marked meanwhile."""
        db, runs = self._db, list[_Entry]()
        if any(entry.is_run for entry in entries):
            with db.transaction():
                db.lock("retention")
                still = f"SELECT 1 FROM runs WHERE trace_id = ? AND span_id = ? AND {_IS_REMOVABLE}"
                if runs := [entry for entry in entries if entry.is_run and db.query(still, entry.key)]:
                    erase_runs(db, [(entry.key[0], entry.key[1]) for entry in runs])
                    db.execute("INSERT INTO removed_until VALUES (?) ON CONFLICT DO NOTHING", [runs[-1].at])
                    db.execute("DELETE FROM removed_until WHERE at < (SELECT max(at) FROM removed_until)")
        verdicts = {entry.key[0]: entry for entry in entries if not entry.is_run}
        return sorted(runs + [verdicts[key] for key in JudgeCache(db).remove(list(verdicts))])

    def _notice(self, settings: RetentionSettings, until: float) -> str:
        return (
            f"retention.max_mb ({settings.max_mb:g}) is reached. Since this process started, the oldest"
            f" {self._runs:,} run(s) and {self._verdicts:,} cached verdict(s) were removed for room:"
            f" {self._bytes / _MB:,.2f} MB, stored up to"
            f" {datetime.fromtimestamp(until, UTC):%Y-%m-%d %H:%M} UTC. Raise it to keep more"
        )

    def _expire_small_rows(self, settings: RetentionSettings, now: float) -> None:
        db = self._db
        Feedbacks(db).expire(now)
        Conversations(db).expire(now - settings.days * DAY)
        Forgotten(db).expire(now)
        last_hour = int((now - max(settings.days, _SUMS_DAYS) * DAY) // 3600)
        Problems(db).expire(last_hour * 3600)
        remove_sums(db, last_hour)
        # A day longer than the runs, so that no hour which can be imported is only partly known.
        expire_counted(db, now - (settings.days + 1) * DAY, last_hour)
        if db.query("SELECT 1 FROM tallies WHERE hour < ? LIMIT 1", [last_hour]):
            db.execute("DELETE FROM tallies WHERE hour < ?", [last_hour])
        if db.query("SELECT 1 FROM paces WHERE at < ? LIMIT 1", [now - 2 * DAY]):
            db.execute("DELETE FROM paces WHERE at < ?", [now - 2 * DAY])


def _run_bytes(run: str, sized: Collection[str]) -> str:
    """An SQL expression on a table with a run's ids: the bytes stored about that run."""
    return " + ".join(
        f"(SELECT coalesce(sum(s.bytes), 0) FROM {table}_sized s"
        f" WHERE s.trace_id = {run}.trace_id AND s.span_id = {run}.span_id)"
        for table in RUN_TABLES
        if table in sized
    )
