"""Feeding verdicts to the regression alarms."""

from __future__ import annotations

import os
import socket
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agentlens_otel.config import Config, SamplingSettings
from agentlens_otel.config.conditions import When
from agentlens_otel.model import EvalResult, Run
from agentlens_otel.reporting.alarms import REFERENCE_VERDICTS, Alarm, alarm_of
from agentlens_otel.store.alarms import AlarmState, AlarmStates
from agentlens_otel.store.database import Database
from agentlens_otel.store.ledger import DAY
from agentlens_otel.store.rates import VerdictTotals, verdict_totals
from agentlens_otel.store.results import StoredRun
from agentlens_otel.store.windows import HOUR, WEEK
from agentlens_otel.trust.alarm import ALARM_EVIDENCE, NO_WEALTH, bet, capped, evidence, learnt_floor
from agentlens_otel.trust.rates import judge_rate
from agentlens_otel.trust.turns import TurnShares

_SPELL_VERDICTS = 100
_SHORTEST_HORIZON = 1000
_MOST_REPLAYED = 5000
_MOST_PROCESSES = 32
_WEEK_HOURS = WEEK // HOUR


@dataclass(slots=True)
class Streak:
    """Equal verdicts of a check in a row, and how many independent runs they count as."""

    passed: bool = True
    verdicts: int = 0
    shares: float = 0


