"""Gathering spans into traces on disk, so that the files may be larger than memory."""

import marshal
import sqlite3
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from itertools import islice
from typing import Any

from agentlens_otel.errors import InputError
from agentlens_otel.model import Event, Span, Trace
from agentlens_otel.otlp.files.reading import Progress, read_files

# The items of one trace among this many share a row.
_ITEMS_AT_ONCE = 16
# The empty name gives a private file, which SQLite makes only once its cache is full and unlinks at once.
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA page_size = 16384;
    PRAGMA cache_size = -16000;
    CREATE TABLE parts (trace_id TEXT, items BLOB);
    CREATE INDEX parts_by_trace ON parts (trace_id);
    CREATE TABLE starts (trace_id TEXT, start INTEGER);
"""
_LIMIT = 2**63 - 1
_SPAN_FIELDS = [each.name for each in fields(Span)]
_IN_ORDER = "CREATE TABLE traces AS SELECT trace_id FROM starts GROUP BY 1 ORDER BY min(start), 1"


class TraceFiles(Sequence[Trace]):
    """The traces in files, folders and "-" (standard input), oldest first, each read from disk on demand.

    A trace may be spread over all the files, so making this reads them all, and tells `progress` the bytes
    read and their total. Raises InputError for a file that cannot be read. A span that cannot be read is
    left out with a warning.
    """

    def __init__(self, paths: Sequence[str], progress: Progress = lambda done, total: None) -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        with self._using() as db:
            db.executescript(_SCHEMA)
            items = read_files(paths, progress)
            while some := list(islice(items, _ITEMS_AT_ONCE)):
                _add(db, some)
            db.execute(_IN_ORDER)
            db.commit()
            self._count: int = db.execute("SELECT count(*) FROM traces").fetchone()[0]
            if not self._count and db.execute("SELECT 1 FROM parts").fetchone():
                names = ", ".join(map(str, paths))
                raise InputError(f"{names}: log records but no spans; name the trace file as well")

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        places = range(1, self._count + 1)[index]
        return [*map(self._trace, places)] if isinstance(places, range) else self._trace(places)

    def _trace(self, place: int) -> Trace:
        with self._using() as db:
            rows = db.execute(
                "SELECT trace_id, items FROM traces JOIN parts USING (trace_id)"
                " WHERE traces.rowid = ? ORDER BY parts.rowid",
                [place],
            ).fetchall()
        parts = [marshal.loads(items) for _, items in rows]
        return Trace(
            rows[0][0],
            [_span(values) for spans, _ in parts for values in spans],
            [Event(*values) for _, logs in parts for values in logs],
        )

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                yield self._db
        except sqlite3.OperationalError as error:
            raise InputError(
                f"cannot use a temporary file to sort the spans into traces ({error}); "
                "set TMPDIR to a folder with as much free space as the unpacked files take"
            ) from None


def read_traces(paths: Sequence[str]) -> Iterator[Trace]:
    """The traces of `TraceFiles`, one at a time."""
    yield from TraceFiles(paths)


def _add(db: sqlite3.Connection, items: Iterable[Span | Event]) -> None:
    by_trace: defaultdict[str, tuple[list[Span], list[Event]]] = defaultdict(lambda: ([], []))
    for item in items:
        if isinstance(item, Span):
            by_trace[item.trace_id][0].append(item)
        else:
            by_trace[item.trace_id][1].append(item)
    for trace_id, (spans, logs) in by_trace.items():
        packed = marshal.dumps(([*map(_span_values, spans)], [*map(_event_values, logs)]))
        db.execute("INSERT INTO parts VALUES (?, ?)", [trace_id, packed])
        if spans:
            start = min(span.start_ns for span in spans)
            # OTLP's times are unsigned, and may not fit SQLite's integers.
            db.execute("INSERT INTO starts VALUES (?, ?)", [trace_id, max(-_LIMIT, min(start, _LIMIT))])


def _event_values(event: Event) -> tuple[Any, ...]:
    return event.name, event.time_ns, dict(event.attributes), event.body, event.trace_id, event.span_id


def _span_values(span: Span) -> dict[str, Any]:
    values = {name: getattr(span, name) for name in _SPAN_FIELDS}
    return values | {
        "attributes": dict(span.attributes),
        "resource": dict(span.resource),
        "events": [*map(_event_values, span.events)],
    }


def _span(values: dict[str, Any]) -> Span:
    values["events"] = [Event(*event) for event in values["events"]]
    return Span(**values)
