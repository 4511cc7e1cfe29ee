"""Traffic and money, shared by every process on a store. Change them inside a transaction, after `lock`."""

import math
from typing import NamedTuple

from agentlens_otel.store.database import Database, as_key

DAY = 86400


class Balance(NamedTuple):
    spent_today: float
    # For jobs that are admitted and not finished, whichever day admitted them.
    reserved: float


class Ledger:
    def __init__(self, db: Database) -> None:
        self._db = db

    def lock(self) -> None:
        self._db.lock("ledger")

    def level(self, name: str, memory: float, now: float) -> tuple[float, float]:
        """A sum whose terms fade by 1/e in `memory` seconds, and the seconds since it was last added to."""
        for level, at in self._db.query("SELECT level, at FROM paces WHERE name = ?", [as_key(name)]):
            idle = max(0.0, now - at)
            return level * math.exp(-idle / memory), idle
        return 0.0, 0.0

    def raise_level(self, name: str, amount: float, memory: float, now: float) -> float:
        level = self.level(name, memory, now)[0] + amount
        self._db.execute(
            "INSERT INTO paces VALUES (?, ?, ?)"
            " ON CONFLICT (name) DO UPDATE SET level = excluded.level, at = excluded.at",
            [as_key(name), level, now],
        )
        return level

    def balance(self, now: float) -> Balance:
        [(spent, reserved)] = self._db.query(
            "SELECT sum(CASE WHEN day = ? THEN spent_usd ELSE 0 END), sum(reserved_usd) FROM spending",
            [int(now // DAY)],
        )
        return Balance(spent or 0.0, max(0.0, reserved or 0.0))

    def book(self, now: float, *, spent: float = 0.0, reserved: float = 0.0) -> None:
        """A negative `reserved` gives a reservation back."""
        if spent or reserved:
            self._db.execute(
                "INSERT INTO spending VALUES (?, ?, ?) ON CONFLICT (day) DO UPDATE SET"
                " spent_usd = spending.spent_usd + excluded.spent_usd,"
                " reserved_usd = spending.reserved_usd + excluded.reserved_usd",
                [int(now // DAY), spent, reserved],
            )
