"""Opening the database that a `store` setting names."""

import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

from agentlens_otel.errors import InputError, StoreError, StoreUnreachableError
from agentlens_otel.store.database import Database

_URL = re.compile(r"\s*([a-z][a-z0-9+.-]*)://(.*?)\s*", re.IGNORECASE | re.DOTALL)
# Taken for a path, one of these would become a file with a password in its name.
_MISSPELT_URL = re.compile(r"://|:[^/\\]*@|\bpostgres(ql)?:|\b(host|dbname|password) ?=", re.IGNORECASE)
_FIRST_CONTACT_SECONDS = 15


def connect(
    location: str | os.PathLike[str], *, create: bool = True, lazy: bool = False, read_only: bool = False
) -> Database:
    """An up-to-date database.

    Commands that only read pass `create=False`, so a wrong location is noticed. What must start even
    during an outage passes `lazy=True`: a server is then not contacted until it is needed. With
    `read_only` nothing is created or changed, and the store of an earlier release raises StoreError.
    """
    location, create = os.fspath(location), create and not read_only
    if (url := _URL.fullmatch(location)) and url[1].lower() in ("postgresql", "postgres"):
        return _connect_to_server(f"postgresql://{url[2]}", create, lazy, read_only)
    if url or _MISSPELT_URL.search(location):
        problem = f"{url[1]}:// is not supported; " if url else ""
        raise InputError(f"store: {problem}give a file path or postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
    from agentlens_otel.store.sqlite import SqliteDatabase

    if not create and not Path(location).expanduser().exists():
        raise _no_store(location)
    database = SqliteDatabase(location, read_only=read_only)
    if read_only and "migrations" not in database.tables():
        database.close()
        raise _no_store(location)
    _migrate_or_close(database)
    if lazy:
        # These callers write, and a read-only file is no outage that will pass.
        database.require_writable()
    return database


def _connect_to_server(url: str, create: bool, lazy: bool, read_only: bool) -> Database:
    try:
        from agentlens_otel.store.postgres import PostgresDatabase
    except ImportError:
        raise InputError(
            "store: PostgreSQL needs the `postgres` extra; install agentlens-otel[postgres]"
        ) from None
    database = PostgresDatabase(url, read_only=read_only)
    if not create and "migrations" not in database.tables():
        database.close()
        raise _no_store(database.location)
    if not lazy:
        _migrate_or_close(database)
    return database


def _migrate_or_close(database: Database) -> None:
    try:
        database.migrate()
    except StoreError:
        database.close()
        raise


def _no_store(location: str) -> InputError:
    return InputError(f"there is no store at {location}; name yours with --db or --config")


def connect_despite_outage(location: str) -> Database:
    """For a service, which starts while its server is down, but not when the server refuses it."""
    database = connect(location, lazy=True)
    with suppress(StoreUnreachableError):
        database.migrate()
    return database


def await_first_contact(database: Database, stop: threading.Event) -> None:
    """A mistyped host looks like an outage, so a service that has never reached its store soon gives up."""
    deadline = time.monotonic() + _FIRST_CONTACT_SECONDS
    while not stop.is_set():
        try:
            database.migrate()
            return
        except StoreUnreachableError:
            if time.monotonic() > deadline:
                raise
            stop.wait(0.5)
