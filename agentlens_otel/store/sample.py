"""The kept runs as a sample of all runs: from when it is whole, and what a judge has yet to see of it."""

import math
from typing import NamedTuple

from agentlens_otel.model import Scope
from agentlens_otel.store.database import Database
from agentlens_otel.store.hourly import HOURLY_KEY, the_sample
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.windows import Window

_OF_RUN = "{0}.trace_id = u.trace_id AND {0}.span_id = u.span_id"


class Unjudged(NamedTuple):
    """A sampled run that is missing from a version's rate."""

    key: RunKey
    probability: float
    # Whether any version of this judge has taken it.
    judged_before: bool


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


def unjudged_runs(db: Database, evaluator: str, version: str, window: Window, scope: Scope) -> list[Unjudged]:
    """Those that have neither a verdict in this version's rate nor a job that will give one."""
    in_window, bounds = window.sql("u.at")
    results, jobs = (f"SELECT 1 FROM {each} x WHERE {_OF_RUN.format('x')}" for each in ("results", "jobs"))
    counted = "AND x.evaluator = ? AND x.version = ? AND x.probability IS NOT NULL"
    tables, chance = (
        (f"kept_conversations k JOIN runs u ON {_OF_RUN.format('k')}", "k.sample_probability")
        if scope == "conversation"
        else ("runs u", "u.sample_probability")
    )
    rows = db.query(
        f"SELECT u.trace_id, u.span_id, {chance}, EXISTS ({results} AND x.evaluator = ?) FROM {tables}"
        f" WHERE {in_window} AND {chance} IS NOT NULL"
        f" AND NOT EXISTS ({results} {counted} AND x.outcome <> 'error') AND NOT EXISTS ({jobs} {counted})",
        [evaluator, *bounds, evaluator, version, evaluator, version],
    )
    return [Unjudged((trace_id, span_id), chance, bool(known)) for trace_id, span_id, chance, known in rows]


def inherit_gaps(
    db: Database, evaluator: str, version: str, window: Window, scope: Scope, *, has_when: bool
) -> None:
    """A version that judges another's runs also lacks the runs that had no chance in those hours.

    Those were not kept, so a `when` cannot be tried on them: it gets them all, except in the hours in
    which it was live from the start and so counted its own.
    """
    own_hours = (
        " AND hour NOT IN (SELECT o.hour FROM hourly o JOIN versions v USING (evaluator, version)"
        " WHERE evaluator = ? AND version = ? AND o.outcome = 'left_out' AND o.hour * 3600 >= v.first_seen)"
    )
    larger = ", ".join(
        f"{name} = CASE WHEN excluded.{name} > hourly.{name} THEN excluded.{name} ELSE hourly.{name} END"
        for name in ("results", "weight", "weight_squared")
    )
    db.execute(
        "INSERT INTO hourly SELECT hour, ?, ?, service, agent, dimensions, outcome, results, weight,"
        " weight_squared, 0, 0 FROM hourly WHERE hour >= ? AND hour < ? AND evaluator = ? AND version = ?"
        f"{own_hours if has_when else ''} ON CONFLICT ({HOURLY_KEY}) DO UPDATE SET {larger}",
        [
            evaluator,
            version,
            *window.hours_touched,
            *the_sample(scope),
            *([evaluator, version] if has_when else []),
        ],
    )
