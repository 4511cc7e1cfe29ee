"""Every change that the pages make to the store. No other module of the pages may import the store."""

from collections.abc import Iterable

from agentlens_otel.errors import InputError
from agentlens_otel.live.feedback import read_feedback
from agentlens_otel.redaction import Redactor
from agentlens_otel.review.queue import ReviewQueue
from agentlens_otel.store.database import Database
from agentlens_otel.store.feedback import Feedbacks
from agentlens_otel.store.marks import Mark, Marks
from agentlens_otel.store.rates import Version
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.search import SearchIndex
from agentlens_otel.store.windows import Window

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

    def mark(self, action: str, keys: Iterable[RunKey]) -> None:
        """`action` is a key of MARK_ACTIONS."""
        (mark, is_set), marks = MARK_ACTIONS[action], Marks(self._db)
        (marks.add if is_set else marks.remove)(mark, keys)

    def draw(self, judge: Version, count: int, window: Window) -> None:
        self._queue(judge).draw(count, window)

    def label(
        self, judge: Version, key: RunKey, text: str, now: float, labeller: str, *, by_hand: bool
    ) -> None:
        queue = self._queue(judge)
        if queue.verdict(key).passed is None:
            raise InputError(
                f"{judge.evaluator} gave no verdict on this run, so a label would calibrate nothing"
            )
        queue.label(key, text, now, labeller=labeller, by_hand=by_hand)

    def remove_label(self, judge: Version, key: RunKey, labeller: str) -> None:
        self._queue(judge).undo(key, labeller=labeller)

    def add_feedback(self, body: bytes, redactor: Redactor, now: float) -> None:
        Feedbacks(self._db).put(read_feedback(body, redactor, now))

    def index_some_runs(self) -> bool:
        """Add one batch of runs to the search index. False if none was waiting."""
        return SearchIndex(self._db).catch_up()

    def _queue(self, judge: Version) -> ReviewQueue:
        return ReviewQueue(self._db, judge.evaluator, judge.version)
