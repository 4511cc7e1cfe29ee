"""Committing checked runs: keeping the sampled and the failed ones, and counting them all."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, groupby

from agentlens_otel.background import describe
from agentlens_otel.emit.metrics import OTHER
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.errors import StoreError
from agentlens_otel.live.conversations import ConversationTracker
from agentlens_otel.live.deciding import Decided, read_whole
from agentlens_otel.live.recorder import AfterCommit, Recorder, committing
from agentlens_otel.live.scheduling import Gaps, Scheduler
from agentlens_otel.model import Run
from agentlens_otel.sampling.choices import Choice
from agentlens_otel.store.counted import note_counted
from agentlens_otel.store.health import NO_CONTENT, UNSAMPLED_WITHOUT_CONTENT
from agentlens_otel.store.hourly import HourlySums
from agentlens_otel.store.results import Kept, RunKey
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.store import Store
from agentlens_otel.store.windows import HOUR
from agentlens_otel.text import one_line

_MAX_SLICES_AN_HOUR = 1000


class Admission:
    """Commits checked runs to the store, so that every run is accounted for under every evaluator."""

    def __init__(
        self,
        store: Store,
        recorder: Recorder,
        monitor: Monitor,
        capture_hint: Callable[[Run], str],
        scheduler: Scheduler,
        conversations: ConversationTracker,
    ) -> None:
        self._store = store
        self._recorder = recorder
        self._monitor = monitor
        self._capture_hint = capture_hint
        self._scheduler = scheduler
        self._conversations = conversations
        self._slices_hour, self._slices = 0.0, set[Slice]()

    def commit(self, decided: Sequence[Decided], now: float, after: AfterCommit) -> list[RunKey]:
        """Gives the runs that were stored. One that trips our own code is shed, and costs only itself."""

        def batch_of(one: Decided) -> tuple[int, float]:
            return id(one.policy), (one.past_time(now) or now) // HOUR

        batches = (list(same) for _, same in groupby(decided, batch_of))
        return [key for batch in batches for key in self._commit_or_shed(batch, now, after)]

    def _commit_or_shed(self, batch: Sequence[Decided], now: float, after: AfterCommit) -> list[RunKey]:
        actions: AfterCommit = []
        try:
            with self._store.db.savepoint():
                kept = self._commit(batch, now, actions)
        except StoreError:
            raise
        except Exception as error:
            if len(batch) > 1:
                return [key for one in batch for key in self._commit_or_shed([one], now, after)]
            trace_id = batch[0].run.trace_id
            self._monitor.notice("admission", f"a run of trace {trace_id} was left out: {describe(error)}")
            after.append(partial(self._recorder.count_runs, batch[0].slice.service, "shed"))
            return []
        after += actions
        return kept

    def _commit(self, batch: Sequence[Decided], now: float, after: AfterCommit) -> list[RunKey]:
        policy, kept, new, sums = batch[0].policy, list[RunKey](), list[Decided](), HourlySums()
        # A batch has one hour, which is all that sums go by.
        past = batch[0].past_time(now)
        at = past or now
        gaps, decisions = Gaps("run", sums, at), Counter[tuple[str, str]]()
        without_content: dict[str, list[Run]] = {}
        choices = self._scheduler.sample(policy, [one.candidate for one in batch], now, after)
        keeps = [
            choice.is_hit or one.checked.check_failed for one, choice in zip(batch, choices, strict=True)
        ]
        read_whole([one.run for one in compress(batch, keeps)])
        for one, choice, is_kept in zip(batch, choices, keeps, strict=True):
            one.slice = self._bounded(one.slice, at)
            if is_kept:
                if not self._keep(one, choice, now, after):
                    policy.sampler.budget.reserve(-choice.reserved_usd, now)
                    continue
                kept.append((one.run.trace_id or "", one.run.span_id or ""))
            new.append(one)
            if one.run.lacks_content:
                without_content.setdefault(one.slice.service, []).append(one.run)
                if choice.decision == "unsampled":
                    after.append(partial(self._monitor.tally, UNSAMPLED_WITHOUT_CONTENT, 1, past))
            decisions[one.slice.service, choice.decision] += 1
            gaps.add(one.slice, one.checked, choice, one.upstream if choice.is_lacking else None)
            if policy.evaluators.judges_conversations:
                self._conversations.add_turn(one, choice.wanted, now, after)
        results = ((one.slice, result) for one in new for result in one.checked.results)
        self._recorder.count_checks(results, sums, at, after)
        self._recorder.watch_checks(policy, new, at, after)
        self._recorder.count_left_out(gaps.left_out, sums, at, after)
        sums.write(self._store.db)
        note_counted(self._store.db, (one.run for one in new), at)
        if any(one.checked.check_failed for one in new):
            after.append(partial(self._recorder.group_failures, now))
        after += [partial(self._recorder.count_runs, *key, count, past) for key, count in decisions.items()]
        for service, runs in without_content.items():
            self._tell_of_no_content(service, runs, past, after)
        return kept

    def _tell_of_no_content(
        self, service: str, runs: Sequence[Run], past: float | None, after: AfterCommit
    ) -> None:
        """Sampled or not: at a low rate it could be days before one of them is."""
        kind, hint = NO_CONTENT + service, self._capture_hint(runs[-1])
        whose = f" in {one_line(service, 100)}" if service else ""
        self._monitor.notice(kind, f"content capture is off{whose}, so there is nothing to judge: {hint}")
        after.append(partial(self._monitor.tally, kind, len(runs), past))

    def _bounded(self, part: Slice, now: float) -> Slice:
        """An id used as an agent's name would add rows to the hourly sums with every run."""
        if self._slices_hour != now // 3600:
            self._slices_hour, self._slices = now // 3600, set()
        if len(self._slices) < _MAX_SLICES_AN_HOUR:
            self._slices.add(part)
        if part in self._slices:
            return part
        return Slice(OTHER, OTHER, tuple((name, OTHER) for name, _ in part.dimensions))

    def _keep(self, one: Decided, choice: Choice, now: float, after: AfterCommit) -> bool:
        """False if the run was handled before."""
        checked, upstream = one.checked, one.upstream
        kept = Kept(
            "sampled" if choice.is_hit else "check_failed" if choice.probability else "check_failed_only",
            # A run that fails a check is certain to be kept.
            (upstream or 1) if checked.check_failed else choice.probability * (upstream or 1),
            choice.shared_chance(upstream or 1),
            checked.check_failed,
            choice.chances(upstream or 1),
        )
        stored = one.stored(kept, now)
        if not self._store.results.add_run(stored):
            return False
        if upstream is None:
            after.append(partial(self._monitor.tally, "runs.upstream_unknown", 1, one.past_time(now)))
        self._recorder.keep_checks(stored, checked.results, now)
        if choice.is_hit:
            self._scheduler.schedule(one.policy, stored, checked, choice, upstream or 1, now, after)
        return True

    def keep_outside_rates(self, one: Decided, now: float) -> None:
        """Keep and judge a handled run whether it was sampled or not, as after a user's complaint."""
        results, candidate = self._store.results, one.candidate
        stored = one.stored(Kept("feedback", check_failed=one.checked.check_failed), now)
        with committing() as after, self._store.db.transaction():
            self._store.ledger.lock()
            if results.add_run(stored):
                self._recorder.keep_checks(stored, one.checked.results, now)
            candidate.judges = self._scheduler.yet_to_see(stored, candidate.judges)
            self._scheduler.schedule_outside_rates(one.policy, stored, candidate, now, after)
