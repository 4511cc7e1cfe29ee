"""The embedded database: one SQLite file in WAL mode, with one connection to write and a pool to read."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentlens_otel.errors import StoreError
from agentlens_otel.store.database import Database, Row

MEMORY = ":memory:"
_BUSY_SECONDS = 5
_READERS = 4


class _Slot:
    """A connection, opened when needed, and the lock of whoever is using it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.connection: sqlite3.Connection | None = None

    def close(self) -> None:
        if self.connection:
            self.connection.close()
            self.connection = None


class SqliteDatabase(Database):
    engine = "sqlite"
    serial = "INTEGER PRIMARY KEY"
    never_reused = "AUTOINCREMENT"
    skip_locked = ""
    for_update = ""

    def __init__(self, path: str, *, read_only: bool = False) -> None:
        self.location, self.is_read_only = path, read_only
        self._path = path if path == MEMORY else str(Path(path).expanduser().absolute())
        # Threads queue for the writer's lock, which is quicker and fairer than SQLite's polling.
        self._writer = _Slot()
        self._writing_thread: int | None = None
        # A database in memory exists for one connection only.
        self._readers = [self._writer] if path == MEMORY else [_Slot() for _ in range(_READERS)]
        if read_only:
            with _forking:
                _files.add(self)
        elif path != MEMORY:
            try:
                Path(self._path).parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise StoreError(f"cannot create the store {path}: {error.strerror}") from None
            with _forking:
                _files.add(self)
            self._enable_wal()

    def _open(self, slot: _Slot) -> sqlite3.Connection:
        if slot.connection is None:
            # `rw` never creates the file. With `ro`, SQLite would leave its two side files behind.
            target = f"{Path(self._path).as_uri()}?mode=rw" if self.is_read_only else self._path
            connection = sqlite3.connect(
                target, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=self.is_read_only
            )
            if self.is_read_only:
                connection.execute("PRAGMA query_only=ON")
            # NORMAL keeps every commit through a crash of the process, though not through a power cut.
            connection.executescript(
                "PRAGMA synchronous=NORMAL; PRAGMA journal_size_limit=67108864; PRAGMA secure_delete=FAST"
            )
            if slot is self._writer:
                # Random trace ids touch the same index pages again and again: keep them, and copy them less.
                connection.executescript("PRAGMA cache_size=-16000; PRAGMA wal_autocheckpoint=8000")
            slot.connection = connection
        return slot.connection

    def _enable_wal(self) -> None:
        # Processes that open a new file together get "locked" here, whatever the busy timeout.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                with self._writer.lock:
                    self._open(self._writer).execute("PRAGMA journal_mode=WAL").fetchall()
                    return
            except sqlite3.Error as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise self._failure(error) from error
                time.sleep(0.02)

    def _failure(self, error: sqlite3.Error) -> StoreError:
        return StoreError(f"store {self.location}: {error}")

    def _acquire_reader(self) -> _Slot:
        """Inside a transaction that is its own connection, which alone sees what it has written."""
        slots = [self._writer] if self._writing_thread == threading.get_ident() else self._readers
        for slot in slots:
            if slot.lock.acquire(blocking=False):
                return slot
        slots[0].lock.acquire()
        return slots[0]

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        slot = self._acquire_reader()
        try:
            yield self._open(slot)
        except sqlite3.Error as error:
            raise self._failure(error) from error
        finally:
            slot.lock.release()

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        with self._reading() as connection:
            return connection.execute(sql, parameters).fetchall()

    def records(self, sql: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        import sqlite_utils

        with self._reading() as connection:
            reader = sqlite_utils.Database(connection, recursive_triggers=False, execute_plugins=False)
            return list(reader.query(sql, list(parameters)))

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        with self.transaction():
            return self._open(self._writer).execute(sql, parameters).rowcount

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.transaction():
            self._open(self._writer).executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if not self._writer.lock.acquire(timeout=_BUSY_SECONDS):
            raise StoreError(f"store {self.location}: database is locked")
        outermost = self._writing_thread is None
        try:
            if outermost:
                connection = self._open(self._writer)
                # A deferred transaction that reads first fails outright if another writer gets between.
                connection.execute("BEGIN IMMEDIATE")
                self._writing_thread = threading.get_ident()
                with connection:
                    yield
            else:
                yield
        except sqlite3.Error as error:
            raise self._failure(error) from error
        finally:
            if outermost:
                self._writing_thread = None
            self._writer.lock.release()

    def require_writable(self) -> None:
        """Never waits: a store that is locked only has another writer."""
        with self._writer.lock:
            connection = self._open(self._writer)
            try:
                connection.executescript("PRAGMA busy_timeout=0; DELETE FROM migrations WHERE 0")
            except sqlite3.Error as error:
                if "locked" not in str(error):
                    raise self._failure(error) from error
            finally:
                connection.execute(f"PRAGMA busy_timeout={_BUSY_SECONDS * 1000}")

    def lock(self, name: str) -> None:
        """A SQLite write transaction already keeps out every other."""

    def tables(self) -> list[str]:
        return [name for (name,) in self.query("SELECT name FROM sqlite_master WHERE type = 'table'")]

    def checkpoint(self) -> None:
        self.query("PRAGMA wal_checkpoint(PASSIVE)")

    def scrub(self) -> None:
        try:
            with self._writer.lock:
                connection = self._open(self._writer)
                connection.executescript("VACUUM")
                deadline = time.monotonic() + _BUSY_SECONDS
                # Kept out, it says so and raises nothing. Beside another checkpoint it does not wait.
                while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
                    if time.monotonic() >= deadline:
                        raise StoreError(
                            f"another program is in the middle of reading {self.location}, which keeps old"
                            f" pages there and in {self.location}-wal; close it or let it finish"
                        )
                    time.sleep(0.05)
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def close(self) -> None:
        for slot in (*self._readers, self._writer):
            with slot.lock:
                slot.close()


# SQLite's locks do not survive fork(): a child that inherits an open connection can find the file locked
# for ever, or corrupt it. So connections are closed before a fork, and reopen when next needed.
_files: weakref.WeakSet[SqliteDatabase] = weakref.WeakSet()
_forking = threading.RLock()
_paused: list[_Slot] = []


def _close_before_fork() -> None:
    _forking.acquire()
    for database in list(_files):
        for slot in (database._writer, *database._readers):
            if slot.lock.acquire(timeout=_BUSY_SECONDS):
                _paused.append(slot)
                slot.close()


def _resume_after_fork() -> None:
    while _paused:
        _paused.pop().lock.release()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork, after_in_parent=_resume_after_fork, after_in_child=_resume_after_fork
    )
