"""The sums behind every rate. They come from `hourly` and `daily`, so a report does not read each result."""

import json
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from agentlens_otel.model import Scope
from agentlens_otel.model.categories import FURTHER_CATEGORIES
from agentlens_otel.store.categories import CATEGORY
from agentlens_otel.store.database import Database, Row, marks
from agentlens_otel.store.rubrics import same_rubric
from agentlens_otel.store.sample import complete_part
from agentlens_otel.store.slices import Slice, read_slice
from agentlens_otel.store.sum_tables import sums_in
from agentlens_otel.store.windows import HOUR, Window
from agentlens_otel.trust.rates import VerdictSums

_SLICE = "service, agent, dimensions"
_OWN_CATEGORY = (
    "coalesce((SELECT c.category FROM categories c WHERE c.evaluator = r.evaluator AND c.version = r.version"
    f" AND c.category = r.category), '{FURTHER_CATEGORIES}')"
)
_IS_CLASSIFIER = "(v.evaluator, v.version) IN (SELECT evaluator, version FROM categories)"
# What `hourly.outcome` would be for a result `r` of the version `v`, and for which results.
_COUNTED_UNDER = (
    ("outcome", ""),
    (
        f"'{CATEGORY}' || {_OWN_CATEGORY}",
        f" AND {_IS_CLASSIFIER} AND r.category <> '' AND outcome <> 'error'",
    ),
)


class Version(NamedTuple):
    evaluator: str
    version: str
    is_judge: bool
    model: str | None
    first_seen: float
    scope: Scope = "run"


class Sums(NamedTuple):
    """The results of one version that share a slice, a period and an outcome, or a kind of gap."""

    slice: Slice
    outcome: str
    first_hour: int
    results: int
    weight: float
    weight_squared: float
    weighted_score: float
    cost_usd: float


class VerdictTotals(NamedTuple):
    passed: VerdictSums
    failed: VerdictSums
    first_hour: int


class DrawnLabel(NamedTuple):
    """What people said of one judged run. `p_review` is None where they picked it by hand."""

    slice: Slice
    hour: int
    verdict: str
    p_judged: float
    p_review: float | None
    outcomes: list[str]
    # The times of the first and last runs that it was drawn from among, and its own.
    period: tuple[float, float]
    at: float


def versions(db: Database) -> list[Version]:
    """By evaluator, newest first."""
    rows = db.query(
        "SELECT evaluator, version, is_judge, model, first_seen, scope FROM versions"
        " ORDER BY evaluator, first_seen DESC, version"
    )
    return [Version(name, version, bool(judge), *rest) for name, version, judge, *rest in rows]


def rating_judges(db: Database) -> list[Version]:
    """As `versions`: the judges, less those that only give categories and so have nothing to label."""
    unrated = (
        db.query(
            "SELECT evaluator, version FROM categories EXCEPT SELECT evaluator, version FROM daily"
            " WHERE outcome IN ('pass', 'fail')"
        )
        if db.query("SELECT 1 FROM categories LIMIT 1")
        else []
    )
    return [each for each in versions(db) if each.is_judge and each[:2] not in unrated]


def retired_versions(db: Database) -> set[tuple[str, str, str]]:
    """Each evaluator, version and service where another version has later runs, or is newer and as late."""
    rows = db.query(
        "SELECT evaluator, version, service FROM hourly JOIN versions USING (evaluator, version)"
        " GROUP BY evaluator, version, service ORDER BY max(hour), max(first_seen), version DESC"
    )
    current = {(evaluator, service): version for evaluator, version, service in rows}
    return {(name, version, service) for name, version, service in rows if current[name, service] != version}


def latest_verdict_time(db: Database, version: Version) -> float:
    """The time of the latest run in this version's rate, or 0."""
    sql = (
        "SELECT at FROM results WHERE evaluator = ? AND version = ? AND probability IS NOT NULL"
        " ORDER BY at DESC LIMIT 1"
    )
    return float(db.scalar(sql, version[:2]) or 0)


