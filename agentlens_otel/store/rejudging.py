"""Finding stored runs to judge again, and adding the new verdicts to the rates."""

from typing import NamedTuple

from agentlens_otel.model import EvalResult
from agentlens_otel.store.database import Database
from agentlens_otel.store.labels import complete_part
from agentlens_otel.store.results import HourlySums, Results, RunKey, StoredRun
from agentlens_otel.store.windows import Window


class Sampled(NamedTuple):
    key: RunKey
    probability: float
    by_same_judge: bool
    check_failed: bool


def runs_to_rejudge(db: Database, evaluator: str, version: str, window: Window) -> list[Sampled]:
    """Runs that were sampled for any judge and are not in this version's rate.

    A run that was kept only because a check failed had no known chance of being judged, so it is left out.
    """
    in_window, bounds = complete_part(db, window).sql("r.at")
    rows = db.query(
        "SELECT trace_id, span_id, max(probability), sum(CASE WHEN evaluator = ? THEN judged ELSE 0 END),"
        " sum(check_failed) FROM (SELECT r.trace_id, r.span_id, r.evaluator, r.version,"
        " CASE WHEN v.is_judge = 1 THEN r.probability END AS probability,"
        " CASE WHEN v.is_judge = 1 AND r.probability IS NOT NULL THEN 1 ELSE 0 END AS judged,"
        " CASE WHEN v.is_judge = 0 AND r.outcome = 'fail' THEN 1 ELSE 0 END AS check_failed"
        " FROM versions v CROSS JOIN results r"
        f" WHERE r.evaluator = v.evaluator AND r.version = v.version AND {in_window}) found"
        " GROUP BY trace_id, span_id HAVING sum(judged) > 0"
        " AND sum(CASE WHEN evaluator = ? AND version = ? THEN judged ELSE 0 END) = 0",
        [evaluator, *bounds, evaluator, version],
    )
    return [
        Sampled((trace, span), chance, bool(same), bool(failed)) for trace, span, chance, same, failed in rows
    ]


def add_late_verdict(db: Database, stored: StoredRun, result: EvalResult, now: float) -> None:
    """A verdict that is already stored outside the rates, for calibration, joins them."""
    with db.transaction():
        if Results(db).add_verdict(stored, result, now) or not result.probability:
            return
        sums = HourlySums()
        for outcome, score in db.query(
            "UPDATE results SET probability = ? WHERE trace_id = ? AND span_id = ? AND evaluator = ?"
            " AND version = ? AND probability IS NULL RETURNING outcome, score",
            [result.probability, *stored.key, result.evaluator, result.version],
        ):
            kept = EvalResult(result.evaluator, score, outcome == "pass", version=result.version)
            sums.add(stored.at, stored.slice, kept, 1 / result.probability)
        sums.write(db)
