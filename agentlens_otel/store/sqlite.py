"""The embedded database: one SQLite file in WAL mode, with a connection for each thread."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlite_utils

from agentlens_otel.errors import StoreError
from agentlens_otel.store.database import Database, Row

MEMORY = ":memory:"
_BUSY_SECONDS = 5
# Closing a connection inherited through fork() would drop the locks that the child holds on the file.
_inherited: list[sqlite3.Connection] = []


class SqliteDatabase(Database):
    engine = "sqlite"
    serial = "INTEGER PRIMARY KEY"
    skip_locked = ""

    def __init__(self, path: str) -> None:
        self.location = path
        self._path = path if path == MEMORY else str(Path(path).expanduser().absolute())
        self._connections: dict[int, sqlite3.Connection] = {}
        self._start_afresh()
        if path != MEMORY:
            try:
                Path(self._path).parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise StoreError(f"cannot create the store {path}: {error.strerror}") from None
            self._enable_wal()

    def _start_afresh(self) -> None:
        _inherited.extend(self._connections.values())
        self._pid = os.getpid()
        self._connections = {}
        # Threads queue here for the write lock, which is quicker and fairer than SQLite's polling.
        self._writer = threading.RLock()

    def _connection(self) -> sqlite3.Connection:
        if self._pid != os.getpid():
            self._start_afresh()
        # A database in memory exists for one connection only, so threads share that one.
        owner = 0 if self._path == MEMORY else threading.get_ident()
        connection = self._connections.get(owner)
        if connection is None:
            connection = sqlite3.connect(
                self._path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            # NORMAL keeps every commit through a crash of the process, though not through a power cut.
            connection.executescript(
                "PRAGMA synchronous=NORMAL; PRAGMA journal_size_limit=67108864; PRAGMA secure_delete=FAST"
            )
            self._connections[owner] = connection
        return connection

    def _enable_wal(self) -> None:
        # Processes that open a new file together get "locked" here, whatever the busy timeout.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                return sqlite_utils.Database(self._connection(), execute_plugins=False).enable_wal()
            except sqlite3.Error as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise self._failure(error) from error
                time.sleep(0.02)

    def _failure(self, error: sqlite3.Error) -> StoreError:
        return StoreError(f"store {self.location}: {error}")

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        try:
            connection = self._connection()
            with self._writer if self._path == MEMORY else nullcontext():
                return connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        with self.transaction():
            return self._connection().execute(sql, parameters).rowcount

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.transaction():
            self._connection().executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            connection = self._connection()
            if not self._writer.acquire(timeout=_BUSY_SECONDS):
                raise sqlite3.OperationalError("database is locked")
            try:
                if connection.in_transaction:
                    yield
                else:
                    # A deferred transaction that reads first fails outright if another writer gets between.
                    connection.execute("BEGIN IMMEDIATE")
                    with connection:
                        yield
            finally:
                self._writer.release()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def lock(self, name: str) -> None:
        """A SQLite write transaction already keeps out every other."""

    def used_bytes(self) -> int:
        pages = self.scalar("PRAGMA page_count") - self.scalar("PRAGMA freelist_count")
        return int(pages * self.scalar("PRAGMA page_size"))

    def close(self) -> None:
        """Call once no other thread is using the database."""
        if self._pid == os.getpid():
            while self._connections:
                self._connections.popitem()[1].close()
