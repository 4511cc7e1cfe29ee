"""Conversations, with the verdicts on each turn and on the whole."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentlens_otel.model import EvalResult
from agentlens_otel.reading.runs import RunDetails, RunReader, worst_first
from agentlens_otel.redaction import pseudonym
from agentlens_otel.store.conversations import Conversations
from agentlens_otel.store.database import Database
from agentlens_otel.store.results import Results, RunKey, StoredRun
from agentlens_otel.store.turn_reader import TurnReader
from agentlens_otel.store.turns import conversation_of, kept_with, services_of, whole_ending_at

MOST_TURNS = 500


@dataclass(frozen=True, slots=True)
class Turn:
    """One run of a conversation. Its results are those about the run alone."""

    about: RunDetails
    # False for a turn that only waits for its conversation to go idle.
    is_kept: bool

    def to_json(self) -> dict[str, Any]:
        return self.about.to_json()


@dataclass(frozen=True, slots=True)
class WholeResult:
    """A result about the conversation up to one of its turns. Turns are numbered from 1."""

    result: EvalResult
    last_turn: int
    blamed_turn: int | None
    # The conversation went on, and a later result counts in its place.
    is_superseded: bool

    def to_json(self, turns: Sequence[Turn]) -> dict[str, Any]:
        return turns[self.last_turn - 1].about.placed(self.result).to_json() | {
            "last_turn": self.last_turn,
            "blamed_turn": self.blamed_turn,
        }


@dataclass(frozen=True, slots=True)
class ConversationDetails:
    """What is stored of one service's conversation."""

    session_id: str
    service: str
    # Those that use the same id, each for a conversation of its own.
    other_services: Sequence[str]
    turns: Sequence[Turn]
    # Those that count come first, and among them failures.
    results: Sequence[WholeResult]
    # It has turns that have yet to be judged with the rest.
    is_open: bool
    # Some turns are known to be missing here, or were missing when it was judged.
    is_partial: bool
    # Its turns were kept one by one, so there may have been others.
    is_sample: bool

    def to_json(self) -> dict[str, Any]:
        return {
            "session_id": self.session_id,
            "service": self.service or None,
            "other_services": list(self.other_services),
            "open": self.is_open,
            "partial": self.is_partial,
            "sample": self.is_sample,
            "results": [each.to_json(self.turns) for each in self.results],
            "turns": [turn.to_json() for turn in self.turns],
        }


class ConversationReader:
    """Reads conversations by their id."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def get(self, session_id: str, service: str | None = None) -> ConversationDetails | None:
        """Its last MOST_TURNS turns. With no `service`, of the one that used the id last."""
        db = self._db
        services = services_of(db, session_id)
        if not services:
            # Redaction may have stored the id as a hash.
            session_id = pseudonym(session_id)
            services = services_of(db, session_id)
        service = next(iter(services), "") if service is None else service
        found = TurnReader(db).turns_of(session_id, service, MOST_TURNS + 1)
        if not found:
            return None
        shown = found[-MOST_TURNS:]
        turns = self._turns(shown)
        names = [conversation_of(db, each.key) for each in shown]
        states = Conversations(db).named(sorted(set(filter(None, names))))
        wholes = [whole_ending_at(db, each.key) for each in shown]
        counted = max(
            sum(state.turns for state in states),
            sum(whole.turns for whole in wholes if whole and not whole.is_superseded),
        )
        turn_of_step = {
            step.span_id: number for number, each in enumerate(shown, 1) for step in each.run.known_steps()
        }
        results = [
            WholeResult(
                result,
                number,
                turn_of_step.get(result.blamed_span_id) if result.blamed_span_id else None,
                bool(whole and whole.is_superseded),
            )
            for number, (turn, whole) in enumerate(zip(turns, wholes, strict=True), 1)
            for result in turn.about.results
            if result.scope == "conversation"
        ]
        return ConversationDetails(
            session_id,
            service,
            [each for each in services if each != service],
            [_without_whole_results(turn) for turn in turns],
            sorted(results, key=lambda each: (each.is_superseded, worst_first(each.result))),
            is_open=any(state.state == "open" for state in states),
            is_partial=max(counted, len(found)) > len(shown)
            or any(state.is_partial for state in states)
            or any(whole.is_partial for whole in wholes if whole),
            is_sample=any(
                not name and not each.kept.was_certain and each.kept.reason != "offline"
                for name, each in zip(names, shown, strict=True)
            ),
        )

    def with_failed_conversations(self, keys: Iterable[RunKey]) -> list[RunKey]:
        """These runs, and every turn of each conversation whose failure is stored on one of them."""
        results, found = Results(self._db), dict.fromkeys(keys)
        for key in list(found):
            if any(each.scope == "conversation" and each.passed is False for each in results.of_run(key)):
                found |= dict.fromkeys(kept_with(self._db, key))
        return list(found)

    def _turns(self, runs: Sequence[StoredRun]) -> list[Turn]:
        kept = {each.stored.key: each for each in RunReader(self._db).details([run.key for run in runs])}
        return [Turn(kept[run.key], True) if run.key in kept else self._open_turn(run) for run in runs]

    def _open_turn(self, stored: StoredRun) -> Turn:
        waiting = Conversations(self._db).open_turns_of_trace(stored.key[0])
        checks = [check for turn in waiting if turn.stored.key == stored.key for check in turn.checks]
        return Turn(RunDetails(stored, None, sorted(checks, key=worst_first), {}, 0, set(), ()), False)


def _without_whole_results(turn: Turn) -> Turn:
    own = [each for each in turn.about.results if each.scope != "conversation"]
    return replace(turn, about=replace(turn.about, results=own))
