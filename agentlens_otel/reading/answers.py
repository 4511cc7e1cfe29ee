"""The read interface in plain values: filters come as text, and answers go as what `--json` prints."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentlens_otel.config.settings import unknown_name
from agentlens_otel.errors import InputError
from agentlens_otel.reading.filters import read_value, read_window, result_filter
from agentlens_otel.reading.questions import PROBLEM_STATES, QUESTIONS, USUAL_PAGE, Question
from agentlens_otel.reading.reader import StoreReader
from agentlens_otel.reading.results import LARGEST_PAGE, read_cursor
from agentlens_otel.store.windows import Window
from agentlens_otel.text import one_line, storable

Document = dict[str, Any]
_SEARCH_IS_BEHIND = (
    "the newest runs are not in the search index yet, so `q` may have missed some. "
    "`serve` and `ui` keep the index up to date"
)


class NotStoredError(InputError):
    """The trace or conversation that was asked for is not in the store."""


@dataclass(frozen=True, slots=True)
class _Asked:
    """The parameters of one question that filter something, and those of them that are dimensions."""

    given: Mapping[str, str]
    dimensions: Mapping[str, str]
    now: float

    @property
    def window(self) -> Window:
        return read_window(self.given, self.now)

    @property
    def where(self) -> dict[str, str]:
        return {name: self.given[name] for name in ("service", "agent") if name in self.given} | {
            **self.dimensions
        }

    @property
    def limit(self) -> int:
        text = self.given.get("limit", str(USUAL_PAGE))
        if not (text.isascii() and text.isdecimal() and 1 <= int(text) <= LARGEST_PAGE):
            raise InputError(f"limit must be from 1 to {LARGEST_PAGE:,}, not {one_line(text, 40)!r}")
        return int(text)

    def page_of(self, items: Sequence[Any], convert: Callable[[Any], list[Document]]) -> Document:
        """For a list that is worked out whole, whose cursor is a place in it."""
        start = read_cursor(self.given.get("cursor")) or 0
        end = start + self.limit
        return {"items": convert(items[start:end]), "next": str(end) if end < len(items) else None}


class Answers:
    """Answers each of `QUESTIONS`, the same for HTTP, Python and MCP.

    `dimensions` are the configured ones, which may be asked for before any stored run has them.
    """

    def __init__(self, reader: StoreReader, dimensions: Collection[str] = ()) -> None:
        self._reader = reader
        self._dimensions = {"release", *dimensions}

    def ask(self, name: str, parameters: Mapping[str, str], now: float) -> Document:
        """A list comes as `items` and `next`. Raises InputError, NotStoredError or StoreError."""
        answer: Callable[[_Asked], Document] = getattr(self, f"_{name}")
        return answer(self._read(QUESTIONS[name], parameters, now))

    def _read(self, question: Question, parameters: Mapping[str, str], now: float) -> _Asked:
        """A misspelt filter is refused, as it would silently give the figures of all runs."""
        known, given = question.parameters, {}
        if question.takes_dimensions and parameters.keys() - known.keys() - self._dimensions:
            self._dimensions |= self._reader.rates.dimensions()
        names = {*known, *(self._dimensions if question.takes_dimensions else ())}
        for name, text in parameters.items():
            if name not in names:
                raise InputError(unknown_name("filter", one_line(name, 40), names))
            if name == question.subject or (name, question.subject) == ("service", "session_id"):
                # These name what is wanted: they are taken as they are, and a service may have no name.
                given[name] = storable(text)
            elif value := read_value(
                name, storable(text).strip(), (name in known and known[name].choices) or None
            ):
                given[name] = value
        if question.subject and not given.get(question.subject):
            raise InputError(f"{question.subject} is missing")
        dimensions = {name: given[name] for name in given if name == "release" or name not in known}
        return _Asked(given, dimensions, now)

    def _results(self, asked: _Asked) -> Document:
        wanted = result_filter(asked.given, asked.window, asked.dimensions)
        may_miss = wanted.text and self._reader.inbox.is_search_behind()
        page = self._reader.results.page(wanted, limit=asked.limit, cursor=asked.given.get("cursor"))
        document: Document = {"items": _documents(page.items), "next": page.next}
        return document | ({"warning": _SEARCH_IS_BEHIND} if may_miss else {})

    def _runs(self, asked: _Asked) -> Document:
        runs, trace_id = self._reader.runs, asked.given["trace_id"].strip()
        if not (keys := runs.trace(trace_id).runs):
            raise NotStoredError(
                f"no run of trace {one_line(trace_id, 40)!r} is stored. Only sampled and failed runs are, "
                "until retention removes them"
            )
        return asked.page_of(keys, lambda some: _documents(runs.details(some)))

    def _conversation(self, asked: _Asked) -> Document:
        session_id = asked.given["session_id"]
        if not (found := self._reader.conversations.get(session_id, asked.given.get("service"))):
            raise NotStoredError(f"no turn of conversation {one_line(session_id, 40)!r} is stored")
        return found.to_json()

    def _report(self, asked: _Asked) -> Document:
        given = asked.given
        reports = self._reader.rates.report(
            asked.window,
            evaluator=given.get("evaluator"),
            service=given.get("service"),
            by=given.get("by"),
            dimensions=self._dimensions,
        )
        wanted = [each for each in reports if given.get("version") in (None, each.version.version)]
        return asked.page_of(wanted, _documents)

    def _problems(self, asked: _Asked) -> Document:
        state = asked.given.get("state", "any")
        found = self._reader.problems.list(
            asked.window,
            where=asked.where,
            evaluator=asked.given.get("evaluator"),
            states=PROBLEM_STATES if state == "any" else [state],
        )
        return asked.page_of(found, _documents)

    def _changes(self, asked: _Asked) -> Document:
        given = asked.given
        return self._reader.changes.find(
            asked.now,
            before=given.get("from"),
            after=given.get("to"),
            by=given.get("by"),
            since=read_window({"since": given.get("since", "all")}, asked.now).since,
            where=asked.where,
            evaluator=given.get("evaluator"),
        ).to_json()


def _documents(items: Sequence[Any]) -> list[Document]:
    return [each.to_json() for each in items]
