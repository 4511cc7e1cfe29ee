"""Conversations that are still going on, and those that were kept for the judges."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, fields, replace
from typing import Literal, NamedTuple

from agentlens_otel.model import EvalResult, Run
from agentlens_otel.store.chances import Chances, TargetProbabilities, chances_text
from agentlens_otel.store.database import Database, Row, marks
from agentlens_otel.store.results import OPEN_TURN_COLUMNS, RunKey, StoredRun, run_from_row
from agentlens_otel.text import storable

# One part of a conversation is read into memory whole.
_PART_BYTES = 16 * 2**20
_OF_RUN = "trace_id = ? AND span_id = ?"


@dataclass(slots=True)
class ConversationState:
    """A row of `conversations`. The migration explains its columns."""

    name: str
    state: Literal["open", "flushed", "importing", "closed"] = "open"
    last_arrival: float = 0
    turns: int = 0
    bytes: int = 0
    is_partial: int = 0
    has_complaint: int = 0
    wanted: TargetProbabilities = TargetProbabilities()  # noqa: RUF009 - a tuple, so safe to share
    probabilities: Mapping[str, float] = field(default_factory=dict)

    @property
    def was_closed(self) -> bool:
        """Whether it has been through the sampler before."""
        return bool(self.probabilities)


def _state(row: Row) -> ConversationState:
    wanted, probabilities = map(json.loads, row[-2:])
    return replace(
        ConversationState(*row[:-2]), wanted=TargetProbabilities(*wanted), probabilities=probabilities
    )


class OpenTurn(NamedTuple):
    stored: StoredRun
    checks: list[EvalResult]


_COLUMNS = ", ".join(each.name for each in fields(ConversationState))
_UPDATES = ", ".join(f"{each.name} = excluded.{each.name}" for each in fields(ConversationState)[1:])


def thread_of(run: Run) -> str:
    """A run with no conversation id is a conversation of one."""
    identity = (
        [run.service, run.session_id] if run.session_id else [run.trace_id or "", run.span_id or "", None]
    )
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]


def first_part(thread: str) -> str:
    return f"{thread}/{0:09}"


def _checks_text(checks: Sequence[EvalResult]) -> str:
    documents = [
        {name: value for name, value in each.to_json().items() if name != "outcome"} for each in checks
    ]
    return json.dumps(documents, default=str)


class Conversations:
    """Keeps each conversation's state and turns. Change them in a transaction, with the ledger locked."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add_turn(
        self,
        stored: StoredRun,
        checks: Sequence[EvalResult],
        wanted: TargetProbabilities,
        *,
        max_turns: int,
        has_gaps: bool,
        idle: float,
        thread: str,
        is_import: bool = False,
    ) -> str | None:
        """Gives the conversation's name, unless the turn was there already."""
        state, run = self._state_for(thread, stored.at - idle, max_turns), stored.run
        # Each turn repeats those before it, which we have.
        document = json.dumps((run.replace(history=()) if state.bytes else run).to_json(), default=str)
        values = [
            *stored.key,
            state.name,
            *(each and storable(each) for each in (run.session_id, run.user_id)),
            document,
            stored.at,
            *stored.slice.columns(),
            *(json.dumps(each, default=str) for each in (stored.resource, stored.attributes)),
            int(stored.kept.check_failed),
            _checks_text(checks),
        ]
        if not self._db.execute(
            f"INSERT INTO open_turns VALUES ({marks(values)}) ON CONFLICT DO NOTHING", values
        ):
            return None
        # An imported turn is long idle, so its conversation is kept from other processes until the import
        # closes it. One that is going on now stays theirs.
        is_going_on = bool(state.turns) and state.state in ("open", "flushed")
        state.state = "importing" if is_import and not is_going_on else "open"
        state.turns, state.wanted = state.turns + 1, state.wanted.highest(wanted)
        state.bytes += sum(len(each) for each in values if isinstance(each, str))
        state.is_partial |= has_gaps
        # One that no further turn can join is idle at once.
        arrival = stored.at if run.session_id else stored.at - idle
        state.last_arrival = max(arrival, state.last_arrival) if is_import else arrival
        self.put(state)
        return state.name

    def _state_for(self, thread: str, idle_since: float, max_turns: int) -> ConversationState:
        latest = self._select("name > ? AND name < ? ORDER BY name DESC LIMIT 1", [thread, f"{thread}~"])
        if not latest:
            return ConversationState(first_part(thread))
        [state] = latest
        if state.turns < max_turns and state.bytes < _PART_BYTES:
            return state
        state.last_arrival = min(state.last_arrival, idle_since)
        self.put(state)
        return ConversationState(f"{thread}/{int(state.name[-9:]) + 1:09}", is_partial=1)

    def put(self, state: ConversationState) -> None:
        values = [*astuple(state)[:-2], json.dumps(state.wanted), json.dumps(state.probabilities)]
        self._db.execute(
            f"INSERT INTO conversations ({_COLUMNS}) VALUES ({marks(values)})"
            f" ON CONFLICT (name) DO UPDATE SET {_UPDATES}",
            values,
        )

    def _select(self, condition: str, values: Sequence[object]) -> list[ConversationState]:
        rows = self._db.query(f"SELECT {_COLUMNS} FROM conversations WHERE {condition}", values)
        return list(map(_state, rows))

    def named(self, names: Sequence[str]) -> list[ConversationState]:
        return self._select(f"name IN ({marks(names)})", names) if names else []

    def importing(self, thread: str) -> list[ConversationState]:
        return self._select("name > ? AND name < ? AND state || '' = 'importing'", [thread, f"{thread}~"])

    def idle(self, since: float, now: float, limit: int) -> list[ConversationState]:
        """Those with no turn after `since`, or with one from a clock that was far ahead."""
        return [
            state
            for condition, bound in (("last_arrival <= ?", since), ("last_arrival > ?", 2 * now - since + 60))
            for state in self._select(f"state IN ('open', 'flushed') AND {condition} LIMIT ?", [bound, limit])
        ]

    def usage(self) -> tuple[int, int]:
        """How many have turns waiting, and the bytes of those."""
        sql = "SELECT count(*), sum(bytes) FROM conversations WHERE state IN ('open', 'flushed')"
        [(count, size)] = self._db.query(sql)
        return count, int(size or 0)

    def hurry_oldest(self, excess_bytes: float, idle_since: float) -> int:
        """Take the longest quiet for idle, until that frees this much. Gives how many."""
        names = []
        for state in self._select("state IN ('open', 'flushed') ORDER BY last_arrival LIMIT 5000", []):
            if excess_bytes > 0:
                names.append([min(state.last_arrival, idle_since), state.name])
                excess_bytes -= state.bytes
        self._db.execute_many("UPDATE conversations SET last_arrival = ? WHERE name = ?", names)
        return len(names)

    def open_turns(self, name: str) -> list[OpenTurn]:
        return self._turns("conversation = ?", name)

    def open_turns_of_trace(self, trace_id: str) -> list[OpenTurn]:
        return self._turns("trace_id = ?", trace_id)

    def _turns(self, condition: str, value: str) -> list[OpenTurn]:
        rows = self._db.query(
            f"SELECT {OPEN_TURN_COLUMNS}, checks FROM open_turns WHERE {condition}", [value]
        )
        return [
            OpenTurn(run_from_row(row[:-1]), [EvalResult(**each) for each in json.loads(row[-1])])
            for row in rows
        ]

    def drop_open_turns(self, name: str) -> None:
        self._db.execute("DELETE FROM open_turns WHERE conversation = ?", [name])

    def note_complaint(self, trace_id: str) -> None:
        """One that was passed over in a flush is looked at again."""
        self._db.execute(
            "UPDATE conversations SET has_complaint = 1, state = CASE WHEN EXISTS (SELECT 1 FROM"
            " kept_conversations k WHERE k.conversation = conversations.name) THEN state ELSE 'open' END"
            " WHERE name IN (SELECT conversation FROM open_turns WHERE trace_id = ?)",
            [trace_id],
        )

    def of_trace(self, trace_id: str) -> list[ConversationState]:
        return self._select("name IN (SELECT conversation FROM open_turns WHERE trace_id = ?)", [trace_id])

    def missed_a_turn_of(self, turn: StoredRun) -> bool:
        """Whether a run of its conversation was stored while no evaluator followed conversations."""
        untracked = "NOT EXISTS (SELECT 1 FROM {} t WHERE t.trace_id = u.trace_id AND t.span_id = u.span_id)"
        return bool(turn.run.session_id) and bool(
            self._db.query(
                "SELECT 1 FROM runs u WHERE session_id = ? AND service = ?"
                f" AND coalesce(kept_for, '') <> 'offline' AND {untracked.format('open_turns')}"
                f" AND {untracked.format('kept_turns')} LIMIT 1",
                [storable(turn.run.session_id or ""), turn.slice.service],
            )
        )

    def any_kept(self) -> bool:
        return bool(self._db.query("SELECT 1 FROM kept_conversations LIMIT 1"))

    def latest_kept(self, name: str) -> list[RunKey]:
        sql = "SELECT trace_id, span_id FROM kept_conversations WHERE conversation = ? AND is_latest = 1"
        return self._db.query(sql, [name])

    def keep(
        self,
        name: str,
        turns: Sequence[RunKey],
        last: RunKey,
        partial: bool,
        probability: float | None,
        chances: Chances | None,
    ) -> None:
        """Its turns are in `runs` by now."""
        db = self._db
        db.execute_many(
            "INSERT INTO kept_turns VALUES (?, ?, ?) ON CONFLICT DO NOTHING", [(*key, name) for key in turns]
        )
        db.execute(
            "UPDATE kept_conversations SET is_latest = 0, sample_probability = NULL, chances = NULL"
            " WHERE conversation = ?",
            [name],
        )
        db.execute(f"DELETE FROM kept_conversations WHERE {_OF_RUN}", last)
        db.execute(
            "INSERT INTO kept_conversations VALUES (?, ?, ?, ?, ?, 1, ?, ?)",
            [*last, name, len(turns), int(partial), probability, chances_text(chances)],
        )

    def was_judged(self, last: RunKey, evaluator: str, version: str) -> bool:
        """Whether this version gave a verdict on the conversation before it resumed."""
        return bool(
            self._db.query(
                "SELECT 1 FROM kept_turns mine CROSS JOIN kept_conversations k CROSS JOIN results r"
                " WHERE mine.trace_id = ? AND mine.span_id = ? AND k.conversation = mine.conversation"
                " AND r.trace_id = k.trace_id AND r.span_id = k.span_id AND r.evaluator = ? AND r.version = ?"
                " AND r.outcome || '' IN ('pass', 'fail', 'classified') LIMIT 1",
                [*last, evaluator, version],
            )
        )

    def expire(self, before: float) -> None:
        # The import that they waited for was never finished.
        for state in self._select("state = 'importing' AND last_arrival < ? LIMIT 1000", [before]):
            with self._db.transaction():
                self.drop_open_turns(state.name)
                self.put(replace(state, state="closed", bytes=0))
        old = "FROM conversations WHERE state = 'closed' AND last_arrival < ?"
        if self._db.query(f"SELECT 1 {old} LIMIT 1", [before]):
            self._db.execute(
                f"DELETE FROM conversations WHERE name IN (SELECT name {old} LIMIT 20000)", [before]
            )
