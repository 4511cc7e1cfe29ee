"""The tables `hourly` and `daily`. Every change goes through here, so that a day is the sum of its hours."""

from collections.abc import Iterable, Sequence
from typing import Any

from agentlens_otel.store.database import Database, marks
from agentlens_otel.store.windows import Window

DAY_HOURS = 24
_KEY = "evaluator, version, service, agent, dimensions, outcome"
_TERMS = ("results", "weight", "weight_squared", "weighted_score", "cost_usd")
_COLUMNS = f"hour, {_KEY}, {', '.join(_TERMS)}"
_ADDED = ", ".join(f"{name} = old.{name} + excluded.{name}" for name in _TERMS)


def add_sums(db: Database, rows: Iterable[Sequence[Any]]) -> None:
    """Each row has the columns of `hourly`, in their order."""
    # Sorted, and days before hours, so that concurrent writers lock rows in one order.
    ordered = sorted(rows, key=lambda row: (row[0] // DAY_HOURS, *row[1:7]))
    if not ordered:
        return
    with db.transaction():
        db.execute_many(
            f"INSERT INTO daily AS old (day, {_COLUMNS}) VALUES (?, {marks(ordered[0])})"
            f" ON CONFLICT (day, {_KEY}) DO UPDATE SET {_ADDED},"
            " hour = CASE WHEN excluded.hour < old.hour THEN excluded.hour ELSE old.hour END",
            [(row[0] // DAY_HOURS, *row) for row in ordered],
        )
        db.execute_many(
            f"INSERT INTO hourly AS old ({_COLUMNS}) VALUES ({marks(ordered[0])})"
            f" ON CONFLICT (hour, {_KEY}) DO UPDATE SET {_ADDED}",
            ordered,
        )


def remove_sums(db: Database, before_hour: int) -> None:
    # Looking first keeps off the write lock.
    if not db.query("SELECT 1 FROM hourly WHERE hour < ? LIMIT 1", [before_hour]):
        return
    day = before_hour // DAY_HOURS
    with db.transaction():
        db.lock("remove sums")
        db.execute("DELETE FROM daily WHERE day <= ?", [day])
        # The rest of the day that is cut in two is added again.
        rows = db.query(
            f"DELETE FROM hourly WHERE hour >= ? AND hour < ? RETURNING {_COLUMNS}",
            [before_hour, (day + 1) * DAY_HOURS],
        )
        db.execute("DELETE FROM hourly WHERE hour < ?", [before_hour])
        add_sums(db, rows)


def sums_in(window: Window, period_hours: int | None = None) -> str:
    """SQL for a table like `hourly`, of the hours that the window touches.

    One row stands for a whole day wherever that day lies within both the window and one period.
    """
    (first, end), (first_whole, end_whole) = window.hours_touched, window.whole_hours
    first_day, end_day = -(-first_whole // DAY_HOURS), end_whole // DAY_HOURS
    ranges = [("hourly", "hour", first, end)]
    if first_day < end_day and not (period_hours or 0) % DAY_HOURS:
        ranges = [
            ("hourly", "hour", first, first_day * DAY_HOURS),
            ("daily", "day", first_day, end_day),
            ("hourly", "hour", end_day * DAY_HOURS, end),
        ]
    selects = (
        f"SELECT {_COLUMNS} FROM {table} WHERE {by} >= {a} AND {by} < {b}" for table, by, a, b in ranges
    )
    return f"({' UNION ALL '.join(selects)}) sums"
