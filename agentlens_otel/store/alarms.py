"""The regression alarm's state, for each evaluator version and service."""

import json
from dataclasses import dataclass, field, fields
from typing import NamedTuple

from agentlens_otel.store.database import Database, marks
from agentlens_otel.store.jobs import JOB_KINDS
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
    # When each process that has lately given it verdicts last did.
    processes: dict[str, float] = field(default_factory=dict)
    acknowledged_at: float = 0
    # Whether verdicts on past runs have been stored that the bets know nothing of yet.
    is_behind: bool = False
    # The time of the latest imported run. No verdict up to then is bet on again.
    imported_until: float = 0

    @property
    def key(self) -> tuple[str, str, str]:
        return self.evaluator, self.version, self.service


class PastVerdict(NamedTuple):
    at: float
    passed: bool
    probability: float
    # None for a run by itself, and for a verdict on a whole conversation.
    conversation: str | None


def _state(document: str) -> AlarmState:
    values = json.loads(document)
    values.update({name: tuple(value) for name, value in values.items() if isinstance(value, list)})
    return AlarmState(**values)


class AlarmStates:
    """Reads and writes the alarms' states."""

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

    def awaits_past_verdicts(self, state: AlarmState) -> bool:
        """Jobs that give no verdict in the rates have no probability."""
        kinds = [kind for kind in JOB_KINDS if kind != "live"]
        sql = (
            f"SELECT 1 FROM jobs WHERE kind IN ({marks(kinds)}) AND evaluator = ? AND version = ?"
            " AND probability IS NOT NULL LIMIT 1"
        )
        return bool(self._db.query(sql, [*kinds, state.evaluator, state.version]))

    def verdicts(self, state: AlarmState, since: float, limit: int) -> list[PastVerdict]:
        """The latest that count in this alarm's rate, in the order of their runs."""
        rows = self._db.query(
            "SELECT r.at, r.outcome, r.probability, CASE WHEN r.scope = 'run' THEN u.session_id END"
            " FROM results r JOIN runs u ON u.trace_id = r.trace_id AND u.span_id = r.span_id"
            " WHERE r.evaluator = ? AND r.version = ? AND r.service = ? AND r.at > ?"
            " AND r.probability IS NOT NULL AND r.outcome IN ('pass', 'fail')"
            # Within a batch, `id` would put first the verdicts that were quickest to give.
            " ORDER BY r.at DESC, r.trace_id LIMIT ?",
            [*state.key, since, limit],
        )
        return [PastVerdict(at, outcome == "pass", *rest) for at, outcome, *rest in reversed(rows)]

    def all(self) -> list[AlarmState]:
        rows = self._db.query("SELECT document FROM alarms ORDER BY evaluator, version, service")
        return [_state(document) for (document,) in rows]
