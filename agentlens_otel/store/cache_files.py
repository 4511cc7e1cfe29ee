"""Moving cached verdicts between a store and a file.

The file is a SQLite store that holds nothing else, so a judge can use it as its cache and `forget` can
erase from it.
"""

import json
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import sqlite_utils

from agentlens_otel.errors import InputError
from agentlens_otel.store.connect import connect
from agentlens_otel.store.database import Database, marks
from agentlens_otel.text import storable

_BATCH = 500
# In the file's header. It tells an export, which the next may replace, from any other file.
_APPLICATION_ID = int.from_bytes(b"ALvc")
_COLUMNS: dict[str, dict[str, type]] = {
    "verdicts": {"key": str, "evaluator": str, "model": str, "created": float, "hits": int, "document": str},
    "verdict_subjects": {"key": str, "trace_id": str, "session_id": str, "user_id": str},
}


def export_cache(db: Database, path: Path) -> int:
    """Says how many verdicts were written. The file appears whole or not at all."""
    try:
        _require_replaceable(path, db)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, "cache.db")
            connect(draft).close()
            with closing(sqlite3.connect(draft)) as connection:
                file = sqlite_utils.Database(connection, execute_plugins=False)
                file.disable_wal()
                file.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                for table, rows in _batches(db):
                    file.table(table).insert_all(rows)
                connection.commit()
                count = file.table("verdicts").count
            draft.replace(path)
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
    return count


def import_cache(path: Path, location: str) -> tuple[int, int]:
    """Says how many verdicts were new, and how many the store already had, which it keeps as they are."""
    new = 0
    with _reading(path) as file, closing(connect(location)) as db:
        rows = file.table("verdicts").rows_where(select=", ".join(_COLUMNS["verdicts"]), order_by="key")
        while verdicts := list(islice(rows, _BATCH)):
            keys = [row["key"] for row in verdicts]
            among = f"key IN ({marks(keys)})"
            links = list(file.table("verdict_subjects").rows_where(among, keys))
            # Together, so that an interrupt leaves no verdict that `forget` cannot find.
            with db.transaction():
                new += len(keys) - db.scalar(f"SELECT count(*) FROM verdicts WHERE {among}", keys)
                for (table, columns), records in zip(_COLUMNS.items(), (verdicts, links), strict=True):
                    db.execute_many(
                        f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks(list(columns))})"
                        " ON CONFLICT DO NOTHING",
                        [[row[name] for name in columns] for row in records],
                    )
        return new, file.table("verdicts").count - new


def _batches(db: Database) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    verdicts, subjects = (f"SELECT {', '.join(columns)} FROM {table}" for table, columns in _COLUMNS.items())
    after = ""
    while rows := db.records(f"{verdicts} WHERE key > ? ORDER BY key LIMIT ?", [after, _BATCH]):
        keys = [row["key"] for row in rows]
        links = db.records(f"{subjects} WHERE key IN ({marks(keys)})", keys)
        # One that was forgotten between those two reads would be written without saying whose it is.
        still = {key for (key,) in db.query(f"SELECT key FROM verdicts WHERE key IN ({marks(keys)})", keys)}
        yield "verdicts", [row for row in rows if row["key"] in still]
        yield "verdict_subjects", [row for row in links if row["key"] in still]
        after = keys[-1]


def _require_replaceable(path: Path, source: Database) -> None:
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    refusal = InputError(f"{path} is there already, and is not an export of the cache; choose another name")
    if not path.is_file():
        raise refusal
    with path.open("rb") as file:
        if int.from_bytes(file.read(72)[68:]) != _APPLICATION_ID:
            raise refusal
    if Path(f"{path}-wal").exists() or path.resolve() == Path(source.location).expanduser().resolve():
        raise InputError(f"{path} is in use as a cache; choose another name")
    with closing(sqlite3.connect(path)) as connection:
        if connection.execute("SELECT 1 FROM runs LIMIT 1").fetchall():
            raise InputError(f"{path} has been used as a store, and holds runs; choose another name")


@contextmanager
def _reading(path: Path) -> Iterator[sqlite_utils.Database]:
    """One snapshot of a file whose every row has been checked."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            file = sqlite_utils.Database(connection, execute_plugins=False)
            connection.execute("BEGIN")
            for table, columns in _COLUMNS.items():
                if table not in file.table_names() or columns.keys() - file.table(table).columns_dict.keys():
                    raise _wrong_file(path, f"it has no table `{table}` of ours")
                for number, row in enumerate(file.table(table).rows_where(select=", ".join(columns)), 1):
                    if not all(_is_sound(name, row[name], kind) for name, kind in columns.items()):
                        raise _wrong_file(path, f"row {number} of `{table}` is damaged")
            yield file
    except sqlite3.Error as error:
        # The rest of the message may quote a row.
        raise _wrong_file(path, str(error).partition(" with text")[0]) from None


def _is_sound(column: str, value: Any, kind: type) -> bool:
    if not isinstance(value, kind) or (isinstance(value, str) and storable(value) != value):
        return False
    try:
        return column != "document" or isinstance(json.loads(str(value)), dict)
    except (ValueError, RecursionError):
        return False


def _wrong_file(path: Path, reason: str) -> InputError:
    return InputError(f"cannot import {path}: {reason}. Give a file that `cache export` wrote")
