"""Full-text search over stored runs: FTS5 on SQLite, tsvector on PostgreSQL.

Words are split and folded here, so that both engines find the same runs.
"""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agentlens_otel.model import Run
from agentlens_otel.store.database import Database, marks
from agentlens_otel.store.feedback import is_about
from agentlens_otel.text import storable

INDEXED_CHARACTERS = 20_000
_PIECE_CHARACTERS = 8_000
_BATCH = 100
_SHORTEST_PREFIX = 4
_LONGEST_WORD = 64
# Thai, kana and Han are written without spaces: each character is a word, and is found as part of a phrase.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]{{1,{_LONGEST_WORD}}}")
# A code such as ORD77123. The ids of traces, which mix letters and digits throughout, are not of this form.
_CODE = re.compile(r"\D*(\d{3,})\D*|\D*\d{1,2}\D+(\d{3,})\D*")
_ACCENT = re.compile("[\u0300-\u036f]")


class _Engine(NamedTuple):
    """How one database engine spells full-text indexing and queries."""

    key: str
    words: str
    matches: str
    # How a query is spelt: a phrase, what joins its words, the same with an open end, what joins phrases.
    phrase: str
    then: str
    prefix: str
    both: str


_ENGINES = {
    "sqlite": _Engine("rowid", "?", "run_words MATCH ?", '"{}"', " ", '"{}"*', " AND "),
    "postgres": _Engine(
        "run_id",
        "to_tsvector('simple', ?)",
        "words @@ to_tsquery('simple', ?)",
        "({})",
        " <-> ",
        "({}:*)",
        " & ",
    ),
}


def _words(text: str) -> list[str]:
    return _WORD.findall(_ACCENT.sub("", unicodedata.normalize("NFKD", text)).casefold())


def _texts(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        match pending.pop():
            case dict() as mapping:
                pending += reversed([part for pair in mapping.items() for part in pair])
            case list() | tuple() as items:
                pending += reversed(items)
            case leaf if leaf is not None:
                yield str(leaf)[:_PIECE_CHARACTERS]


def _searchable(run: Run, reasons: Sequence[str], comments: Sequence[str | None]) -> str:
    """What matters most comes first, as the end of a long run is left out."""
    ids = [run.trace_id, run.session_id, run.user_id]
    tools = [(call.name, call.arguments, call.result) for call in run.tools]
    history = [turn.content for turn in run.history]
    parts = [
        ids,
        run.input,
        run.output,
        comments,
        run.error,
        reasons,
        run.span_errors,
        tools,
        run.context,
        history,
    ]
    words = _words(" ".join(_texts(parts))[:INDEXED_CHARACTERS])
    codes = (_CODE.fullmatch(word) for word in words if not (word.isalpha() or word.isdecimal()))
    # They come last, so that no phrase is broken up.
    return " ".join([*words, *dict.fromkeys(code[1] or code[2] for code in codes if code)])


class SearchIndex:
    """Indexes the words of stored runs, a batch at a time, and turns a search into SQL."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._engine = _ENGINES[db.engine]

    def matching(self, text: str) -> tuple[str, str]:
        """A SELECT of the ids of the runs that hold every word and "quoted phrase", and its parameter."""
        engine, phrases = self._engine, []
        for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', text):
            if words := _words(quoted or bare):
                is_open = bare and len(words[-1]) >= _SHORTEST_PREFIX and not words[-1].isdecimal()
                phrases.append((engine.prefix if is_open else engine.phrase).format(engine.then.join(words)))
        # No indexed word is this long, so punctuation alone finds nothing.
        query = engine.both.join(phrases) or "x" * (_LONGEST_WORD + 1)
        return f"SELECT {engine.key} FROM run_words WHERE {engine.matches}", query

    def is_behind(self, by: int = 1) -> bool:
        return bool(self._db.query("SELECT 1 FROM search_backlog LIMIT 1 OFFSET ?", [by - 1]))

    def catch_up(self) -> bool:
        """Index one batch, newest first. False if there was nothing to do."""
        db, engine = self._db, self._engine
        backlog = db.query("SELECT id, run_id FROM search_backlog ORDER BY id DESC LIMIT ?", [_BATCH])
        if not backlog:
            return False
        # Reading and splitting take the time, and need no lock.
        entries = list(self._entries(sorted({run_id for _, run_id in backlog})))
        # A run may have been erased meanwhile, and SQLite may have given its id to another.
        still_there = "FROM runs WHERE id = ? AND trace_id = ? AND span_id = ?"
        with db.transaction():
            db.lock("search index")
            db.execute_many(f"DELETE FROM run_words WHERE {engine.key} = ?", [run[:1] for run, *_ in entries])
            db.execute_many(
                f"INSERT INTO run_words ({engine.key}, words) SELECT id, {engine.words} {still_there}",
                [(words, *run) for run, words, _ in entries],
            )
            db.execute_many(
                f"INSERT INTO failed_tools SELECT id, ? {still_there} ON CONFLICT DO NOTHING",
                [(tool, *run) for run, _, tool in entries if tool],
            )
            db.execute_many("DELETE FROM search_backlog WHERE id = ? AND run_id = ?", backlog)
        return True

    def _entries(self, ids: Sequence[int]) -> Iterator[tuple[tuple[int, str, str], str, str]]:
        reasons: dict[int, list[str]] = {}
        for run_id, outcome, reason in self._db.query(
            "SELECT u.id, r.outcome, r.reason FROM runs u CROSS JOIN results r"
            f" WHERE u.id IN ({marks(ids)}) AND r.trace_id = u.trace_id AND r.span_id = u.span_id",
            ids,
        ):
            if outcome == "fail":
                reasons.setdefault(run_id, []).append(reason)
        comments: dict[int, list[str | None]] = {}
        for run_id, comment in self._db.query(
            f"SELECT u.id, f.comment FROM runs u CROSS JOIN feedback f WHERE u.id IN ({marks(ids)})"
            f" AND {is_about('u')}",
            ids,
        ):
            comments.setdefault(run_id, []).append(comment)
        for run_id, trace_id, span_id, document in self._db.query(
            f"SELECT id, trace_id, span_id, document FROM runs WHERE id IN ({marks(ids)}) ORDER BY id", ids
        ):
            run = Run(**json.loads(document))
            tool = next((call.name for call in reversed(run.tools) if call.error), "")
            words = _searchable(run, reasons.get(run_id, []), comments.get(run_id, []))
            yield (run_id, trace_id, span_id), words, storable(str(tool)[:128])

    def index_again(self, key: tuple[str, str]) -> None:
        """Drop a run's words now, and have them read afresh."""
        run = "SELECT id FROM runs WHERE trace_id = ? AND span_id = ?"
        self._db.execute(f"DELETE FROM run_words WHERE {self._engine.key} IN ({run})", key)
        self._db.execute(f"INSERT INTO search_backlog (run_id) {run}", key)

    def purge(self) -> None:
        """FTS5 keeps the words of deleted rows until it next merges its segments; this makes it do so now."""
        if self._db.engine == "sqlite":
            self._db.execute("INSERT INTO run_words (run_words) VALUES ('optimize')")
