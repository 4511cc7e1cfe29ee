"""The categories that each evaluator version has given, which are the ones with sums of their own."""

from collections.abc import Iterable

from agentlens_otel.model.categories import MOST_CATEGORIES
from agentlens_otel.store.database import Database

# In `hourly.outcome`, before a category's name. Such a row counts its results a second time.
CATEGORY = "category:"


def admit(db: Database, evaluator: str, version: str, names: Iterable[str]) -> set[str]:
    """Note those that there is room for. Gives all the names that have sums of their own."""
    sql = "SELECT category FROM categories WHERE evaluator = ? AND version = ?"
    known = {name for (name,) in db.query(sql, [evaluator, version])}
    new = [name for name in dict.fromkeys(names) if name not in known][: max(0, MOST_CATEGORIES - len(known))]
    if new:
        db.execute_many(
            "INSERT INTO categories VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            [(evaluator, version, name) for name in sorted(new)],
        )
    return known.union(new)


def classifiers(db: Database) -> dict[tuple[str, str], set[str]]:
    """The categories of each evaluator and version that has any."""
    found: dict[tuple[str, str], set[str]] = {}
    for evaluator, version, name in db.query("SELECT evaluator, version, category FROM categories"):
        found.setdefault((evaluator, version), set()).add(name)
    return found