def judged_between(
    db: Database, evaluator: str, version: str, window: Window
) -> tuple[float | None, float | None]:
    """The times of the window's first and last runs in this version's rate, while all of them are kept."""
    in_window, bounds = complete_part(db, window).sql("at")
    sql = (
        f"SELECT at FROM results WHERE evaluator = ? AND version = ? AND {in_window} AND probability IS "
        f"NOT NULL"
    )
    first, last = (
        db.scalar(f"{sql} ORDER BY at {order} LIMIT 1", [evaluator, version, *bounds])
        for order in ("ASC", "DESC")
    )
    return first, last


def dimension_names(db: Database) -> set[str]:
    return {
        name for (each,) in db.query("SELECT DISTINCT dimensions FROM daily") for name in json.loads(each)
    }


def sums(
    db: Database, window: Window, period_hours: int | None, only: tuple[str, str] | None = None
) -> Iterator[tuple[tuple[str, str], Sums]]:
    """Each version's sums. A check stores few of its results, so its window is widened to whole hours."""
    period = f", hour / {int(period_hours)}" if period_hours else ""
    of_version = " AND ({0}evaluator, {0}version) = (?, ?)" if only else ""
    rows = db.query(
        f"SELECT evaluator, version, {_SLICE}, outcome, min(hour), sum(results), sum(weight),"
        f" sum(weight_squared), sum(weighted_score), sum(cost_usd) FROM {sums_in(window, period_hours)}"
        " WHERE (hour >= ? AND hour < ?"
        " OR outcome IN ('left_out', 'unsampled', 'no_chance', 'unreached', 'thinned')"
        " OR (evaluator, version) IN (SELECT evaluator, version FROM versions WHERE is_judge = 0))"
        f"{of_version.format('')} GROUP BY evaluator, version, {_SLICE}, outcome{period}",
        [*window.whole_hours, *(only or ())],
    )
    rows += [row for row in _waiting(db, window) if only in (None, row[:2])]
    for edge, (outcome, condition) in product(window.edges, _COUNTED_UNDER):
        in_edge, bounds = edge.sql("r.at")
        rows += db.query(
            f"SELECT r.evaluator, r.version, {_SLICE}, {outcome}, {edge.hours_touched[0]}, count(*),"
            " sum(1 / probability), sum(1 / (probability * probability)),"
            " sum(coalesce(score, 0) / probability), sum(coalesce(cost_usd, 0))"
            " FROM versions v CROSS JOIN results r WHERE v.is_judge = 1 AND r.evaluator = v.evaluator"
            f" AND r.version = v.version AND {in_edge} AND probability IS NOT NULL{condition}"
            f"{of_version.format('v.')} GROUP BY 1, 2, 3, 4, 5, 6",
            [*bounds, *(only or ())],
        )
    for evaluator, version, service, agent, dimensions, outcome, hour, count, *totals in rows:
        part = read_slice(service, agent, dimensions)
        yield (evaluator, version), Sums(part, outcome, int(hour), int(count), *map(float, totals))


def version_sums(
    db: Database, version: tuple[str, str], window: Window, period_hours: int | None
) -> list[Sums]:
    """One judge version's sums. Where retention has thinned an hour's results, that hour is taken whole."""
    (since, until), (first, end) = window.bounds, window.hours_touched
    kept_from = complete_part(db, Window()).bounds[0]
    window = Window(first * HOUR if since < kept_from else since, end * HOUR if until < kept_from else until)
    return [each for _, each in sums(db, window, period_hours, only=version)]


def _waiting(db: Database, window: Window) -> list[Row]:
    """Sampled runs that have no verdict yet. A job that retries an expired one is counted already."""
    in_window, bounds = window.sql("u.at + 0")
    # A run's hour is a whole number in both engines only after this rounding.
    hour = f"round(u.at / {HOUR} - 0.4999999)"
    return db.query(
        f"SELECT j.evaluator, j.version, {_SLICE}, 'waiting', {hour}, count(*), sum(1 / "
        f"j.probability), 0, 0, 0"
        " FROM jobs j CROSS JOIN runs u WHERE u.trace_id = j.trace_id AND u.span_id = j.span_id"
        f" AND j.probability IS NOT NULL AND {in_window} AND (j.kind = 'live' OR NOT EXISTS"
        " (SELECT 1 FROM results r WHERE r.trace_id = j.trace_id AND r.span_id = j.span_id"
        " AND r.evaluator = j.evaluator AND r.version = j.version AND r.probability IS NOT NULL))"
        f" GROUP BY j.evaluator, j.version, {_SLICE}, {hour}",
        bounds,
    )


