"""Each judge version's rubric, and so which versions share their labels."""

import json
from collections.abc import Mapping
from typing import Any

from agentlens_otel.store.database import Database


def put_rubric(db: Database, evaluator: str, version: str, digest: str, document: Mapping[str, Any]) -> None:
    db.execute(
        "INSERT INTO rubrics VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        [evaluator, version, digest, json.dumps(document)],
    )


def get_rubric(db: Database, evaluator: str, version: str) -> dict[str, Any] | None:
    document = db.scalar(
        "SELECT document FROM rubrics WHERE evaluator = ? AND version = ?", [evaluator, version]
    )
    return json.loads(document) if document else None


def same_rubric(db: Database, evaluator: str, version: str) -> list[str]:
    """This version, and the others that are known to have its rubric."""
    rows = db.query(
        "SELECT theirs.version FROM rubrics ours JOIN rubrics theirs USING (evaluator, digest)"
        " WHERE evaluator = ? AND ours.version = ?",
        [evaluator, version],
    )
    return sorted({version, *(other for (other,) in rows)})


def without_rubric(db: Database, evaluator: str) -> list[str]:
    rows = db.query(
        "SELECT version FROM versions WHERE evaluator = ? AND is_judge = 1"
        " AND version NOT IN (SELECT version FROM rubrics WHERE evaluator = ?)",
        [evaluator, evaluator],
    )
    return [version for (version,) in rows]
