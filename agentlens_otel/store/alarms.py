"""The regression alarm's state, for each judge version and service."""

import json
from dataclasses import dataclass, fields

from agentlens_otel.store.database import Database
from agentlens_otel.trust.alarm import NO_WEALTH


@dataclass(slots=True)
class AlarmState:
    evaluator: str
    version: str
    service: str
    started: float
    updated: float
    verdicts: int = 0
    wealth: tuple[float, ...] = NO_WEALTH
    # The floor that the bets were made against. None while it is being learnt.
    floor: float | None = None
    learnt_floor: float | None = None
    # The floor is learnt from the hours since this one; `floor_checked` is the last hour in which we tried.
    reference_hour: int = 0
    floor_checked: int = 0
    raised_at: float | None = None
    # The smallest chance of being judged in the current spell of verdicts, and in the spell before.
    least_chances: tuple[float, float] = (1.0, 1.0)
    spell_started: float = 0
    spell_verdicts: int = 0


def _state(document: str) -> AlarmState:
    values = json.loads(document)
    values.update({name: tuple(value) for name, value in values.items() if isinstance(value, list)})
    return AlarmState(**values)


class AlarmStates:
    def __init__(self, db: Database) -> None:
        self._db = db

    def claim(self, evaluator: str, version: str, service: str) -> AlarmState | None:
        """Read a state, keeping other writers off it until the transaction ends."""
        self._db.lock(f"alarm {evaluator} {version} {service}")
        document = self._db.scalar(
            "SELECT document FROM alarms WHERE evaluator = ? AND version = ? AND service = ?",
            [evaluator, version, service],
        )
        return _state(document) if document else None

    def put(self, state: AlarmState) -> None:
        document = json.dumps({each.name: getattr(state, each.name) for each in fields(state)})
        self._db.execute(
            "INSERT INTO alarms VALUES (?, ?, ?, ?)"
            " ON CONFLICT (evaluator, version, service) DO UPDATE SET document = excluded.document",
            [state.evaluator, state.version, state.service, document],
        )

    def all(self) -> list[AlarmState]:
        rows = self._db.query("SELECT document FROM alarms ORDER BY evaluator, version, service")
        return [_state(document) for (document,) in rows]
