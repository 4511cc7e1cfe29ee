"""Reading through, and cutting down, the serialised OTLP requests that a store holds."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from agentlens_otel.store.database import Database
from agentlens_otel.store.outbox import SIGNALS, Signal

_SIGNAL_OF = {"spool_parts": "signal", "spool_held": "'traces'", "outbox": "signal"}


class RawRequest(NamedTuple):
    id: int
    signal: Signal
    body: bytes


def raw_requests(db: Database) -> Iterator[RawRequest]:
    """All that are spooled, held or waiting to be exported, in the order that spans move between these."""
    for table in _SIGNAL_OF:
        # What `Spool.probe` writes is no request.
        yield from _requests(db, table, "trace_id <> 'probe'")


def cut_mixed_requests(db: Database, cut: Callable[[Signal, bytes], bytes]) -> int:
    """Put `cut` of each unsent request that has no single trace in its place. Says how many changed."""
    changed = 0
    for row_id, signal, seen in _requests(db, "outbox", "trace_id = ''"):
        if cut(signal, seen) == seen:
            continue
        with db.transaction():
            # Read again under a lock, or two erasures at once would each put back what the other cut.
            for (body,) in db.query(f"SELECT body FROM outbox WHERE id = ? {db.for_update}", [row_id]):
                if rest := cut(signal, bytes(body)):
                    db.execute("UPDATE outbox SET body = ?, size = ? WHERE id = ?", [rest, len(rest), row_id])
                else:
                    db.execute("DELETE FROM outbox WHERE id = ?", [row_id])
                changed += 1
    return changed


def _requests(db: Database, table: str, condition: str) -> Iterator[RawRequest]:
    # Those that come later are left out, or under load this would never end.
    after, last = 0, db.scalar(f"SELECT max(id) FROM {table}") or 0
    sql = f"SELECT id, {_SIGNAL_OF[table]}, body FROM {table} WHERE id > ? AND id <= ? AND {condition}"
    # What else waits in the outbox is not OTLP, and is found by its trace id.
    sql += f" AND {_SIGNAL_OF[table]} IN {SIGNALS}"
    while rows := db.query(f"{sql} ORDER BY id LIMIT 100", [after, last]):
        yield from (RawRequest(row_id, signal, bytes(body)) for row_id, signal, body in rows)
        after = rows[-1][0]
