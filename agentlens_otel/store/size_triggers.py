"""What `$count_bytes TABLE (COLUMN, ...)` in a migration stands for.

It makes the view `TABLE_sized`, which gives each row's `bytes`, and the triggers that keep the table's total
in `sizes`. Released migrations rely on this, so what it makes must not change.
"""

import re

_DIRECTIVE = re.compile(r"^\$count_bytes (\w+) \(([\w, ]+)\);?\s*\Z", re.MULTILINE)
_LENGTH = {"sqlite": "length(CAST({} AS BLOB))", "postgres": "CAST(octet_length({}) AS BIGINT)"}
# For ids, times and index entries.
_ROW_BYTES = 300


def expand(statement: str, engine: str) -> list[str]:
    """The statements to run for one of a migration. Any other than `$count_bytes` stands for itself."""
    if not (found := _DIRECTIVE.search(statement)):
        return [statement]
    table, columns = found.groups()

    def size(row: str) -> str:
        lengths = (_LENGTH[engine].format(f"{row}.{name.strip()}") for name in columns.split(","))
        return f"({_ROW_BYTES} + {' + '.join(f'coalesce({length}, 0)' for length in lengths)})"

    changes = {
        "INSERT": (1, size("new")),
        "DELETE": (-1, f"-{size('old')}"),
        f"UPDATE OF {columns}": (0, f"{size('new')} - {size('old')}"),
    }
    trigger = _sqlite_trigger if engine == "sqlite" else _postgres_trigger
    return [
        *(
            sql
            for event, change in changes.items()
            for sql in trigger(f"count_{table}_{event.split()[0].lower()}", event, table, *change)
        ),
        f"DROP VIEW IF EXISTS {table}_sized",
        f"CREATE VIEW {table}_sized AS SELECT *, {size(table)} AS bytes FROM {table}",
        f"DELETE FROM sizes WHERE name = '{table}'",
        "INSERT INTO sizes (name, row_count, bytes)"
        f" SELECT '{table}', count(*), coalesce(sum(bytes), 0) FROM {table}_sized",
    ]


def _sqlite_trigger(name: str, event: str, table: str, rows: int, size: str) -> list[str]:
    return [
        f"DROP TRIGGER IF EXISTS {name}",
        f"CREATE TRIGGER {name} AFTER {event} ON {table} BEGIN UPDATE sizes"
        f" SET row_count = row_count + {rows}, bytes = bytes + {size} WHERE name = '{table}'; END",
    ]


def _postgres_trigger(name: str, event: str, table: str, rows: int, size: str) -> list[str]:
    """Each change is a row of its own, or all replicas would queue for the lock on one total."""
    return [
        f"DROP FUNCTION IF EXISTS {name} CASCADE",
        f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        f" INSERT INTO sizes (name, row_count, bytes) VALUES ('{table}', {rows}, {size});"
        " RETURN NULL; END $$",
        f"CREATE TRIGGER {name} AFTER {event} ON {table} FOR EACH ROW EXECUTE FUNCTION {name}()",
    ]
