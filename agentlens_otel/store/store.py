"""One store's tables, opened together."""

import time
from collections.abc import Callable

from agentlens_otel.store.cache import JudgeCache
from agentlens_otel.store.conversations import Conversations
from agentlens_otel.store.database import Database
from agentlens_otel.store.health import Health
from agentlens_otel.store.jobs import Job, JobQueue, TableQueue
from agentlens_otel.store.ledger import Ledger
from agentlens_otel.store.outbox import Outbox
from agentlens_otel.store.problems import Problems
from agentlens_otel.store.results import Results
from agentlens_otel.store.turn_reader import TurnReader


def _queue(db: Database, clock: Callable[[], float]) -> JobQueue:
    if db.engine == "sqlite":
        return TableQueue(db, clock)
    from agentlens_otel.store.postgres import PostgresDatabase
    from agentlens_otel.store.postgres_jobs import ProcrastinateQueue

    assert isinstance(db, PostgresDatabase)
    return ProcrastinateQueue(db, clock)


class Store:
    """Opens the tables that a pipeline writes. `route` names where a span processor exports to."""

    def __init__(self, db: Database, clock: Callable[[], float] = time.time, route: str = "") -> None:
        self.db = db
        self.route = route
        self.results = Results(db)
        self.turns = TurnReader(db)
        self.conversations = Conversations(db)
        self.problems = Problems(db)
        self.cache = JudgeCache(db, clock=clock)
        self.jobs = _queue(db, clock)
        self.ledger = Ledger(db)
        self.outbox = Outbox(db, route)
        self.health = Health(db)

    def cancel(self, job: Job, now: float) -> bool:
        """End a job without a result, inside a transaction. False if it had ended already."""
        if not self.jobs.finish(job):
            return False
        self.ledger.book(now, reserved=-job.reserved_usd)
        if job.kind == "explain":
            self.problems.ungroup(*job.key)
        self.results.change_awaiting((job.trace_id, job.span_id), -job.is_awaited)
        return True