class Alarms:
    """Keeps the regression alarm of each evaluator version and service up to date.

    `rates` are those of the judges that have their own.
    """

    def __init__(self, db: Database, config: Config, rates: Mapping[str, float] | None = None) -> None:
        self._rates = rates or {}
        self._db = db
        self._config = config
        self._states = AlarmStates(db)
        # How many processes share the runs, as of the latest verdict.
        self.processes = 1

    def observe(self, stored: StoredRun, result: EvalResult, now: float, share: float = 1) -> Alarm | None:
        """Take in one judge's verdict. Gives the alarm if this verdict is the one that raises it."""
        if result.passed is None or not result.probability:
            return None
        with self._db.transaction():
            state = self._claim((result.evaluator, result.version, stored.slice.service), now)
            was_raised = state.raised_at is not None
            if not was_raised:
                if state.is_behind and not self._states.awaits_past_verdicts(state):
                    # This verdict is stored already, and so is among them.
                    self._replay(state, now)
                else:
                    self._settle_floor(state, now, self._given_floor(state, is_judge=True))
                    self._bet(state, result.passed, result.probability, share, now)
                if evidence(state.wealth) >= ALARM_EVIDENCE:
                    state.raised_at = now
            _remember(state, result.probability, now)
            self._save_live(state, now)
        return alarm_of(state) if state.raised_at is not None and not was_raised else None

    def observe_check(self, key: tuple[str, str, str], streaks: Sequence[Streak], now: float) -> Alarm | None:
        """As `observe`, inside a transaction. A check sees every run, so sampling does not slow its alarm."""
        state = self._claim(key, now)
        was_raised = state.raised_at is not None
        _remember(state, 1, now, sum(each.verdicts for each in streaks))
        if not was_raised:
            self._settle_floor(state, now, self._given_floor(state, is_judge=False))
        horizon = self._horizon(state, now)
        for each in streaks:
            if each.verdicts and state.floor is not None and state.raised_at is None:
                state.wealth = bet(
                    state.wealth,
                    passed=each.passed,
                    p_judged=1,
                    p_min=1,
                    floor=state.floor,
                    horizon=horizon,
                    share=each.shares / each.verdicts,
                    times=each.verdicts,
                )
                if not each.passed and evidence(state.wealth) >= ALARM_EVIDENCE:
                    state.raised_at = now
        self._save_live(state, now)
        return alarm_of(state) if state.raised_at is not None and not was_raised else None

    def note_history(self, key: tuple[str, str, str], now: float) -> None:
        """A verdict on a past run has joined the rate. Call it inside a transaction."""
        state = self._claim_for_past(key, now)
        if not state.is_behind:
            state.is_behind = True
            self._states.put(state)

    def note_import(self, key: tuple[str, str, str], until: float, now: float) -> None:
        """Runs up to this time are about to be imported. They may set the floor, but are no evidence."""
        with self._db.transaction():
            state = self._claim_for_past(key, now)
            state.imported_until = max(state.imported_until, until)
            self._states.put(state)

    def catch_up(self, evaluator: str, version: str, now: float) -> None:
        """Work out the floors and the evidence afresh. Only the next live verdict can raise an alarm."""
        for seen in self._states.all():
            if seen.key[:2] == (evaluator, version) and seen.is_behind:
                with self._db.transaction():
                    state = self._claim(seen.key, now)
                    if state.is_behind and state.raised_at is None:
                        self._replay(state, now)
                        self._states.put(state)

    def _claim_for_past(self, key: tuple[str, str, str], now: float) -> AlarmState:
        # With no live verdict it must not pass for the version in use.
        return self._states.claim(*key) or AlarmState(*key, now, 0, spell_started=now)

    def _claim(self, key: tuple[str, str, str], now: float) -> AlarmState:
        return self._states.claim(*key) or AlarmState(*key, now, now, spell_started=now)

    def _save_live(self, state: AlarmState, now: float) -> None:
        own = f"{zlib.crc32(f'{socket.gethostname()} {os.getpid()}'.encode()):x}"
        recent = sorted(state.processes.items(), key=lambda item: item[1])[-_MOST_PROCESSES:]
        state.processes = {name: at for name, at in recent if now - at < HOUR} | {own: now}
        state.updated, self.processes = now, len(state.processes)
        self._states.put(state)

    def _replay(self, state: AlarmState, now: float) -> None:
        """Bet on the stored verdicts in the order of their runs, as if they had been given live.

        That replaces the evidence so far, so no verdict counts twice, and none that set the floor is bet on.
        """
        given = self._given_floor(state, is_judge=True)
        if given is None and state.learnt_floor is None:
            this_hour = int(now // HOUR)
            first = self._totals(state, this_hour).first_hour
            for hour in (*range(first + _WEEK_HOURS, this_hour, 24), this_hour):
                state.floor_checked, state.learnt_floor = hour, self._learn_floor(state, hour)
                if state.learnt_floor is not None:
                    break
        state.floor, state.wealth, state.is_behind = given or state.learnt_floor, NO_WEALTH, False
        since = max(
            now - WEEK,
            state.acknowledged_at,
            state.imported_until,
            0 if given else state.floor_checked * HOUR,
        )
        past = self._states.verdicts(state, since, _MOST_REPLAYED)
        if (
            state.floor is None
            or not past
            or now - past[-1].at > DAY
            or self._lacks_chances(state, len(past))
        ):
            return
        p_min = min(self._least_set_rate(state), *(one.probability for one in past))
        horizon = self._config.alarm.horizon or max(
            self._horizon(state, now), len(past) * WEEK / max(HOUR, now - past[0].at)
        )
        shares, latest = TurnShares(), past[0].at
        for one in past:
            wealth = bet(
                # A drop before a gap says nothing about the runs after it.
                NO_WEALTH if one.at - latest > DAY else state.wealth,
                passed=one.passed,
                p_judged=one.probability,
                p_min=p_min,
                floor=state.floor,
                horizon=horizon,
                share=shares.next(None, one.conversation),
            )
            state.wealth, latest = capped(wealth), one.at

    def _least_set_rate(self, state: AlarmState) -> float:
        sampling = self._config.sampling
        return _least_set_rate(sampling, self._rates.get(state.evaluator, sampling.rate), state.service)

    def _lacks_chances(self, state: AlarmState, verdicts: int) -> bool:
        """Where chances change with traffic, those of the runs outside the rules must first be seen."""
        sampling = self._config.sampling
        paced = (
            self._rates.get(state.evaluator, sampling.rate) is None or sampling.budget_usd_per_day is not None
        )
        return paced and bool(sampling.rules) and verdicts < _SPELL_VERDICTS

    def _bet(self, state: AlarmState, passed: bool, p_judged: float, share: float, now: float) -> None:
        if state.floor is None or self._lacks_chances(state, state.verdicts):
            return
        state.wealth = bet(
            state.wealth,
            passed=passed,
            p_judged=p_judged,
            p_min=min(*state.least_chances, self._least_set_rate(state)),
            floor=state.floor,
            horizon=self._horizon(state, now),
            share=share,
        )

    def _horizon(self, state: AlarmState, now: float) -> float:
        return self._config.alarm.horizon or _verdicts_a_week(state, now)

    def _given_floor(self, state: AlarmState, *, is_judge: bool) -> float | None:
        """A single number is for judges only: checks pass at quite other rates."""
        given = self._config.alarm.floor
        return given.get(state.evaluator) if isinstance(given, dict) else given if is_judge else None

    def _settle_floor(self, state: AlarmState, now: float, floor: float | None) -> None:
        if floor is None:
            hour = int(now // HOUR)
            # Half of a rejudged sample would give a needlessly low floor for good.
            if state.learnt_floor is None and state.floor_checked != hour and not state.is_behind:
                state.floor_checked, state.learnt_floor = hour, self._learn_floor(state, hour)
            floor = state.learnt_floor
        if floor != state.floor:
            state.floor, state.wealth = floor, NO_WEALTH

    def _totals(self, state: AlarmState, hour: int) -> VerdictTotals:
        hours = range(state.reference_hour, hour)
        return verdict_totals(self._db, state.evaluator, state.version, hours, state.service)

    def _learn_floor(self, state: AlarmState, hour: int) -> float | None:
        """From the hours before this one, once they span a week."""
        passed, failed, first_hour = self._totals(state, hour)
        reference = judge_rate(passed, failed)
        if reference is None or passed.runs + failed.runs < REFERENCE_VERDICTS:
            return None
        return learnt_floor(reference) if hour - first_hour >= _WEEK_HOURS else None


def _remember(state: AlarmState, p_judged: float, now: float, verdicts: int = 1) -> None:
    """A chance is forgotten after two spells, so that a burst of traffic does not slow the alarm for good."""
    current, previous = state.least_chances
    if state.spell_verdicts >= _SPELL_VERDICTS and now - state.spell_started >= HOUR:
        current, previous, state.spell_started, state.spell_verdicts = 1.0, current, now, 0
    state.least_chances = (min(current, p_judged), previous)
    state.verdicts += verdicts
    state.spell_verdicts += verdicts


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
