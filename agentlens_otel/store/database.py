"""The little that the store's tables need from a database, so that their SQL is written once.

That SQL uses `?` placeholders and only what SQLite 3.35 and PostgreSQL both understand.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib import resources
from typing import Any, ClassVar

from agentlens_otel.errors import StoreError
from agentlens_otel.store.size_triggers import expand

Row = tuple[Any, ...]


class Database(ABC):
    """Safe to share between threads. Every failure of the engine is a StoreError."""

    engine: ClassVar[str]
    # The type of a primary key that counts up, written `$serial` in migrations.
    serial: ClassVar[str]
    # What follows it, as `$never_reused`, where a deleted row's id must not come back.
    never_reused: ClassVar[str] = ""
    # Appended to a SELECT whose rows this transaction claims, passing over those another has claimed.
    skip_locked: ClassVar[str]
    # Appended to a SELECT whose rows must not change until this transaction ends.
    for_update: ClassVar[str]
    # The path or URL, without any password.
    location: str
    # Such a database refuses every write, and is never migrated.
    is_read_only = False

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """The rows of a SELECT, or of a write with RETURNING."""

    @abstractmethod
    def records(self, sql: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        """The rows of a SELECT, by the names of their columns."""

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        """Write, and give the number of rows changed."""

    @abstractmethod
    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """A write transaction on this thread. One opened inside another joins it."""

    @abstractmethod
    def lock(self, name: str) -> None:
        """Until this transaction ends, keep out others that ask for the same name."""

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def scrub(self) -> None:
        """Clear deleted rows out of the engine's files, or raise a StoreError that says why not.

        Slow; call it outside any transaction.
        """

    @abstractmethod
    def close(self) -> None: ...

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """A part of a transaction that is undone by itself if our own code fails in it."""
        with self.transaction():
            self.execute("SAVEPOINT part")
            try:
                yield
            except StoreError:
                raise
            except Exception:
                self.execute("ROLLBACK TO SAVEPOINT part")
                raise

    def checkpoint(self) -> None:  # noqa: B027 - a server does this by itself
        """Do now, without keeping writers out, the disk work that a later commit would stop for."""

    def scalar(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        rows = self.query(sql, parameters)
        return rows[0][0] if rows else None

    def migrate(self) -> None:
        """Bring the schema up to date, once, however many processes start together."""
        # Looking first lets a user who may only read open the store.
        if "migrations" in self.tables() and not self._pending_migrations():
            return
        if self.is_read_only:
            raise StoreError(
                f"{self.location} was written by an earlier agentlens-otel, and reading does not change it. "
                "Bring it up to date with `agentlens-otel report --db ...`, or with "
                "`open_store(..., upgrade=True)`. The earlier release can then no longer open it"
            )
        with self.transaction():
            self._lock_schema()
            self.execute("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)")
            for name, statements in self._pending_migrations():
                for statement in statements:
                    self._run_script(statement)
                self.execute("INSERT INTO migrations VALUES (?)", [name])

    def _lock_schema(self) -> None:
        self.lock("migrate")

    def _run_script(self, script: str) -> None:
        self.execute(script)

    def _pending_migrations(self) -> list[tuple[str, list[str]]]:
        applied = {name for (name,) in self.query("SELECT name FROM migrations")}
        scripts = self._migration_scripts(applied)
        if applied - scripts.keys():
            raise StoreError(f"{self.location} was written by a newer agentlens-otel; upgrade to open it")
        return [(name, scripts[name]) for name in sorted(scripts.keys() - applied)]

    def _migration_scripts(self, applied: set[str]) -> dict[str, list[str]]:
        """`NAME.sql`, or `NAME.ENGINE.sql` where engines differ. A blank line follows each statement."""
        scripts = {}
        for file in resources.files(__package__).joinpath("migrations").iterdir():
            name, *engine, _ = file.name.split(".")
            if engine in ([], [self.engine]):
                statements = (
                    file.read_text("utf-8")
                    .replace("$serial", self.serial)
                    .replace("$never_reused", self.never_reused)
                    .split(";\n\n")
                )
                scripts[name] = [sql for each in statements for sql in expand(each, self.engine)]
        return scripts


def marks(values: Sequence[Any]) -> str:
    """The placeholders for `IN (...)`."""
    return ",".join("?" * len(values))


def as_key(text: str) -> str:
    """Text of any length as part of a primary key, of which PostgreSQL allows about 2,700 bytes."""
    return text if len(text) <= 200 else hashlib.sha256(text.encode(errors="replace")).hexdigest()


def chunks(values: Sequence[Any], size: int = 500) -> Iterator[Sequence[Any]]:
    """Pieces small enough to be the parameters of one statement."""
    return (values[start : start + size] for start in range(0, len(values), size))
