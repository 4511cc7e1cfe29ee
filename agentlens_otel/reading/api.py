"""Reading a store from Python, in plain dictionaries."""

import os
import time
import warnings
import weakref
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from typing import Any, Self

from agentlens_otel.errors import InputError
from agentlens_otel.reading.answers import Answers, Document, NotStoredError
from agentlens_otel.reading.reader import StoreReader
from agentlens_otel.reading.results import LARGEST_PAGE
from agentlens_otel.store.connect import connect

_TIMES = ("since", "until")
# `from` is a keyword in Python.
_OTHER_NAMES = {"from_": "from"}


class OpenStore:
    """A store that is open for reading. Threads may share it, and closing it is optional.

    Filters are those of the HTTP API, and none is on by default. A time may also be a `datetime`, a `date`
    or, for an age, a `timedelta`. A filter that is not valid raises InputError, which is a ValueError.
    """

    def __init__(self, path_or_url: str | os.PathLike[str]) -> None:
        db = connect(path_or_url, read_only=True)
        self._answers = Answers(StoreReader(db))
        self._close = weakref.finalize(self, db.close)

    def results(self, *, limit: int | None = None, **filters: Any) -> Iterator[Document]:
        """The last one stored first. They are read a page at a time, in constant memory."""
        return self._each("results", filters, limit)

    def runs(self, trace_id: str) -> list[Document]:
        """The stored runs of a trace, each with its results. Empty if none is stored."""
        try:
            return list(self._each("runs", {"trace_id": trace_id}, None))
        except NotStoredError:
            return []

    def conversation(self, session_id: str, service: str | None = None) -> Document | None:
        """Its stored turns and the results on the whole. None if no turn is stored."""
        try:
            return self._ask("conversation", {"session_id": session_id, "service": service})
        except NotStoredError:
            return None

    def report(self, *, limit: int | None = None, **filters: Any) -> list[Document]:
        """The pass rate of each evaluator version."""
        return list(self._each("report", filters, limit))

    def problems(self, *, limit: int | None = None, **filters: Any) -> list[Document]:
        """The kinds of failure, the commonest first."""
        return list(self._each("problems", filters, limit))

    def changes(self, from_: str | None = None, to: str | None = None, **filters: Any) -> Document:
        """What got worse or better between two releases, or since `since`. The list is its `findings`."""
        return self._ask("changes", {"from": from_, "to": to, **filters})

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _ask(self, name: str, filters: Mapping[str, Any], now: float | None = None) -> Document:
        if not self._close.alive:
            raise InputError("this store has been closed")
        given = {_OTHER_NAMES.get(key, key): value for key, value in filters.items() if value is not None}
        texts = {key: _as_text(key, value) for key, value in given.items()}
        return self._answers.ask(name, texts, now or time.time())

    def _each(self, name: str, filters: Mapping[str, Any], limit: int | None) -> Iterator[Document]:
        """The first page is read at once, so that a wrong filter raises where it was given."""
        if limit is not None and (not isinstance(limit, int) or limit < 1):
            raise InputError(f"limit must be a whole number from 1 up, not {limit!r}")
        # An age is counted from one moment for all the pages.
        now, filters = time.time(), {**filters, "limit": min(limit or LARGEST_PAGE, LARGEST_PAGE)}
        first = self._ask(name, filters, now)
        if "warning" in first:
            warnings.warn(first["warning"], stacklevel=3)

        def items(page: Document) -> Iterator[Document]:
            yield from page["items"]
            while page["next"]:
                page = self._ask(name, {**filters, "cursor": page["next"]}, now)
                yield from page["items"]

        return islice(items(first), limit)


def open_store(path_or_url: str | os.PathLike[str], *, upgrade: bool = False) -> OpenStore:
    """Open a SQLite file or a PostgreSQL URL for reading. It never creates a store.

    A store that an earlier release wrote raises StoreError. With `upgrade` it is brought up to date first,
    after which that release can no longer open it.
    """
    if upgrade:
        connect(path_or_url, create=False).close()
    return OpenStore(path_or_url)


def _as_text(name: str, value: Any) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, date):
        return value.isoformat()
    if name in _TIMES and isinstance(value, int | float):
        try:
            return datetime.fromtimestamp(value, UTC).isoformat()
        except (OverflowError, OSError, ValueError):
            raise InputError(f"{name} as a number counts seconds since 1970, not {value!r}") from None
    if isinstance(value, list | tuple | set | dict):
        raise InputError(f"{name} takes one value, not a {type(value).__name__}")
    return str(value)
