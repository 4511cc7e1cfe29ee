"""The latest audit of each judge version, and the runs that an audit is made on."""

import json
from collections.abc import Mapping
from typing import Any

from agentlens_otel.store.database import Database
from agentlens_otel.store.results import RunKey


def put_audit(db: Database, evaluator: str, version: str, at: float, document: Mapping[str, Any]) -> None:
    db.execute(
        "INSERT INTO audits VALUES (?, ?, ?, ?)"
        " ON CONFLICT (evaluator, version) DO UPDATE SET at = excluded.at, document = excluded.document",
        [evaluator, version, at, json.dumps(document)],
    )


def get_audit(db: Database, evaluator: str, version: str) -> Any:
    document = db.scalar(
        "SELECT document FROM audits WHERE evaluator = ? AND version = ?", [evaluator, version]
    )
    return document and json.loads(document)


def latest_verdicts(
    db: Database, evaluator: str, version: str, limit: int
) -> list[tuple[RunKey, bool, float]]:
    """Each run's key, whether it passed, and its score."""
    rows = db.query(
        "SELECT trace_id, span_id, outcome, score FROM results WHERE evaluator = ? AND version = ?"
        " AND outcome IN ('pass', 'fail') ORDER BY at DESC LIMIT ?",
        [evaluator, version, limit],
    )
    return [((trace_id, span_id), outcome == "pass", score) for trace_id, span_id, outcome, score in rows]


def latest_runs(db: Database, limit: int) -> list[RunKey]:
    rows = db.query("SELECT trace_id, span_id FROM runs ORDER BY at DESC LIMIT ?", [limit])
    return [(trace_id, span_id) for trace_id, span_id in rows]
