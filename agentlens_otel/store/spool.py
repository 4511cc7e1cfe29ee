"""The receiver's durable buffer of raw spans and log records."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agentlens_otel.store.database import Database, chunks, marks
from agentlens_otel.store.outbox import Signal
from agentlens_otel.store.spool_sections import Sections, StoredSection

_LEASE_SECONDS = 10
_ID_DIGITS = 16
# An endless trace remembers only its latest span ids.
_REMEMBERED_DIGITS = 100_000 * _ID_DIGITS
_BATCH_BYTES = 8 * 2**20
_DELETE_SPANS = ("DELETE FROM spool_parts", "DELETE FROM spool_sections")


class Known(NamedTuple):
    """What the spool has of a trace."""

    span_ids: set[str]
    stored_bytes: int


class Arrival(NamedTuple):
    """What one request holds of one trace."""

    trace_id: str
    span_ids: Sequence[str]
    body: bytes
    sections: Sequence[StoredSection] = ()
    # A new trace with its root and no GenAI span. It is kept closed, and read only if more of it arrives.
    is_plain: bool = False

    @property
    def size(self) -> int:
        return len(self.body) + sum([len(section.body) for section in self.sections])


class Part(NamedTuple):
    """The stored spans or log records that one request brought for one trace."""

    id: int
    signal: Signal
    arrival: float
    body: bytes


@dataclass(slots=True)
class OpenTrace:
    """A trace that may still get spans, as it is leased to the process that examines it."""

    trace_id: str
    lease: float
    handled: list[str]
    last_arrival: float
    arrivals: int
    looks: int
    waiting_bytes: int
    waiting_spans: int
    due: float
    parts: list[Part] = field(default_factory=list)
    sections: Sequence[StoredSection] = ()


@dataclass(slots=True)
class TraceUpdate:
    """What came of examining a trace."""

    trace: OpenTrace
    is_open: bool
    due: float
    look_by: float
    newly_handled: Sequence[str] = ()
    # Parts that need never be read again.
    done_parts: Sequence[int] = ()
    waiting_spans: int = 0


def _split_ids(joined: str) -> list[str]:
    return [joined[start : start + _ID_DIGITS] for start in range(0, len(joined), _ID_DIGITS)]


class Spool:
    """Keeps received spans and log records on disk, by trace, until their runs have been handled."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self.sections = Sections(db)

    def known(self, trace_ids: Sequence[str]) -> dict[str, Known]:
        return {
            trace_id: Known(set(_split_ids(seen)), size)
            for some in chunks(trace_ids)
            for trace_id, seen, size in self.db.query(
                f"SELECT trace_id, seen, stored_bytes FROM spool_traces WHERE trace_id IN ({marks(some)})",
                some,
            )
        }

    def add(
        self,
        signal: Signal,
        arrivals: Sequence[Arrival],
        now: float,
        *,
        due: float,
        look_by: float,
        keep_plain_until: float = 0,
    ) -> None:
        def row(each: Arrival) -> tuple[object, ...]:
            size = each.size
            state = (0, keep_plain_until, 1, 0, 0) if each.is_plain else (1, due, 0, size, len(each.span_ids))
            return each.trace_id, *state, look_by, now, size, "".join(each.span_ids), due, due

        # Sorted, so that concurrent writers lock rows in one order.
        self.db.execute_many(
            "INSERT INTO spool_traces AS old (trace_id, is_open, due, looks, waiting_bytes, waiting_spans,"
            " look_by, last_arrival, stored_bytes, seen, lease, arrivals, handled)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 1, '') ON CONFLICT (trace_id) DO UPDATE SET"
            " due = CASE WHEN old.is_open = 1 AND old.look_by < ? THEN old.look_by ELSE ? END,"
            " look_by = CASE WHEN old.is_open = 1 THEN old.look_by ELSE excluded.look_by END,"
            " is_open = 1, last_arrival = excluded.last_arrival, arrivals = old.arrivals + 1,"
            " stored_bytes = old.stored_bytes + excluded.stored_bytes,"
            " waiting_bytes = old.waiting_bytes + excluded.waiting_bytes,"
            " waiting_spans = old.waiting_spans + excluded.waiting_spans, seen = old.seen || excluded.seen",
            sorted(map(row, arrivals)),
        )
        self.db.execute_many(
            "INSERT INTO spool_parts (trace_id, signal, arrival, is_done, body) VALUES (?, ?, ?, 0, ?)",
            [(each.trace_id, signal, now, each.body) for each in arrivals],
        )
        self.sections.add([(each.trace_id, section) for each in arrivals for section in each.sections], now)

    def hurry_oversized(self, trace_ids: Sequence[str], spans: int, size: float, now: float) -> None:
        """Make those of these traces due at once that have outgrown a limit."""
        for some in chunks(trace_ids):
            self.db.execute(
                f"UPDATE spool_traces SET due = ?, look_by = ? WHERE trace_id IN ({marks(some)})"
                " AND (waiting_spans > ? OR waiting_bytes > ?)",
                [now, now, *some, spans, size],
            )

    def take_due(self, now: float, limit: int = 256) -> list[OpenTrace]:
        """Lease the traces that are due, with the parts that still matter."""
        due = "FROM spool_traces WHERE is_open = 1 AND due <= ? AND lease <= ? ORDER BY due LIMIT ?"
        if not self.db.query(f"SELECT 1 {due}", [now, now, 1]):
            return []
        traces: dict[str, OpenTrace] = {}
        lease, size = now + _LEASE_SECONDS, 0
        with self.db.transaction():
            for trace_id, stored_bytes, handled, *counts in self.db.query(
                "SELECT trace_id, stored_bytes, handled, last_arrival, arrivals, looks, waiting_bytes,"
                f" waiting_spans, due {due} {self.db.skip_locked}",
                [now, now, limit],
            ):
                # By all that is stored: one late span has a handled trace read again.
                if size < _BATCH_BYTES:
                    size += stored_bytes
                    traces[trace_id] = OpenTrace(trace_id, lease, _split_ids(handled), *counts)
            ids = list(traces)
            if not ids:
                return []
            self.db.execute(
                f"UPDATE spool_traces SET lease = ? WHERE trace_id IN ({marks(ids)})", [lease, *ids]
            )
        # A part may have come since the traces were taken, so the last arrival is read again with it.
        for trace_id, last_arrival, *part in self.db.query(
            "SELECT trace_id, last_arrival, spool_parts.id, signal, arrival, body"
            " FROM spool_parts JOIN spool_traces USING (trace_id)"
            f" WHERE trace_id IN ({marks(ids)}) AND is_done = 0",
            ids,
        ):
            trace = traces[trace_id]
            trace.parts.append(Part(*part))
            trace.last_arrival = last_arrival
        for trace_id, sections in self.sections.of(ids).items():
            traces[trace_id].sections = sections
        return list(traces.values())

    def renew(self, traces: Sequence[OpenTrace], now: float) -> None:
        ids, lease = [trace.trace_id for trace in traces], now + _LEASE_SECONDS
        with self.db.transaction():
            self.still_leased(traces)
            self.db.execute(
                f"UPDATE spool_traces SET lease = ? WHERE trace_id IN ({marks(ids)}) AND lease = ?",
                [lease, *ids, traces[0].lease],
            )
        for trace in traces:
            trace.lease = lease

    def still_leased(self, traces: Sequence[OpenTrace]) -> set[str]:
        """Those that no other process has taken over. Keeps them so until this transaction ends."""
        ids = [trace.trace_id for trace in traces]
        rows = self.db.query(
            f"SELECT trace_id FROM spool_traces WHERE trace_id IN ({marks(ids)}) AND lease = ?"
            f" ORDER BY trace_id {self.db.for_update}",
            [*ids, traces[0].lease],
        )
        return {trace_id for (trace_id,) in rows}

    def give_back(self, traces: Sequence[OpenTrace]) -> None:
        self.db.execute_many(
            "UPDATE spool_traces SET lease = 0 WHERE trace_id = ?", [[trace.trace_id] for trace in traces]
        )

    def unchanged(self, traces: Sequence[OpenTrace]) -> list[str]:
        """The ids of those that nothing has reached since they were taken."""
        taken = {trace.trace_id: trace.arrivals for trace in traces}
        ids = list(taken)
        sql = f"SELECT trace_id, arrivals FROM spool_traces WHERE trace_id IN ({marks(ids)})"
        return [
            trace_id
            for trace_id, count in (self.db.query(sql, ids) if ids else ())
            if count == taken[trace_id]
        ]

    def record(self, updates: Sequence[TraceUpdate]) -> None:
        """End the leases. A trace that something reached meanwhile keeps the time that its arrival set."""
        self.db.execute_many(
            "UPDATE spool_traces SET lease = 0, looks = looks + 1, handled = ?, look_by = ?,"
            " is_open = CASE WHEN arrivals = ? THEN ? ELSE 1 END,"
            " due = CASE WHEN arrivals = ? THEN ? ELSE due END,"
            " waiting_spans = waiting_spans - ?, waiting_bytes = waiting_bytes - ?,"
            " seen = CASE WHEN length(seen) > ? THEN substr(seen, length(seen) - ? + 1) ELSE seen END"
            " WHERE trace_id = ?",
            [self._update_row(update) for update in updates],
        )
        for some in chunks([part for update in updates for part in update.done_parts]):
            self.db.execute(f"UPDATE spool_parts SET is_done = 1 WHERE id IN ({marks(some)})", some)

    @staticmethod
    def _update_row(update: TraceUpdate) -> tuple[object, ...]:
        trace = update.trace
        handled = "".join([*trace.handled, *update.newly_handled])[-_REMEMBERED_DIGITS:]
        cleared = max(0, trace.waiting_spans - update.waiting_spans)
        cleared_bytes = trace.waiting_bytes * cleared // trace.waiting_spans if cleared else 0
        return (
            handled, update.look_by, trace.arrivals, int(update.is_open), trace.arrivals, update.due, cleared,
            cleared_bytes if update.is_open else trace.waiting_bytes,
            _REMEMBERED_DIGITS, _REMEMBERED_DIGITS, trace.trace_id,
        )  # fmt: skip

    def drop_done_parts(self, trace_id: str, before: float) -> None:
        """Keeps a trace that never ends from holding its handled spans for ever."""
        rows = self.db.query(
            "DELETE FROM spool_parts WHERE trace_id = ? AND is_done = 1 AND arrival < ?"
            " RETURNING length(body)",
            [trace_id, before],
        )
        if rows:
            rows += self.sections.drop_unneeded(trace_id, before)
            self.db.execute(
                "UPDATE spool_traces SET stored_bytes = stored_bytes - ? WHERE trace_id = ?",
                [sum(size for (size,) in rows), trace_id],
            )

    def handled(self, trace_id: str) -> set[str]:
        return set(
            _split_ids(
                self.db.scalar("SELECT handled FROM spool_traces WHERE trace_id = ?", [trace_id]) or ""
            )
        )

    def probe(self) -> None:
        """Raise a StoreError unless the spool can be written."""
        self.add("traces", [Arrival("probe", (), bytes(2**16))], 0, due=0, look_by=0)
        self.remove(["probe"])

    def open_traces(self) -> int:
        return int(self.db.scalar("SELECT count(*) FROM spool_traces WHERE is_open = 1"))

    def parts_of(self, trace_id: str) -> list[Part]:
        sql = "SELECT id, signal, arrival, body FROM spool_parts WHERE trace_id = ?"
        return [Part(*row) for row in self.db.query(sql, [trace_id])]

    def usage(self) -> tuple[int, int, int]:
        """Open traces, their bytes, and the bytes still kept of closed ones."""
        rows = self.db.query("SELECT is_open, count(*), sum(stored_bytes) FROM spool_traces GROUP BY is_open")
        found = {is_open: (count, int(size)) for is_open, count, size in rows}
        return *found.get(1, (0, 0)), found.get(0, (0, 0))[1]

    def expire(self, before: float, limit: int = 500) -> int:
        """Remove the oldest closed traces due by `before`. Gives the bytes freed, at least 1 for each."""
        with self.db.transaction():
            rows = self.db.query(
                "SELECT trace_id, stored_bytes FROM spool_traces WHERE is_open = 0 AND due <= ?"
                f" ORDER BY due LIMIT ? {self.db.skip_locked}",
                [before, limit],
            )
            self.remove([trace_id for trace_id, _ in rows])
        return sum(max(1, size) for _, size in rows)

    def empty_oldest(self, limit: int = 500) -> int:
        """Drop the spans of the oldest closed traces, and give the bytes freed.

        Their ids stay: a spool that is short of room refuses requests, and so is sent them again.
        """
        sql = "SELECT trace_id FROM spool_traces WHERE is_open = 0 AND stored_bytes > 0 ORDER BY due LIMIT ?"
        if not (ids := [trace_id for (trace_id,) in self.db.query(sql, [limit])]):
            return 0
        with self.db.transaction():
            sql = f"SELECT trace_id, stored_bytes, is_open FROM spool_traces WHERE trace_id IN ({marks(ids)})"
            rows = self.db.query(f"{sql} {self.db.skip_locked}", ids)
            sizes = {trace_id: size for trace_id, size, is_open in rows if not is_open}
            for change in ("UPDATE spool_traces SET stored_bytes = 0", *_DELETE_SPANS) if sizes else ():
                self.db.execute(f"{change} WHERE trace_id IN ({marks(list(sizes))})", list(sizes))
        return sum(sizes.values())

    def remove(self, trace_ids: Collection[str]) -> None:
        for some in chunks(list(trace_ids)):
            for change in ("DELETE FROM spool_traces", *_DELETE_SPANS):
                self.db.execute(f"{change} WHERE trace_id IN ({marks(some)})", some)


def traces_in_spool(db: Database, trace_ids: Collection[str]) -> set[str]:
    return {
        trace_id
        for some in chunks(sorted(trace_ids))
        for (trace_id,) in db.query(
            f"SELECT trace_id FROM spool_traces WHERE trace_id IN ({marks(some)})", some
        )
    }
