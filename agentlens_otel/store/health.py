"""The pipeline's own counts and latest notices, kept so that any process can show them."""

from collections.abc import Mapping
from typing import NamedTuple

from agentlens_otel.store.database import Database
from agentlens_otel.text import storable

# With a service's name after it: the count of its runs that have no content, and the notice of what to set.
NO_CONTENT = "no_content:"
UNSAMPLED_WITHOUT_CONTENT = "runs.unsampled_without_content"


class Notice(NamedTuple):
    """The latest thing of one kind that went wrong in the pipeline."""

    kind: str
    at: float
    message: str


class Health:
    """Stores the pipeline's hourly counts and its latest notice of each kind."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def record(
        self,
        tallies: Mapping[str, float],
        notices: Mapping[str, str],
        now: float,
        past: Mapping[tuple[int, str], float] | None = None,
    ) -> None:
        """`past` are counts by hour and name."""
        rows = [(int(now // 3600), name, amount) for name, amount in tallies.items()]
        rows += [(*key, amount) for key, amount in (past or {}).items()]
        with self._db.transaction():
            self._db.execute_many(
                "INSERT INTO tallies VALUES (?, ?, ?)"
                " ON CONFLICT (hour, name) DO UPDATE SET amount = tallies.amount + excluded.amount",
                sorted(rows),
            )
            self._db.execute_many(
                "INSERT INTO notices VALUES (?, ?, ?)"
                " ON CONFLICT (kind) DO UPDATE SET at = excluded.at, message = excluded.message",
                [(kind, now, storable(message)) for kind, message in sorted(notices.items())],
            )

    def tallies(self, since: float = 0) -> dict[str, float]:
        """Totals from the start of the hour that holds `since`."""
        sql = "SELECT name, sum(amount) FROM tallies WHERE hour >= ? GROUP BY name"
        return dict(self._db.query(sql, [int(since // 3600)]))

    def notices(self) -> list[Notice]:
        """Newest first."""
        return list(
            map(
                Notice._make,
                self._db.query("SELECT kind, at, message FROM notices WHERE message <> '' ORDER BY at DESC"),
            )
        )

    def is_untold(self, kind: str) -> bool:
        """Whether a migration has left a notice for the next start to fill in."""
        return bool(self._db.query("SELECT 1 FROM notices WHERE kind = ? AND at = 0", [kind]))
