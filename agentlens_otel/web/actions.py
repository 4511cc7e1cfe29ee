"""Every change that the pages make to the store. No other module of the pages may import the store."""

from collections.abc import Sequence
from dataclasses import replace

from agentlens_otel.calibration.tuning import Tuner
from agentlens_otel.calibration.tuning_runs import TuningRuns
from agentlens_otel.config import Config
from agentlens_otel.errors import InputError
from agentlens_otel.live.feedback import read_feedback
from agentlens_otel.redaction import Redactor
from agentlens_otel.review.queue import ReviewQueue
from agentlens_otel.review.rubrics import carry_over
from agentlens_otel.store.conversations import Conversations
from agentlens_otel.store.database import Database
from agentlens_otel.store.feedback import Feedbacks
from agentlens_otel.store.labels import Labels
from agentlens_otel.store.marks import Mark, Marks
from agentlens_otel.store.problems import STATES, Problems
from agentlens_otel.store.rates import Version
from agentlens_otel.store.results import Results, RunKey
from agentlens_otel.store.search import SearchIndex
from agentlens_otel.store.windows import Window
from agentlens_otel.text import one_line

# Each button of the inbox, with the mark that it is about and whether it sets that mark or clears it.
MARK_ACTIONS: dict[str, tuple[Mark, bool]] = {
    "handle": ("handled", True),
    "reopen": ("handled", False),
    "add": ("dataset", True),
    "remove": ("dataset", False),
}


class Actions:
    """Writes marks, draws, labels, feedback and the search index. Reading is the `StoreReader`'s job."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.tunings = TuningRuns()

    def mark(self, action: str, keys: Sequence[RunKey], now: float, batch: str | None = None) -> None:
        """`action` is a key of MARK_ACTIONS. `batch` is a name under which new marks can be undone."""
        (mark, is_set), marks = MARK_ACTIONS[action], Marks(self._db)
        if not is_set:
            marks.remove(mark, keys)
            return
        with self._db.transaction():
            if mark == "dataset":
                self._keep_open_turns(keys, now)
            marks.add(mark, keys, batch)

    def undo_marks(self, batch: str) -> None:
        Marks(self._db).undo(batch)

    def _keep_open_turns(self, keys: Sequence[RunKey], now: float) -> None:
        """They would otherwise be deleted, should their conversation not be sampled."""
        results = Results(self._db)
        for key in keys:
            for stored, checks in Conversations(self._db).open_turns_of_trace(key[0]):
                kept = stored.kept._replace(reason="conversation")
                if stored.key == key and results.add_run(replace(stored, kept=kept)):
                    for check in checks:
                        results.add_result(stored, check, now)

    def draw(self, judge: Version, count: int, window: Window) -> None:
        self._queue(judge).draw(count, window)

    def label(
        self,
        judge: Version,
        key: RunKey,
        text: str,
        now: float,
        labeller: str,
        *,
        by_hand: bool,
        note: str | None,
        redactor: Redactor,
    ) -> None:
        queue = self._queue(judge)
        if queue.verdict(key).passed is None:
            raise InputError(
                f"{judge.evaluator} gave no verdict on this run, so a label would calibrate nothing"
            )
        queue.label(key, text, now, labeller=labeller, by_hand=by_hand, note=note, redactor=redactor)

    def open_next(
        self, judge: Version, labeller: str, window: Window, now: float, wanted: RunKey
    ) -> RunKey | None:
        return self._queue(judge).open_next(labeller, window, now, wanted)

    def rename_labeller(self, old: str, new: str) -> None:
        Labels(self._db).rename(old, new)

    def carry_labels_over(self, judge: Version) -> None:
        carry_over(self._db, judge.evaluator, judge.version)

    def tuner(self, config: Config, evaluator: str) -> Tuner:
        """It asks no model until `tunings` starts it."""
        return Tuner(self._db, config, evaluator)

    def remove_label(self, judge: Version, key: RunKey, labeller: str) -> None:
        self._queue(judge).undo(key, labeller=labeller)

    def add_feedback(self, body: bytes, redactor: Redactor, now: float) -> None:
        Feedbacks(self._db).put(read_feedback(body, redactor, now))

    def change_problem(self, problem_id: str, action: str, now: float, *, name: str, into: str) -> None:
        """`action` is `rename`, `merge`, or the state to put it in."""
        problems = Problems(self._db)
        with self._db.transaction():
            problems.lock()
            problem, target = problems.get(problem_id), problems.get(into)
            if problem and target and action == "merge":
                problems.merge(problem, target)
            elif problem and name and action == "rename":
                problems.put(replace(problem, name=one_line(name, 160)))
            elif problem and (state := next((each for each in STATES if each == action), None)):
                problems.put(replace(problem, state=state, resolved_at=now if action == "resolved" else None))
            else:
                raise InputError("give a new name, a problem to merge it into, or a state")

    def index_some_runs(self) -> bool:
        """Add one batch of runs to the search index. False if none was waiting."""
        return SearchIndex(self._db).catch_up()

    def _queue(self, judge: Version) -> ReviewQueue:
        return ReviewQueue(self._db, judge.evaluator, judge.version)
