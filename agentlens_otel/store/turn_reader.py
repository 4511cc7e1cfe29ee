"""Reading a stored run together with the other turns of its conversation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentlens_otel.model import Conversation, Message, Run, Scope
from agentlens_otel.model.conversation import exchanges
from agentlens_otel.store.database import Database
from agentlens_otel.store.results import (
    OPEN_TURN_COLUMNS,
    RUN_COLUMNS,
    Results,
    RunKey,
    StoredRun,
    run_from_row,
)
from agentlens_otel.store.turns import conversation_of
from agentlens_otel.text import storable

ONLY_A_SAMPLE = "Only a sample of the earlier turns was kept."
_HISTORY_TURNS = 50
# The first turn of a conversation is among the first few to arrive.
_FIRST_ARRIVALS = 10
_TURNS_ARRIVING_LATER = 200


def as_conversation(turns: Sequence[StoredRun], *, partial: bool) -> StoredRun:
    """The last turn, with the whole conversation in place of its run."""
    ordered = sorted(turns, key=lambda stored: stored.order)
    last = ordered[-1]
    attributes = {key: value for stored in ordered for key, value in (stored.attributes or {}).items()}
    conversation = Conversation.of((stored.run for stored in ordered), partial=partial)
    return replace(
        last,
        run=replace(conversation, attributes={**last.resource, **attributes}),
        kept=last.kept._replace(check_failed=any(stored.kept.check_failed for stored in ordered)),
        attributes=attributes,
    )


class TurnReader:
    """Puts stored turns together: as a conversation, or as the history of one run."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def subject(self, key: RunKey, scope: Scope) -> Run | None:
        """What a judge of this scope is shown for the run with this key."""
        stored = self.stored_subject(key, scope)
        return stored.run if stored else None

    def stored_subject(self, key: RunKey, scope: Scope) -> StoredRun | None:
        stored = Results(self._db).run(key)
        if stored is None:
            return None
        return self._conversation_up_to(stored) if scope == "conversation" else self._with_history(stored)

    def _conversation_up_to(self, last: StoredRun) -> StoredRun:
        sql = (
            "SELECT conversation, turns, is_partial FROM kept_conversations WHERE trace_id = ? AND "
            "span_id = ?"
        )
        for name, count, is_partial in self._db.query(sql, last.key):
            others = [each for each in self.kept_turns(name) if each.order < last.order]
            return as_conversation([*others, last], partial=bool(is_partial) or len(others) + 1 < count)
        return as_conversation([last], partial=False)

    def kept_turns(self, conversation: str) -> list[StoredRun]:
        rows = self._db.query(
            f"SELECT {RUN_COLUMNS} FROM kept_turns t CROSS JOIN runs u"
            " WHERE t.conversation = ? AND u.trace_id = t.trace_id AND u.span_id = t.span_id",
            [conversation],
        )
        return list(map(run_from_row, rows))

    def opening(self, key: RunKey) -> str | None:
        """The first request of the kept conversation that this run is a turn of."""
        rows = self._db.query(
            f"SELECT {RUN_COLUMNS} FROM kept_turns mine CROSS JOIN kept_turns t CROSS JOIN runs u"
            " WHERE mine.trace_id = ? AND mine.span_id = ? AND t.conversation = mine.conversation"
            " AND u.trace_id = t.trace_id AND u.span_id = t.span_id ORDER BY u.at + 0, u.id LIMIT ?",
            [*key, _FIRST_ARRIVALS],
        )
        turns = sorted(map(run_from_row, rows), key=lambda stored: stored.order)
        return next(filter(None, (each.run.input for each in turns)), None)

    def turns_of(self, session_id: str, service: str, limit: int) -> list[StoredRun]:
        """The last turns with this conversation id that are kept or still open, in order."""
        return self._turns(session_id, service, "ORDER BY at + 0 DESC LIMIT ?", [limit])[-limit:]

    def _turns(self, session_id: str, service: str, clauses: str, values: Sequence[Any]) -> list[StoredRun]:
        found: dict[RunKey, StoredRun] = {}
        for table, columns in (("open_turns", OPEN_TURN_COLUMNS), ("runs", RUN_COLUMNS)):
            sql = f"SELECT {columns} FROM {table} WHERE session_id = ? AND service = ? {clauses}"
            rows = self._db.query(sql, [storable(session_id), service, *values])
            found |= {stored.key: stored for stored in map(run_from_row, rows)}
        return sorted(found.values(), key=lambda stored: stored.order)

    def history(self, stored: StoredRun) -> tuple[Sequence[Message], bool]:
        """The earlier turns in its spans, or else those that we keep, and whether these are only a sample."""
        run = stored.run
        if run.history or not run.session_id or stored.kept.reason == "offline":
            return run.history, False
        # Turns are stored in order of arrival, so some that came with it or after it may be earlier.
        near = [
            turn
            for side, limit in (("<", _HISTORY_TURNS), (">=", _TURNS_ARRIVING_LATER))
            for turn in self._turns(
                run.session_id,
                stored.slice.service,
                f"AND at + 0 {side} ? ORDER BY abs(at - ?) LIMIT ?",
                [stored.at, stored.at, limit],
            )
        ]
        earlier = sorted((each for each in near if each.order < stored.order), key=lambda each: each.order)
        is_sample = (
            bool(earlier)
            and any(not each.kept.was_certain for each in near)
            and not conversation_of(self._db, stored.key)
        )
        return exchanges(each.run for each in earlier[-_HISTORY_TURNS:]), is_sample

    def _with_history(self, stored: StoredRun) -> StoredRun:
        history, is_sample = self.history(stored)
        history = [Message("note", ONLY_A_SAMPLE), *history] if is_sample else history
        return replace(stored, run=stored.run.replace(history=history))
