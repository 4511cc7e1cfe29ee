"""Feeding verdicts to the regression alarm, and reading and resetting it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from agentlens_otel.config import Config, SamplingSettings
from agentlens_otel.config.conditions import When
from agentlens_otel.model import EvalResult, Run
from agentlens_otel.store.alarms import AlarmState, AlarmStates
from agentlens_otel.store.database import Database
from agentlens_otel.store.rates import verdict_totals
from agentlens_otel.store.results import StoredRun
from agentlens_otel.store.windows import HOUR, WEEK
from agentlens_otel.trust.alarm import ALARM_EVIDENCE, NO_WEALTH, bet, evidence, learnt_floor
from agentlens_otel.trust.rates import judge_rate

REFERENCE_VERDICTS = 100
_SPELL_VERDICTS = 100
_SHORTEST_HORIZON = 1000


@dataclass(frozen=True, slots=True)
class Alarm:
    evaluator: str
    version: str
    service: str
    state: Literal["warming_up", "watching", "raised"]
    floor: float | None
    evidence: float
    raised_at: float | None


def _alarm(state: AlarmState) -> Alarm:
    return Alarm(
        state.evaluator,
        state.version,
        state.service,
        "raised" if state.raised_at is not None else "warming_up" if state.floor is None else "watching",
        state.floor,
        evidence(state.wealth),
        state.raised_at,
    )


class Alarms:
    """Keeps the regression alarm of each judge version and service up to date.

    `rates` are those of the judges that have their own.
    """

    def __init__(self, db: Database, config: Config, rates: Mapping[str, float] | None = None) -> None:
        self._rates = rates or {}
        self._db = db
        self._config = config
        self._states = AlarmStates(db)

    def observe(self, stored: StoredRun, result: EvalResult, now: float) -> Alarm | None:
        """Take in one judge's verdict. Gives the alarm if this verdict is the one that raises it."""
        if result.passed is None or not result.probability:
            return None
        key = (result.evaluator, result.version, stored.slice.service)
        with self._db.transaction():
            state = self._states.claim(*key) or AlarmState(*key, now, now, spell_started=now)
            was_raised = state.raised_at is not None
            if not was_raised:
                self._settle_floor(state, now)
                self._bet(state, result.passed, result.probability, now)
            _remember(state, result.probability, now)
            self._states.put(state)
        return _alarm(state) if state.raised_at is not None and not was_raised else None

    def note_history(self, stored: StoredRun, result: EvalResult) -> None:
        """A past run has joined the rate, so the next verdict may be able to learn the floor."""
        state = self._states.claim(result.evaluator, result.version, stored.slice.service)
        if state and state.floor_checked and state.learnt_floor is None:
            state.floor_checked = 0
            self._states.put(state)

    def _bet(self, state: AlarmState, passed: bool, p_judged: float, now: float) -> None:
        sampling = self._config.sampling
        rate = self._rates.get(state.evaluator, sampling.rate)
        # Where chances change with traffic, those of the runs outside the rules must first be seen.
        paced = rate is None or sampling.budget_usd_per_day is not None
        if state.floor is None or (paced and sampling.rules and state.verdicts < _SPELL_VERDICTS):
            return
        state.wealth = bet(
            state.wealth,
            passed=passed,
            p_judged=p_judged,
            p_min=min(*state.least_chances, _least_set_rate(sampling, rate, state.service)),
            floor=state.floor,
            horizon=self._config.alarm.horizon or _verdicts_a_week(state, now),
        )
        if evidence(state.wealth) >= ALARM_EVIDENCE:
            state.raised_at = now

    def _settle_floor(self, state: AlarmState, now: float) -> None:
        given = self._config.alarm.floor
        floor = given.get(state.evaluator) if isinstance(given, dict) else given
        if floor is None:
            hour = int(now // HOUR)
            if state.learnt_floor is None and state.floor_checked != hour:
                state.floor_checked, state.learnt_floor = hour, self._learn_floor(state, hour)
            floor = state.learnt_floor
        if floor != state.floor:
            state.floor, state.wealth = floor, NO_WEALTH

    def _learn_floor(self, state: AlarmState, hour: int) -> float | None:
        """From the hours before this one, once they span a week. Rejudged runs count."""
        passed, failed, first_hour = verdict_totals(
            self._db, state.evaluator, state.version, range(state.reference_hour, hour), state.service
        )
        reference = judge_rate(passed, failed)
        if reference is None or passed.runs + failed.runs < REFERENCE_VERDICTS:
            return None
        return learnt_floor(reference) if hour - first_hour >= WEEK // HOUR else None


def _remember(state: AlarmState, p_judged: float, now: float) -> None:
    """A chance is forgotten after two spells, so that a burst of traffic does not slow the alarm for good."""
    current, previous = state.least_chances
    if state.spell_verdicts >= _SPELL_VERDICTS and now - state.spell_started >= HOUR:
        current, previous, state.spell_started, state.spell_verdicts = 1.0, current, now, 0
    state.least_chances = (min(current, p_judged), previous)
    state.verdicts += 1
    state.spell_verdicts += 1
    state.updated = now


def _least_set_rate(sampling: SamplingSettings, rate: float | None, service: str) -> float:
    """The smallest fixed rate, other than none at all, that a run of this service can get."""
    run, rates = Run(service=service or None), [1.0]
    for rule in sampling.rules:
        if When(service=rule.when.service).matches(run):
            rates.append(rule.rate)
            if rule.when.model_fields_set <= {"service"}:
                break
    else:
        rates.append(rate or 1.0)
    return min(filter(None, rates))


def _verdicts_a_week(state: AlarmState, now: float) -> float:
    paces = (
        state.verdicts / max(HOUR, now - state.started),
        state.spell_verdicts / max(HOUR, now - state.spell_started),
    )
    return max(_SHORTEST_HORIZON, max(paces) * WEEK)


def _chosen(db: Database, evaluator: str | None, service: str | None) -> list[AlarmState]:
    states = AlarmStates(db).all()
    return [
        each for each in states if evaluator in (None, each.evaluator) and service in (None, each.service)
    ]


def current_alarms(db: Database, *, evaluator: str | None = None, service: str | None = None) -> list[Alarm]:
    """For each judge and service, the alarm of the version that gave the latest verdict."""
    states = sorted(_chosen(db, evaluator, service), key=lambda state: state.updated)
    latest = {(state.evaluator, state.service): state for state in states}
    return [_alarm(latest[key]) for key in sorted(latest)]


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
            reset.append(_alarm(state))
            state.wealth, state.raised_at = NO_WEALTH, None
            if relearn and state.floor == state.learnt_floor:
                state.floor, state.learnt_floor, state.reference_hour = None, None, int(now // HOUR)
            states.put(state)
    return reset
