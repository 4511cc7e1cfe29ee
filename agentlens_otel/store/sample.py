"""The kept runs as a sample of all runs: from when it is whole, and what a judge has yet to see of it."""

import math
from typing import NamedTuple

from agentlens_otel.model import Scope
from agentlens_otel.store.chances import Chances
from agentlens_otel.store.database import Database
from agentlens_otel.store.hourly import HourlySums
from agentlens_otel.store.jobs import OF_JOB
from agentlens_otel.store.ledger import Ledger
from agentlens_otel.store.results import Results, RunKey
from agentlens_otel.store.sum_tables import add_sums
from agentlens_otel.store.windows import Window

_OF_RUN = "{0}.trace_id = u.trace_id AND {0}.span_id = u.span_id"


class Sampled(NamedTuple):
    """A run that was sampled for some judge, and what one version has made of it."""

    key: RunKey
    # Its chance in the shared sample, if it is in that.
    shared: float | None
    chances: Chances | None
    # Whether any version of this judge has taken it.
    judged_before: bool
    # The probability with which this version took it for its rate, if it did.
    taken_at: float | None
    # Whether the version has a result for it other than an error, or a job that will give one.
    is_settled: bool


def complete_part(db: Database, window: Window) -> Window:
    """Less the time of which retention has left only runs that people chose, which are no fair sample."""
    return starting_after(window, db.scalar("SELECT max(at) FROM removed_until"))


def starting_after(window: Window, at: float | None) -> Window:
    if at is None or at < window.bounds[0]:
        return window
    return Window(math.nextafter(at, math.inf), window.until)


def runs_of_unknown_chance(db: Database, window: Window) -> list[RunKey]:
    """Newest first. They were stored before chances were, and no evaluator took them."""
    in_window, bounds = window.sql("at")
    sql = f"SELECT trace_id, span_id FROM runs WHERE kept_for IS NULL AND {in_window} ORDER BY at DESC"
    return db.query(sql, bounds)


def sampled_runs(db: Database, evaluator: str, version: str, window: Window, scope: Scope) -> list[Sampled]:
    in_window, bounds = window.sql("u.at")
    ours = "AND {0}.evaluator = ? AND {0}.version = ? AND {0}.probability IS NOT NULL"
    tables, kept = (
        (f"kept_conversations k JOIN runs u ON {_OF_RUN.format('k')}", "k")
        if scope == "conversation"
        else ("runs u", "u")
    )
    rows = db.query(
        f"SELECT u.trace_id, u.span_id, {kept}.sample_probability, {kept}.chances,"
        f" EXISTS (SELECT 1 FROM results x WHERE {_OF_RUN.format('x')} AND x.evaluator = ?),"
        " coalesce(j.probability, r.probability), j.probability IS NOT NULL OR r.outcome <> 'error'"
        f" FROM {tables} LEFT JOIN results r ON {_OF_RUN.format('r')} {ours.format('r')}"
        f" LEFT JOIN jobs j ON {_OF_RUN.format('j')} {ours.format('j')}"
        f" WHERE {in_window} AND ({kept}.sample_probability IS NOT NULL OR {kept}.chances IS NOT NULL)",
        [evaluator, evaluator, version, evaluator, version, *bounds],
    )
    return [
        Sampled((trace_id, span_id), shared, Chances.read(chances), bool(known), taken_at, bool(settled))
        for trace_id, span_id, shared, chances, known, taken_at, settled in rows
    ]


def set_probability(db: Database, key: RunKey, evaluator: str, version: str, probability: float) -> None:
    """For a run that a version has taken, when that version's sample grows. Call it in a transaction.

    The run stands for fewer others from now on, since some of those are judged themselves.
    """
    results, sums, ids = Results(db), HourlySums(), [*key, evaluator, version]
    counted = f"{OF_JOB} AND probability IS NOT NULL"
    db.execute(f"UPDATE jobs SET probability = ?, queue_share = 1 WHERE {counted}", [probability, *ids])
    old = next(
        (each for each in results.of_run(key) if (each.evaluator, each.version) == (evaluator, version)), None
    )
    if old and old.probability and (stored := results.run(key)):
        db.execute(f"UPDATE results SET probability = ? WHERE {counted}", [probability, *ids])
        # Its label keeps its weight, because the runs that join had no chance of being drawn.
        factor = old.probability / probability
        db.execute(f"UPDATE draws SET probability = probability * ? WHERE {OF_JOB}", [factor, *ids])
        sums.add(stored.at, stored.slice, old, 1 / old.probability, -1)
        sums.add(stored.at, stored.slice, old, 1 / probability)
        sums.write(db)


def inherit_gaps(
    db: Database, evaluator: str, version: str, window: Window, source: tuple[str, str], *, has_when: bool
) -> None:
    """A version that judges the runs of a sample, or of another version, also lacks those that had no chance.

    Those were not kept, so a `when` cannot be tried on them: it gets them all, except in the hours in
    which it was live from the start and so counted its own.
    """
    own_hours = (
        " AND hour NOT IN (SELECT o.hour FROM hourly o JOIN versions v USING (evaluator, version)"
        " WHERE evaluator = ? AND version = ? AND o.outcome = 'left_out' AND o.hour * 3600 >= v.first_seen)"
    )
    sql = (
        "SELECT hour, service, agent, dimensions, outcome, results, weight, weight_squared FROM hourly"
        " WHERE hour >= ? AND hour < ? AND evaluator = ? AND version = ?"
        " AND outcome IN ('no_chance', 'thinned')"
    )
    hours, own = window.hours_touched, (evaluator, version)
    with db.transaction():
        # Gaps are written under this lock, so none changes between reading and adding.
        Ledger(db).lock()
        had = {row[:5]: row[5:] for row in db.query(sql, [*hours, *own])}
        additions = []
        condition, values = (own_hours, own) if has_when else ("", ())
        for row in db.query(sql + condition, [*hours, *source, *values]):
            key, terms = row[:5], row[5:]
            if key in had:
                terms = tuple(max(0, new - old) for new, old in zip(terms, had[key], strict=True))
            additions.append((key[0], *own, *key[1:], *terms, 0, 0))
        add_sums(db, additions)
