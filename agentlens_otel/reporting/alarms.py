"""Reading the regression alarms, and resetting them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from agentlens_otel.store.alarms import AlarmState, AlarmStates
from agentlens_otel.store.database import Database
from agentlens_otel.store.ledger import DAY
from agentlens_otel.store.windows import HOUR, WEEK
from agentlens_otel.trust.alarm import NO_WEALTH, evidence

REFERENCE_VERDICTS = 100


@dataclass(frozen=True, slots=True)
class Alarm:
    """`retired` is one that was raised and never acknowledged, and has had no verdict for a week."""

    evaluator: str
    version: str
    service: str
    state: Literal["warming_up", "watching", "raised", "retired"]
    floor: float | None
    evidence: float
    raised_at: float | None
    # The version that gives the verdicts now, if that is another.
    replaced_by: str | None = None


def alarm_of(state: AlarmState) -> Alarm:
    return Alarm(
        *state.key,
        "raised" if state.raised_at is not None else "warming_up" if state.floor is None else "watching",
        state.floor,
        evidence(state.wealth),
        state.raised_at,
    )


def _chosen(db: Database, evaluator: str | None, service: str | None) -> list[AlarmState]:
    states = AlarmStates(db).all()
    return [
        each for each in states if evaluator in (None, each.evaluator) and service in (None, each.service)
    ]


def current_alarms(db: Database, *, evaluator: str | None = None, service: str | None = None) -> list[Alarm]:
    """For each evaluator and service: the alarm of the version in use, and others that need acknowledging.

    A version that has only judged past runs is listed too, as it is about to be used.
    """
    states = sorted(AlarmStates(db).all(), key=lambda state: state.updated)
    in_use = {(state.evaluator, state.service): state for state in states}
    found = []
    for state in states:
        current = in_use[state.evaluator, state.service]
        is_next = not state.updated and state.started > current.updated - DAY
        if evaluator not in (None, state.evaluator) or service not in (None, state.service):
            continue
        if state.raised_at is not None:
            alarm = replace(alarm_of(state), replaced_by=None if state is current else current.version)
            # By the store's own time, so that a pipeline which was stopped retires nothing.
            is_retired = states[-1].updated - state.updated > WEEK
            found.append(replace(alarm, state="retired") if is_retired else alarm)
        elif state is current or is_next:
            found.append(alarm_of(state))
    return sorted(found, key=lambda alarm: (alarm.evaluator, alarm.service, alarm.replaced_by or ""))


def acknowledge(
    db: Database,
    now: float,
    *,
    evaluator: str | None = None,
    service: str | None = None,
    relearn: bool = False,
) -> list[Alarm]:
    """Reset the raised alarms, and give them as they were.

    With `relearn`, the chosen alarms, raised or not, also drop their learnt floor and learn one from now on.
    """
    states, reset = AlarmStates(db), []
    with db.transaction():
        for seen in _chosen(db, evaluator, service):
            state = states.claim(seen.evaluator, seen.version, seen.service)
            if state is None or (state.raised_at is None and not relearn):
                continue
            reset.append(alarm_of(state))
            state.wealth, state.raised_at, state.acknowledged_at = NO_WEALTH, None, now
            if relearn and state.floor == state.learnt_floor:
                state.floor, state.learnt_floor, state.reference_hour = None, None, int(now // HOUR)
            states.put(state)
    return reset
