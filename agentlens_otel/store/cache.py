"""The verdict cache."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from agentlens_otel.model import Run
from agentlens_otel.store.connect import connect
from agentlens_otel.store.database import Database, as_key, chunks, marks
from agentlens_otel.store.forgotten import Forgotten
from agentlens_otel.text import storable


class JudgeCache:
    """Judges' replies, kept in a store. Without a location they last as long as this object."""

    def __init__(
        self,
        location: str | os.PathLike[str] | Database = ":memory:",
        *,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._db = location if isinstance(location, Database) else connect(location)
        self._clock = clock

    @staticmethod
    def key(model: str, prompt: str, output: str) -> str:
        return hashlib.sha256(json.dumps([model, prompt, output]).encode()).hexdigest()

    def __contains__(self, key: str) -> bool:
        return bool(self._db.query("SELECT 1 FROM verdicts WHERE key = ?", [key]))

    def __len__(self) -> int:
        return int(self._db.scalar("SELECT count(*) FROM verdicts"))

    def get(self, key: str, about: Sequence[Run] = ()) -> dict[str, Any] | None:
        """The stored verdict, counted as a hit."""
        document = self._db.scalar("SELECT document FROM verdicts WHERE key = ?", [key])
        if document is None:
            return None
        with self._db.transaction():
            self._db.execute("UPDATE verdicts SET hits = hits + 1 WHERE key = ?", [key])
            self._link(key, about)
        return dict(json.loads(document))

    def put(
        self, key: str, verdict: Mapping[str, Any], *, evaluator: str, model: str, about: Sequence[Run] = ()
    ) -> None:
        with self._db.transaction():
            # The run may have been erased while its judge was thinking.
            if Forgotten(self._db).among(run.trace_id for run in about if run.trace_id):
                return
            self._db.execute(
                "INSERT INTO verdicts VALUES (?, ?, ?, ?, 0, ?)"
                " ON CONFLICT (key) DO UPDATE SET document = excluded.document",
                [key, storable(evaluator), storable(model), self._clock(), json.dumps(verdict)],
            )
            self._link(key, about)

    def _link(self, key: str, runs: Sequence[Run]) -> None:
        subjects = [[storable(each or "") for each in (r.trace_id, r.session_id, r.user_id)] for r in runs]
        self._db.execute_many(
            "INSERT INTO verdict_subjects VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
            [[key, *map(as_key, subject)] for subject in subjects if any(subject)],
        )

    def forget(self, subject: Literal["trace_id", "session_id", "user_id"], values: Sequence[str]) -> int:
        """Remove the verdicts about these traces, conversations or users, and say how many."""
        values = [as_key(value) for value in values]
        about = f"key IN (SELECT key FROM verdict_subjects WHERE {subject} IN ({marks(values)}))"
        with self._db.transaction():
            removed = self._db.execute(f"DELETE FROM verdicts WHERE {about}", values)
            self._db.execute(f"DELETE FROM verdict_subjects WHERE {about}", values)
        return removed

    def traces_about(
        self, subject: Literal["trace_id", "session_id", "user_id"], values: Sequence[str]
    ) -> set[str]:
        """The traces of these conversations or users that verdicts are about."""
        sql = f"SELECT trace_id FROM verdict_subjects WHERE trace_id <> '' AND {subject} IN ({marks(values)})"
        return {trace_id for (trace_id,) in self._db.query(sql, [as_key(value) for value in values])}

    def stats(self) -> list[dict[str, Any]]:
        """Entries, bytes and hits for each evaluator and model. Every entry began as one miss."""
        return self._db.records(
            "SELECT evaluator, model, count(*) AS entries, sum(length(document)) AS bytes, sum(hits) AS hits"
            " FROM verdicts GROUP BY evaluator, model ORDER BY evaluator, model"
        )

    def clear(
        self, *, evaluator: str | None = None, model: str | None = None, before: float | None = None
    ) -> int:
        """Remove the verdicts that meet every condition given, and say how many."""
        given = {"evaluator = ?": evaluator, "model = ?": model, "created < ?": before}
        conditions = {sql: value for sql, value in given.items() if value is not None}
        return len(self._delete(" AND ".join(conditions) or "1 = 1", list(conditions.values())))

    def remove(self, keys: Sequence[str]) -> list[str]:
        """Gives the keys that were there."""
        return [key for some in chunks(keys) for key in self._delete(f"key IN ({marks(some)})", some)]

    def _delete(self, where: str, values: Sequence[Any]) -> list[str]:
        with self._db.transaction():
            self._db.lock("clear verdicts")
            # Verdicts before subjects, as every other writer locks them.
            keys = self._db.query(f"DELETE FROM verdicts WHERE {where} RETURNING key", values)
            self._db.execute_many("DELETE FROM verdict_subjects WHERE key = ?", keys)
        return [key for (key,) in keys]