def verdict_totals(
    db: Database, evaluator: str, version: str, hours: range, service: str | None = None
) -> VerdictTotals:
    # Naming each hour of a short span lets the primary key skip the other evaluators' rows.
    in_hours, bounds = (
        (f"hour IN ({marks(hours)})", list(hours))
        if 0 < len(hours) <= 48
        else ("hour >= ? AND hour < ?", [hours.start, hours.stop])
    )
    rows = db.query(
        "SELECT outcome, sum(results), sum(weight), sum(weight_squared), min(hour) FROM hourly"
        f" WHERE {in_hours} AND evaluator = ? AND version = ? AND outcome IN ('pass', 'fail')"
        f"{'' if service is None else ' AND service = ?'} GROUP BY outcome",
        [*bounds, evaluator, version, *([] if service is None else [service])],
    )
    found = {outcome: VerdictSums(int(n), float(w), float(w2)) for outcome, n, w, w2, _ in rows}
    first_hour = min((int(hour) for *_, hour in rows), default=hours.stop)
    return VerdictTotals(found.get("pass", VerdictSums()), found.get("fail", VerdictSums()), first_hour)


def drawn_labels(db: Database, version: tuple[str, str], window: Window) -> list[DrawnLabel]:
    """The labelled runs of those that count in a version's rate, less any that it was tuned on."""
    same = " AND ".join(f"{{0}}.{c} = l.{c}" for c in ("trace_id", "span_id", "evaluator"))
    in_window, bounds = window.sql("r.at + 0")
    versions = same_rubric(db, *version)
    # A label that was there at the tuning had half the chance of a later one to count.
    tuned = f"(SELECT t.is_held_out FROM tuned_on t WHERE {same.format('t')} AND t.version = r.version)"
    # CROSS JOIN makes SQLite start from the few labels, not the many results.
    rows = db.query(
        f"SELECT l.trace_id, l.span_id, l.labeller, l.outcome, {_SLICE}, r.at, r.outcome, r.probability,"
        f" d.probability / (1 + coalesce({tuned}, 0)), coalesce(d.first_at, 0),"
        " coalesce(d.last_at, l.labelled_at),"
        f" (SELECT o.probability FROM results o WHERE {same.format('o')} AND o.version = d.version)"
        f" FROM labels l CROSS JOIN results r LEFT JOIN draws d ON {same.format('d')}"
        f" AND d.version IN ({marks(versions)}) AND l.picked_by = 'queue'"
        f" WHERE l.evaluator = ? AND l.version IN ({marks(versions)}) AND {same.format('r')}"
        f" AND r.version = ? AND {in_window} AND r.probability IS NOT NULL AND r.outcome IN ('pass', 'fail')"
        f" AND coalesce({tuned}, 1) = 1 ORDER BY l.id",
        [*versions, version[0], *versions, version[1], *bounds],
    )
    runs: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        runs.setdefault(row[:2], []).append(row[2:])
    return list(map(_drawn_label, runs.values()))


def _drawn_label(rows: list[Row]) -> DrawnLabel:
    """From a row for each label and draw of a run. Its draws use one number, so the largest chance counts."""
    service, agent, dimensions, at, verdict, p_judged = rows[0][2:8]
    people, chances, firsts, lasts = {}, [], [], []
    for labeller, outcome, *_, chance, first, last, p_when_drawn in rows:
        if chance:
            people[labeller] = outcome
            # A version that judged fewer runs than this one could draw only from those.
            chances.append(chance * min(1.0, (p_when_drawn or p_judged) / p_judged))
            firsts.append(first)
            lasts.append(last)
    period = min(at, max(firsts, default=at)), max(at, min(lasts, default=at))
    part, p_review = read_slice(service, agent, dimensions), max(chances, default=None)
    return DrawnLabel(part, int(at // HOUR), verdict, p_judged, p_review, [*people.values()], period, at)


def tallies(db: Database, window: Window) -> dict[str, float]:
    sql = "SELECT name, sum(amount) FROM tallies WHERE hour >= ? AND hour < ? GROUP BY name"
    return {name: float(amount) for name, amount in db.query(sql, window.hours_touched)}
