"""Stored results, the last one stored first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from agentlens_otel.errors import InputError
from agentlens_otel.model import EvalResult
from agentlens_otel.store.database import Database
from agentlens_otel.store.inbox import ResultFilter, results_before
from agentlens_otel.store.rates import retired_versions
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.slices import Slice
from agentlens_otel.text import one_line

LARGEST_PAGE = 1000
_ALL = ResultFilter()


def iso_moment(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True, slots=True)
class StoredResult:
    """A result, with when and where its run took place. The judge's prompt is left out for its size."""

    result: EvalResult
    at: float
    slice: Slice
    session_id: str | None
    problem: str | None
    # Its conversation went on, and a later result counts in its place.
    is_superseded: bool

    @property
    def key(self) -> RunKey:
        return self.result.trace_id or "", self.result.span_id or ""

    def to_json(self) -> dict[str, Any]:
        return self.result.to_json() | {
            "at": iso_moment(self.at),
            "service": self.slice.service or None,
            "agent": self.slice.agent or None,
            "session_id": self.session_id or None,
            "problem": self.problem,
            "superseded": self.is_superseded,
            "dimensions": {name: value or None for name, value in self.slice.dimensions},
        }


@dataclass(frozen=True, slots=True)
class ResultPage:
    """Some results, and the cursor that gives the ones after them, or None if there are no more."""

    items: Sequence[StoredResult]
    next: str | None


class ResultReader:
    """Reads results a page at a time, so that memory does not grow with the store."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def page(self, wanted: ResultFilter = _ALL, *, limit: int = 100, cursor: str | None = None) -> ResultPage:
        """Results that are stored or erased between two pages cause no other to be repeated or missed."""
        if not 1 <= limit <= LARGEST_PAGE:
            raise InputError(f"limit must be from 1 to {LARGEST_PAGE:,}, not {limit}")
        rows = results_before(self._db, wanted, read_cursor(cursor), limit + 1)
        items = [
            StoredResult(row.result, row.at, row.slice, row.session_id, row.problem, row.is_superseded)
            for row in rows[:limit]
        ]
        return ResultPage(items, str(rows[limit - 1].id) if len(rows) > limit else None)

    def each(self, wanted: ResultFilter = _ALL, *, limit: int | None = None) -> Iterator[StoredResult]:
        """Every result that matches, or the first `limit`."""
        cursor, left = None, limit
        while left != 0:
            page = self.page(wanted, limit=min(left or LARGEST_PAGE, LARGEST_PAGE), cursor=cursor)
            yield from page.items
            if page.next is None:
                return
            cursor, left = page.next, left and left - len(page.items)

    def of_retired_versions(self) -> Callable[[StoredResult], bool]:
        """Tells the results of a version that another has since replaced in their service."""
        retired = retired_versions(self._db)
        return lambda each: (each.result.evaluator, each.result.version, each.slice.service) in retired


def read_cursor(cursor: str | None) -> int | None:
    if not cursor:
        return None
    if not (cursor.isascii() and cursor.isdecimal() and len(cursor) <= 18):
        raise InputError(f"cursor must be the `next` of an earlier page, not {one_line(cursor, 40)!r}")
    return int(cursor)
