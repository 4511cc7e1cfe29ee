"""What tuning keeps: which labels a version has seen, and how often the held-out ones were tested on."""

import hashlib
import json
from collections.abc import Collection, Iterable

from agentlens_otel.store.database import Database
from agentlens_otel.store.results import RunKey


def mark_tuned_on(
    db: Database, evaluator: str, version: str, seen: Iterable[RunKey], held_out: Iterable[RunKey]
) -> None:
    """Keep the `seen` runs' labels out of the version's figures, where the `held_out` stand in for them."""
    halves = sorted([*((key, 0) for key in seen), *((key, 1) for key in held_out)])
    db.execute_many(
        "INSERT INTO tuned_on VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        [(*key, evaluator, version, is_held_out) for key, is_held_out in halves],
    )


def inherit_tuned_on(db: Database, evaluator: str, version: str) -> None:
    """Take a version to have seen every label that any version of this judge was tuned on."""
    db.execute(
        "INSERT INTO tuned_on SELECT trace_id, span_id, evaluator, ?, min(is_held_out) FROM tuned_on"
        " WHERE evaluator = ? GROUP BY trace_id, span_id, evaluator ON CONFLICT DO NOTHING",
        [version, evaluator],
    )


def label_chances(db: Database, evaluator: str) -> dict[RunKey, float]:
    """Each run's chance of being both judged and drawn, for the runs that were labelled from a queue."""
    same = " AND ".join(f"{{0}}.{name} = l.{name}" for name in ("trace_id", "span_id", "evaluator"))
    rows = db.query(
        "SELECT l.trace_id, l.span_id, coalesce(max(d.probability * r.probability), max(d.probability))"
        " FROM labels l CROSS JOIN draws d"
        f" LEFT JOIN results r ON {same.format('r')} AND r.version = d.version"
        f" WHERE l.evaluator = ? AND l.picked_by = 'queue' AND {same.format('d')}"
        " GROUP BY l.trace_id, l.span_id",
        [evaluator],
    )
    return {(trace_id, span_id): chance for trace_id, span_id, chance in rows}


def count_try(db: Database, evaluator: str, versions: tuple[str, str], runs: Collection[RunKey]) -> int:
    """Note a test of one version against another, and give the number of tests on mostly these runs.

    The same test again is no new try.
    """
    hashes = sorted(_digest(key) for key in runs)
    db.execute(
        "INSERT INTO tuning_tries VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        [evaluator, _digest([versions, hashes]), json.dumps(hashes)],
    )
    tries = db.query("SELECT runs FROM tuning_tries WHERE evaluator = ?", [evaluator])
    return sum(2 * len(set(json.loads(used)).intersection(hashes)) > len(hashes) for (used,) in tries)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
