"""Holding every turn of a conversation until it is idle, and then sampling it as a whole."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.evaluators.evaluator_set import Checked
from agentlens_otel.live.deciding import Decided
from agentlens_otel.live.policy import Policy
from agentlens_otel.live.recorder import AfterCommit, Recorder, committing
from agentlens_otel.live.scheduling import Gaps, Scheduler
from agentlens_otel.sampling.choices import Candidate, Choice
from agentlens_otel.store.chances import TargetProbabilities
from agentlens_otel.store.conversations import ConversationState, OpenTurn, thread_of
from agentlens_otel.store.database import chunks
from agentlens_otel.store.hourly import HourlySums
from agentlens_otel.store.results import Kept, KeptFor, RunKey, StoredRun
from agentlens_otel.store.store import Store
from agentlens_otel.store.turn_reader import as_conversation

_AT_ONCE = 50
_BYTES_AT_ONCE = 8 * 2**20
_REMEMBERED = 10_000


@dataclass(frozen=True, slots=True)
class _Closing:
    """A conversation that is about to be sampled."""

    state: ConversationState
    open_turns: Sequence[OpenTurn]
    keys: Sequence[RunKey]
    # Its last turn, with the whole conversation as its run.
    stored: StoredRun
    is_partial: bool
    checked: Checked

    @property
    def candidate(self) -> Candidate:
        state, judges = self.state, [judge.name for judge in self.checked.judges]
        return Candidate(
            self.stored.run,
            self.checked.check_failed,
            judges,
            state.name,
            state.wanted,
            state.probabilities,
        )


class ConversationTracker:
    """Follows conversations in the store, so that any process may add a turn and any may close one."""

    def __init__(self, store: Store, scheduler: Scheduler, recorder: Recorder, monitor: Monitor) -> None:
        self._store = store
        self._scheduler = scheduler
        self._recorder = recorder
        self._monitor = monitor
        # Those that this process has lately added to, for a flush.
        self._own: OrderedDict[str, None] = OrderedDict()

    def add_turn(self, one: Decided, wanted: TargetProbabilities, now: float, after: AfterCommit) -> None:
        """Call inside the transaction that commits the run."""
        stored = one.stored(Kept(check_failed=one.checked.check_failed), now)
        name = self._store.conversations.add_turn(
            stored,
            one.checked.results,
            wanted,
            max_turns=one.policy.config.limits.conversation_turns,
            idle=one.policy.config.assembly.conversation_idle,
            # A sampler before us drops whole traces, and so some of the turns.
            has_gaps=bool(one.run.session_id) and (one.upstream or 1) < 1,
            thread=thread_of(stored.run),
            is_import=one.policy.is_import,
        )
        if name:
            after.append(partial(self._remember, name))

    def _remember(self, name: str) -> None:
        self._own[name] = None
        if len(self._own) > _REMEMBERED:
            self._own.popitem(last=False)

    def close_idle(self, policy: Policy, now: float) -> bool:
        """One batch. False if none was idle."""
        since, conversations = now - policy.config.assembly.conversation_idle, self._store.conversations
        # Looking first keeps off the write lock.
        if not (policy.evaluators.judges_conversations and conversations.idle(since, now, 1)):
            return False
        with committing() as after, self._store.db.transaction():
            self._store.ledger.lock()
            batch, size = [], 0
            for state in conversations.idle(since, now, _AT_ONCE):
                if size < _BYTES_AT_ONCE:
                    batch.append(state)
                    size += state.bytes
            self._sample(policy, batch, now, after)
            for state in batch:
                conversations.drop_open_turns(state.name)
                conversations.put(replace(state, state="closed", bytes=0, last_arrival=now))
        return True

    def close_imported(self, policy: Policy, threads: Sequence[str], now: float) -> list[RunKey]:
        """These have had their last turn. Gives the last runs of those that were kept."""
        kept, conversations = list[RunKey](), self._store.conversations
        for thread in threads:
            if not conversations.importing(thread):
                continue
            with committing() as after, self._store.db.transaction():
                self._store.ledger.lock()
                for state in conversations.importing(thread):
                    state.state = "open"
                    self._sample(policy, [state], now, after)
                    conversations.drop_open_turns(state.name)
                    conversations.put(replace(state, state="closed", bytes=0))
                    kept += conversations.latest_kept(state.name)
        return kept

    def flush(self, policy: Policy, now: float) -> list[RunKey]:
        """Sample this process's conversations now. They keep their turns, as they may well go on.

        Gives the last runs of those that were kept.
        """
        kept, conversations = list[RunKey](), self._store.conversations
        for names in chunks(list(self._own.copy()), _AT_ONCE):
            with committing() as after, self._store.db.transaction():
                self._store.ledger.lock()
                states = [state for state in conversations.named(names) if state.state == "open"]
                self._sample(policy, states, now, after)
                for state in states:
                    conversations.put(replace(state, state="flushed"))
                kept += [key for name in names for key in conversations.latest_kept(name)]
            for name in names:
                self._own.pop(name, None)
        return kept

    def keep_within_limits(self, policy: Policy, now: float) -> None:
        conversations, config = self._store.conversations, policy.config
        excess = conversations.usage()[1] - config.limits.conversations_mb * 2**20
        if excess > 0 and conversations.hurry_oldest(excess, now - config.assembly.conversation_idle):
            self._monitor.notice(
                "conversations",
                "limits.conversations_mb is reached, so the quietest conversations are taken for idle early",
            )
        if not policy.evaluators.judges_conversations:
            # The judge that they waited for was removed, unless another process on this store has it.
            for state in conversations.idle(
                now - config.assembly.conversation_idle - config.judge.max_age, 2.0**40, 1000
            ):
                with self._store.db.transaction():
                    conversations.drop_open_turns(state.name)
                    conversations.put(replace(state, state="closed", bytes=0))

    def complain(self, policy: Policy, trace_id: str, now: float) -> bool:
        """Have the open conversation that this trace is in judged. False if there is none."""
        turns = self._store.conversations.open_turns_of_trace(trace_id)
        if turns:
            with committing() as after, self._store.db.transaction():
                self._store.ledger.lock()
                self._store.conversations.note_complaint(trace_id)
                self._keep_turns(turns, "feedback", now)
                # One that a flush has kept may have been sampled for some of its judges only.
                for state in self._store.conversations.of_trace(trace_id):
                    if state.state == "flushed" and (each := self._read(policy, state)):
                        unseen = self._scheduler.yet_to_see(each.stored, each.candidate.judges)
                        self._judge_outside_rates(policy, each, unseen, now, after)
        return bool(turns)

    def _sample(
        self, policy: Policy, states: Sequence[ConversationState], now: float, after: AfterCommit
    ) -> None:
        batch = [each for state in states if state.state == "open" and (each := self._read(policy, state))]
        if not batch:
            return
        choices = self._scheduler.sample(policy, [each.candidate for each in batch], now, after)
        # An import closes them one at a time, each under the time of its last turn.
        sums, at = HourlySums(), batch[0].stored.at if policy.is_import else now
        gaps = Gaps("conversation", sums, at)
        for each, choice in zip(batch, choices, strict=True):
            if not each.state.was_closed:
                gaps.add(each.stored.slice, each.checked, choice)
                labels = {"service": each.stored.slice.service, "decision": choice.decision}
                after.append(partial(self._monitor.metrics.add, "conversations", 1, labels))
                after.append(
                    partial(self._monitor.tally, "conversations", 1, at if policy.is_import else None)
                )
            # It may have been kept for a judge that no longer samples it, whose verdict is out of date.
            was_kept = each.state.was_closed and self._store.conversations.latest_kept(each.state.name)
            chances = {key: chance.probability for key, chance in choice.samples.items()}
            each.state.probabilities = {**each.state.probabilities, **chances}
            if choice.is_hit or each.state.has_complaint or was_kept:
                self._keep(policy, each, choice, now, after)
        self._recorder.count_left_out(gaps.left_out, sums, at, after)
        sums.write(self._store.db)

    def _read(self, policy: Policy, state: ConversationState) -> _Closing | None:
        """None if all its turns have been forgotten."""
        open_turns = self._store.conversations.open_turns(state.name)
        kept = self._store.turns.kept_turns(state.name) if state.was_closed else []
        turns = {each.key: each for each in (*kept, *(turn.stored for turn in open_turns))}
        if not turns:
            return None
        first = min(turns.values(), key=lambda each: each.order)
        is_partial = (
            bool(state.is_partial)
            or len(turns) < state.turns
            or (not first.run.history and self._store.conversations.missed_a_turn_of(first))
        )
        stored = as_conversation([*turns.values()], partial=is_partial)
        checked = policy.evaluators.select_for_conversation(stored.run, check_failed=stored.kept.check_failed)
        return _Closing(state, open_turns, [*turns], stored, is_partial, checked)

    def _keep(self, policy: Policy, each: _Closing, choice: Choice, now: float, after: AfterCommit) -> None:
        store, name, stored = self._store, each.state.name, each.stored
        of_conversations = {
            judge.name for judge in policy.evaluators.judges.values() if judge.scope == "conversation"
        }
        for key in store.conversations.latest_kept(name):
            # It has resumed, and only its last verdict counts.
            for job in store.jobs.of_runs([key]):
                if job.evaluator in of_conversations:
                    store.cancel(job, now)
            store.results.take_out_of_rates(key, "conversation")
        self._keep_turns(each.open_turns, "conversation", now)
        store.conversations.keep(
            name, each.keys, stored.key, each.is_partial, choice.shared_chance(), choice.chances()
        )
        if choice.is_hit:
            self._scheduler.schedule(policy, stored, each.checked, choice, 1, now, after)
        if each.state.has_complaint:
            missed = [name for one in choice.samples.values() if not one.is_hit for name in one.judges]
            self._judge_outside_rates(policy, each, missed, now, after)

    def _judge_outside_rates(
        self, policy: Policy, each: _Closing, judges: Sequence[str], now: float, after: AfterCommit
    ) -> None:
        candidate = replace(each.candidate, judges=judges)
        self._scheduler.schedule_outside_rates(policy, each.stored, candidate, now, after)

    def _keep_turns(self, turns: Sequence[OpenTurn], reason: KeptFor, now: float) -> None:
        for stored, checks in sorted(turns, key=lambda turn: turn.stored.order):
            stored = replace(stored, kept=Kept(reason, check_failed=stored.kept.check_failed))
            if self._store.results.add_run(stored):
                self._recorder.keep_checks(stored, checks, now)
