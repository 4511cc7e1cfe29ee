"""The tools, models and conversation of each kept run, and a fair sample of runs with their results."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from agentlens_otel.model import Run
from agentlens_otel.store.database import Database, Row, chunks, marks
from agentlens_otel.store.slices import Slice, read_slice, slice_condition
from agentlens_otel.store.windows import HOUR, Window
from agentlens_otel.text import storable

Key = tuple[str, str]
_MOST_NAMES = 50
_LONGEST_NAME = 128


class RunParts(NamedTuple):
    """What a run can be grouped by. The migration explains the columns."""

    key: Key
    slice: Slice
    session_id: str | None
    had_chance: bool
    tools: Sequence[str]
    models: Sequence[str]


class CountedResult(NamedTuple):
    """A result that counts in its evaluator's rates."""

    trace_id: str
    span_id: str
    evaluator: str
    version: str
    outcome: str
    probability: float
    category: str | None
    problem: str | None
    problem_edition: int | None
    score: float | None
    cost_usd: float | None


def _names(given: Iterable[Any]) -> list[str]:
    return [*dict.fromkeys(storable(str(name)[:_LONGEST_NAME]) for name in given if name)][:_MOST_NAMES]


def add_parts(db: Database, run: Run, at: float, part: Slice, *, had_chance: bool) -> None:
    key = run.trace_id or "", run.span_id or ""
    # By the hour, because an id that a whole service shares must not make its runs all or nothing.
    drawn_with = (part.service, run.session_id, at // HOUR) if run.session_id else key
    number = int.from_bytes(hashlib.blake2b(ascii(drawn_with).encode(), digest_size=4).digest())
    # Where no model is known, a model step is named after its span.
    models = _names(s.name for s in run.timeline if run.model and s.kind == "model") or _names([run.model])
    names = json.dumps(_names(call.name for call in run.tools)), json.dumps(models)
    db.execute(
        f"INSERT INTO run_parts VALUES ({marks(range(11))}) ON CONFLICT DO NOTHING",
        [*key, number, at, *part.columns(), storable(run.session_id or "") or None, int(had_chance), *names],
    )


def fair_sample(db: Database, window: Window, where: Mapping[str, str], limit: int) -> list[RunParts]:
    """All the kept runs that match, or `limit` of them chosen at random."""
    (in_window, bounds), (of_slice, values) = window.sql("at + 0"), slice_condition(where)
    rows = db.query(
        "SELECT trace_id, span_id, service, agent, dimensions, session_id, had_chance, tools, models"
        f" FROM run_parts WHERE {in_window}{of_slice} ORDER BY number LIMIT ?",
        [*bounds, *values, limit],
    )
    used = _used(db, [(*row[:2], *row[-2:]) for row in rows])
    return [RunParts(row[:2], read_slice(*row[2:5]), row[5], bool(row[6]), *used[row[:2]]) for row in rows]


@lru_cache(maxsize=4096)
def _listed(names: str) -> Sequence[str]:
    return tuple(json.loads(names))


def _used(db: Database, rows: Sequence[Row]) -> dict[Key, tuple[Sequence[str], Sequence[str]]]:
    """Each run's tools and models, from rows of its ids and those two columns."""
    used = {(t, s): (_listed(tools or "[]"), _listed(models or "[]")) for t, s, tools, models in rows}
    older = {row[:2] for row in rows if row[2] is None}
    for *key, text in _of_traces(db, "SELECT trace_id, span_id, document FROM runs r WHERE", older, size=50):
        try:
            document = orjson.loads(text)
        except orjson.JSONDecodeError:
            # It refuses NaN and lone surrogates.
            document = json.loads(text)
        tools = _names(call["name"] for call in document.get("tools", ()))
        used[key[0], key[1]] = tuple(tools), tuple(_names([document.get("model")]))
    return used


def _of_traces(
    db: Database, select: str, keys: Collection[Key], values: Sequence[str] = (), size: int = 500
) -> Iterator[Row]:
    """The rows about these runs. `select` begins with the ids from its table `r`."""
    for some in chunks(sorted({trace_id for trace_id, _ in keys}), size):
        rows = db.query(f"{select} r.trace_id IN ({marks(some)})", [*values, *some])
        yield from (row for row in rows if row[:2] in keys)


def counted_results(db: Database, keys: Collection[Key], evaluators: Sequence[str]) -> list[CountedResult]:
    if not evaluators:
        return []
    select = (
        f"SELECT {', '.join(CountedResult._fields)} FROM results r"
        f" WHERE evaluator || '' IN ({marks(evaluators)})"
        " AND probability IS NOT NULL AND"
    )
    return list(map(CountedResult._make, _of_traces(db, select, keys, evaluators)))


def as_whole_conversations(db: Database, last_runs: Sequence[RunParts]) -> list[RunParts]:
    """Each with the tools and models of all the turns of the conversation that ends at it."""
    select = (
        "SELECT r.trace_id, r.span_id, p.trace_id, p.span_id, p.tools, p.models FROM kept_conversations r"
        " CROSS JOIN kept_turns t CROSS JOIN run_parts p WHERE t.conversation = r.conversation"
        " AND p.trace_id = t.trace_id AND p.span_id = t.span_id AND"
    )
    rows = list(_of_traces(db, select, {run.key for run in last_runs}))
    used, found = _used(db, [row[2:] for row in rows]), dict[Key, tuple[set[str], set[str]]]()
    for row in rows:
        for names, more in zip(found.setdefault(row[:2], (set(), set())), used[row[2:4]], strict=True):
            names.update(more)
    return [
        run._replace(tools=tuple(sorted(tools)), models=tuple(sorted(models)))
        for run in last_runs
        for tools, models in [found.get(run.key, (run.tools, run.models))]
    ]


def conversation_categories(
    db: Database, turns: Collection[Key], evaluator: str, version: str
) -> dict[Key, tuple[str, float]]:
    """For each of these runs, its conversation's category and that result's probability."""
    select = (
        "SELECT r.trace_id, r.span_id, c.category, c.probability FROM kept_turns r"
        " CROSS JOIN kept_conversations k CROSS JOIN results c WHERE k.conversation = r.conversation"
        " AND c.trace_id = k.trace_id AND c.span_id = k.span_id AND c.evaluator = ? AND c.version = ?"
        " AND c.probability IS NOT NULL AND c.category <> '' AND"
    )
    return {row[:2]: (row[2], row[3]) for row in _of_traces(db, select, turns, [evaluator, version])}


def first_kept(db: Database, hour: int, where: Mapping[str, str]) -> float | None:
    """The time of the first kept run of that hour that matches."""
    of_slice, values = slice_condition(where)
    sql = f"SELECT at FROM runs WHERE at >= ? AND at < ?{of_slice} ORDER BY at LIMIT 1"
    at: float | None = db.scalar(sql, [hour * HOUR, (hour + 1) * HOUR, *values])
    return at


def part_condition(factor: str, value: str) -> tuple[str, list[str]]:
    """An SQL condition on a run `u`: it used this tool or model, or this classifier gave it this category.

    A conversation that ends at `u` has used what its turns have, and a turn has its conversation's category.
    """

    def of_run(run: str, table: str) -> str:
        return f"{table}.trace_id = {run}.trace_id AND {table}.span_id = {run}.span_id"

    if factor not in ("tool", "model"):
        given = "c.evaluator = ? AND c.category = ?"
        return (
            f"(EXISTS (SELECT 1 FROM results c WHERE {of_run('u', 'c')} AND {given}) OR EXISTS (SELECT 1 FROM"
            f" kept_turns t CROSS JOIN kept_conversations k CROSS JOIN results c WHERE {of_run('u', 't')}"
            f" AND k.conversation = t.conversation AND k.is_latest = 1 AND {of_run('k', 'c')} AND {given}"
            " AND c.scope = 'conversation'))",
            [factor, value] * 2,
        )
    name, column = json.dumps(value), f"p.{factor}s"
    in_document = (
        f'{{"name": {name}, "arguments": ' if factor == "tool" else f'"model": {name}, "input_tokens"'
    )
    has_it = (
        f"CASE WHEN {column} IS NOT NULL THEN replace({column}, ?, '') <> {column} ELSE EXISTS (SELECT 1 FROM"
        f" runs d WHERE {of_run('p', 'd')} AND replace(d.document, ?, '') <> d.document) END"
    )
    return (
        f"(EXISTS (SELECT 1 FROM run_parts p WHERE {of_run('u', 'p')} AND {has_it}) OR EXISTS (SELECT 1 FROM"
        f" kept_conversations k CROSS JOIN kept_turns t CROSS JOIN run_parts p WHERE {of_run('u', 'k')}"
        f" AND t.conversation = k.conversation AND {of_run('t', 'p')} AND {has_it}))",
        [name, in_document] * 2,
    )
