"""Opening the database that a `store` setting names."""

import os
from pathlib import Path

from agentlens_otel.errors import InputError
from agentlens_otel.store.database import Database


def connect(location: str | os.PathLike[str], *, create: bool = True) -> Database:
    """An up-to-date database. Commands that only read pass `create=False`, so a wrong path is noticed."""
    from agentlens_otel.store.sqlite import SqliteDatabase

    location = os.fspath(location)
    if "://" in location:
        raise InputError(f"store: {location.partition('://')[0]}:// is not supported; give a file path")
    if not create and not Path(location).expanduser().exists():
        raise InputError(f"there is no store at {location}; name yours with --db or --config")
    database = SqliteDatabase(location)
    database.migrate()
    return database
