"""The entry to the read interface."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from agentlens_otel.reading.conversations import ConversationReader
from agentlens_otel.reading.dataset import DatasetReader
from agentlens_otel.reading.inbox import InboxReader
from agentlens_otel.reading.problems import ProblemReader
from agentlens_otel.reading.rates import RateReader
from agentlens_otel.reading.results import ResultReader
from agentlens_otel.reading.runs import RunReader
from agentlens_otel.reading.status import StatusReader
from agentlens_otel.store.connect import connect
from agentlens_otel.store.database import Database

if TYPE_CHECKING:
    from agentlens_otel.reading.changes import ChangeReader
    from agentlens_otel.reading.judges import JudgeReader
    from agentlens_otel.reading.review import ReviewReader


class StoreReader:
    """Answers every question about a store, with one attribute for each subject. Threads may share it."""

    def __init__(self, db: Database) -> None:
        self._db = db
        # The store's path or URL, without any password.
        self.location = db.location
        self.conversations = ConversationReader(db)
        self.dataset = DatasetReader(db)
        self.inbox = InboxReader(db)
        self.problems = ProblemReader(db)
        self.rates = RateReader(db)
        self.results = ResultReader(db)
        self.runs = RunReader(db)
        self.status = StatusReader(db)

    @cached_property
    def changes(self) -> ChangeReader:
        """Made on first use, because it loads numpy."""
        from agentlens_otel.reading.changes import ChangeReader

        return ChangeReader(self._db)

    # These two load the evaluators, which would slow the start of every command that has no use for them.
    @property
    def judges(self) -> JudgeReader:
        from agentlens_otel.reading.judges import JudgeReader

        return JudgeReader(self._db)

    @property
    def review(self) -> ReviewReader:
        from agentlens_otel.reading.review import ReviewReader

        return ReviewReader(self._db)


@contextmanager
def open_reader(path_or_url: str, *, read_only: bool = False) -> Iterator[StoreReader]:
    """Read a store that must already exist, and close it afterwards. `read_only` forbids upgrading it."""
    with closing(connect(path_or_url, create=False, read_only=read_only)) as db:
        yield StoreReader(db)
