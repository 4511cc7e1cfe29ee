"""Waits are stored as times of day, so a clock that is set back would stall all that was waiting."""

from agentlens_otel.store.database import Database

# Machines that share a store may disagree by this much, leases included, and leave each other alone.
_SKEW_SECONDS = 60
# No job is put off for longer.
LONGEST_JOB_WAIT = 600


def pull_back(db: Database, now: float, hold: float) -> None:
    """Make due now whatever carries a time that only a later clock can have written."""
    ahead = now + _SKEW_SECONDS
    for table, change, condition, limits in (
        ("outbox", "due = ?", "due > ?", [ahead]),
        ("jobs", "due = ?", "due > ?", [ahead + LONGEST_JOB_WAIT]),
        ("jobs", "due = ?, created = ?", "created > ?", [ahead]),
        ("spool_held", "deadline = ?", "deadline > ?", [ahead + hold]),
        (
            "spool_traces",
            "due = ?, look_by = ?, lease = ?, last_arrival = ?",
            "is_open = 1 AND (last_arrival > ? OR lease > ?)",
            [ahead, ahead],
        ),
    ):
        # Looking first keeps off the write lock when, as usual, there is nothing to do.
        if db.query(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1", limits):
            db.execute(f"UPDATE {table} SET {change} WHERE {condition}", [now] * change.count("?") + limits)
