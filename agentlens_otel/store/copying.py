"""Copying a SQLite store into PostgreSQL, beside whatever that already holds.

The target remembers each row that it was given. So a second run brings only what is new or changed, and
never brings back a job that has ended, an export that was sent or a run that was forgotten.
"""

import hashlib
import json
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import sqlite_utils

from agentlens_otel.errors import StoreError
from agentlens_otel.store.database import Database, marks
from agentlens_otel.store.jobs import COLUMNS, Job
from agentlens_otel.store.store import Store
from agentlens_otel.store.sum_tables import add_sums

_BATCH_ROWS = 500
_BATCH_BYTES = 16 * 2**20
_BOOKKEEPING = {"migrations", "store_name", "copied_rows", "sizes", "daily"}
# Their rows add to the target's.
_SUMS = {"hourly", "tallies", "spending"}
# These follow from the queue, and are raised as each job joins it.
_FROM_JOBS = {"runs": "awaiting", "spending": "reserved_usd"}
# So that a replica that is already running never takes a trace or a job without what it needs.
_LAST = ("spool_traces", "jobs")
Record = dict[str, Any]


class Copied(NamedTuple):
    table: str
    rows: int
    new: int
    changed: int


def copy_store(source: Database, target: Database) -> Iterator[Copied]:
    """Table by table, in small transactions, from one snapshot of the source."""
    with source.transaction():
        name = source.scalar("SELECT name FROM store_name") or uuid.uuid4().hex
        source.execute("INSERT INTO store_name VALUES (?) ON CONFLICT DO NOTHING", [name])
    # The search index refers to runs by `id`, which changes. The target's triggers build it anew.
    derived = {
        table
        for (table,) in target.query(
            "SELECT CAST(conrelid::regclass AS TEXT) FROM pg_constraint WHERE contype = 'f'"
        )
    }
    tables = (set(source.tables()) & set(target.tables())) - _BOOKKEEPING - derived
    try:
        with closing(sqlite3.connect(Path(source.location).expanduser(), isolation_level=None)) as connection:
            snapshot = sqlite_utils.Database(connection, execute_plugins=False)
            connection.execute("BEGIN")
            for table in (*sorted(tables.difference(_LAST)), *_LAST):
                yield _TableCopy(snapshot.table(table), name, Store(target)).run()
    except sqlite3.Error as error:
        raise StoreError(f"store {source.location}: {error}") from None


def _digest(*values: Any) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


class _TableCopy:
    def __init__(self, table: sqlite_utils.db.Table, source_name: str, target: Store) -> None:
        self._table = table
        self._source_name = source_name
        self._target = target
        self._columns = [column.name for column in table.columns if column.name != "id"]
        # What tells a row from the others in any store. An outbox has no such columns.
        self._key: list[str] = next((index.columns for index in table.indexes if index.unique), [])
        derived = _FROM_JOBS.get(table.name)
        self._values = [name for name in self._columns if name not in self._key and name != derived]

    def run(self) -> Copied:
        rows = new = changed = 0
        for batch in self._batches():
            added, updated = self._copy(batch)
            rows, new, changed = rows + len(batch), new + added, changed + updated
        return Copied(self._table.name, rows, new, changed)

    def _batches(self) -> Iterator[list[Record]]:
        batch, size = list[Record](), 0
        for row in self._table.rows_where(order_by="id" if "id" in self._table.columns_dict else None):
            batch.append(row)
            size += sum(len(value) for value in row.values() if isinstance(value, str | bytes))
            if len(batch) == _BATCH_ROWS or size > _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _identity(self, row: Record) -> str:
        # SQLite gives a deleted row's id to another.
        key = [row[name] for name in self._key] or [row.get("id"), row.get("body") or row]
        return _digest(self._source_name, self._table.name, key)

    def _state(self, row: Record) -> Any:
        values = [row[name] for name in self._values]
        if self._table.name in _SUMS:
            return values
        # Without a key there is no finding it again, and a job is the target's to change once it is queued.
        return _digest(values) if self._key and self._table.name != "jobs" else ""

    def _copy(self, batch: Sequence[Record]) -> tuple[int, int]:
        db, rows = self._target.db, {self._identity(row): row for row in batch}
        states = {identity: self._state(row) for identity, row in rows.items()}
        with db.transaction():
            self._target.ledger.lock()
            known = db.query("SELECT identity, state FROM copied_rows WHERE identity = ANY(?)", [list(rows)])
            before = {identity: json.loads(state) for identity, state in known}
            new = [identity for identity in rows if identity not in before]
            changed = [identity for identity in before if before[identity] != states[identity]]
            if self._table.name in _SUMS:
                self._add([self._less(rows[each], before.get(each)) for each in new + changed])
            elif self._table.name == "jobs":
                self._queue([rows[each] for each in new])
            else:
                self._insert([rows[each] for each in new], "DO NOTHING")
                self._update([rows[each] for each in changed])
            db.execute_many(
                "INSERT INTO copied_rows VALUES (?, ?)"
                " ON CONFLICT (identity) DO UPDATE SET state = excluded.state",
                [(each, json.dumps(states[each])) for each in new + changed],
            )
        return len(new), len(changed)

    def _insert(self, rows: Sequence[Record], on_conflict: str) -> None:
        derived = _FROM_JOBS.get(self._table.name)
        self._target.db.execute_many(
            f"INSERT INTO {self._table.name} AS old ({', '.join(self._columns)})"
            f" VALUES ({marks(self._columns)}) ON CONFLICT {on_conflict}",
            [[0 if name == derived else row[name] for name in self._columns] for row in rows],
        )

    def _update(self, rows: Sequence[Record]) -> None:
        self._target.db.execute_many(
            f"UPDATE {self._table.name} SET {', '.join(f'{name} = ?' for name in self._values)}"
            f" WHERE {' AND '.join(f'{name} = ?' for name in self._key)}",
            [[row[name] for name in self._values + self._key] for row in rows],
        )

    def _less(self, row: Record, added_before: Sequence[float] | None) -> Record:
        return row | {
            name: row[name] - amount for name, amount in zip(self._values, added_before or (), strict=False)
        }

    def _add(self, rows: Sequence[Record]) -> None:
        if self._table.name == "hourly":
            add_sums(self._target.db, [[row[name] for name in self._columns] for row in rows])
            return
        sums = ", ".join(f"{name} = old.{name} + excluded.{name}" for name in self._values)
        in_lock_order = sorted(rows, key=lambda row: [row[name] for name in self._key])
        self._insert(in_lock_order, f"({', '.join(self._key)}) DO UPDATE SET {sums}")

    def _queue(self, rows: Sequence[Record]) -> None:
        target = self._target
        for row in rows:
            job = Job(*(row[name] for name in COLUMNS.split(", ")))
            if not target.jobs.holds(job):
                target.ledger.book(job.created, reserved=job.reserved_usd)
                target.results.change_awaiting((job.trace_id, job.span_id), int(job.is_awaited))
                target.jobs.put([job])
