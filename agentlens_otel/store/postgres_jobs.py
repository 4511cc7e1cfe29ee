"""The queue of judge jobs on Procrastinate, which schedules and hands out jobs and finds stalled ones.

It is driven through its job manager, because its stock worker can neither stop taking one version's jobs
while that model is paused, nor end a job in the transaction that stores the result.
"""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import astuple
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, LiteralString, TypeVar

from procrastinate.connector import BaseConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job as Task
from procrastinate.jobs import Status
from procrastinate.manager import JobManager
from procrastinate.schema import SchemaManager
from procrastinate.sync_psycopg_connector import SyncPsycopgConnector

from agentlens_otel.errors import StoreError
from agentlens_otel.store.database import marks
from agentlens_otel.store.jobs import COLUMNS, LEASE_SECONDS, OF_JOB, Job, JobQueue, Lane

if TYPE_CHECKING:
    from agentlens_otel.store.postgres import PostgresDatabase

T = TypeVar("T")
_TASK = "agentlens.judge"


def queue_migrations(applied: set[str]) -> dict[str, list[str]]:
    """Procrastinate's own. A new store gets its present schema, which stands for all of them."""
    files = sorted(Path(SchemaManager.get_migrations_path()).glob("*.sql"))
    scripts = {f"procrastinate {file.stem}": file for file in files}
    if applied & scripts.keys():
        return {name: [file.read_text("utf-8")] for name, file in scripts.items()}
    return {name: [] if index else [SchemaManager.get_schema()] for index, name in enumerate(scripts)}


class _StoreConnector(BaseConnector):
    """Runs Procrastinate's queries on the store's connection, and so inside the caller's transaction."""

    def __init__(self, db: PostgresDatabase) -> None:
        self._db = db
        self._psycopg = SyncPsycopgConnector()

    async def execute_query_all_async(self, query: LiteralString, **arguments: Any) -> list[dict[str, Any]]:
        with self._db.connection() as connection:
            try:
                return self._psycopg.execute_query_all_with_connection(connection, query, **arguments)
            except ConnectorException as error:
                raise error.__cause__ or StoreError(f"store {self._db.location}: {error}") from None

    async def execute_query_one_async(self, query: LiteralString, **arguments: Any) -> dict[str, Any]:
        return (await self.execute_query_all_async(query, **arguments))[0]

    async def execute_query_async(self, query: LiteralString, **arguments: Any) -> None:
        await self.execute_query_all_async(query, **arguments)


def _result(call: Coroutine[Any, Any, T]) -> T:
    """Over that connector the manager's coroutines never wait, so they need no event loop."""
    try:
        call.send(None)
    except StopIteration as finished:
        value: T = finished.value
        return value
    raise AssertionError("the job manager waited for something other than the store")


def _queue_name(lane: Lane) -> str:
    """A hash, because it becomes part of a NOTIFY channel's name, which has 63 bytes."""
    # Stored jobs name their queue, so the live lane's name must stay as it is.
    return hashlib.sha256(ascii(lane[:2] if lane.kind == "live" else lane[:]).encode()).hexdigest()[:32]


class ProcrastinateQueue(JobQueue):
    """Each lane is a queue. A row of `jobs` has the id of its Procrastinate job."""

    def __init__(self, db: PostgresDatabase, clock: Callable[[], float]) -> None:
        super().__init__(db, clock)
        self._manager = JobManager(_StoreConnector(db))
        self._worker: int | None = None
        self._turn = 0

    def put(self, jobs: Sequence[Job]) -> None:
        with self._db.transaction():
            for job in jobs:
                queue = _queue_name(Lane(job.evaluator, job.version, job.kind))
                task = Task(queue=queue, task_name=_TASK, lock=None, queueing_lock=None)
                task_id = _result(self._manager.defer_job_async(task)).id
                if not self._db.execute(
                    f"INSERT INTO jobs (id, {COLUMNS}, due) VALUES ({marks(range(12))})"
                    " ON CONFLICT DO NOTHING",
                    [task_id, *astuple(job), job.created],
                ):
                    self._remove(task_id)

    def finish(self, job: Job) -> bool:
        with self._db.transaction():
            task_id = self._db.scalar(f"DELETE FROM jobs WHERE {OF_JOB} RETURNING id", job.key)
            if task_id is not None:
                self._remove(task_id)
        return task_id is not None

    def _remove(self, task_id: Any) -> None:
        _result(self._manager.finish_job_by_id_async(task_id, Status.SUCCEEDED, delete_job=True))

    def take(self, lanes: Sequence[Lane], limit: int) -> list[Job]:
        if not lanes or not self._db.query("SELECT 1 FROM jobs LIMIT 1"):
            return []
        worker = self._worker = self._worker or _result(self._manager.register_worker())
        queues, ids = deque(map(_queue_name, self._in_turn(lanes))), list[int]()
        with self._db.transaction():
            while queues and len(ids) < limit:
                queue = queues.popleft()
                if (task := _result(self._manager.fetch_job([queue], worker))) and task.id:
                    ids.append(task.id)
                    queues.append(queue)
            rows = self._db.query(f"SELECT {COLUMNS} FROM jobs WHERE id = ANY(?) ORDER BY id", [ids])
        return [Job(*row) for row in rows]

    def _in_turn(self, lanes: Sequence[Lane]) -> list[Lane]:
        """Slots mostly come free one at a time, and the first lane must not get them all."""
        self._turn += 1
        first = self._turn % len(lanes)
        return [*lanes[first:], *lanes[:first]]

    def postpone(self, jobs: Sequence[Job], seconds: float, *, attempts: int = 0) -> None:
        for job in jobs:
            with self._db.transaction():
                task_id = self._db.scalar(
                    f"UPDATE jobs SET attempts = attempts + ? WHERE {OF_JOB} RETURNING id",
                    [attempts, *job.key],
                )
                # Unless it has ended, or passed to another worker while this one seemed dead.
                if task_id is not None and self._own_tasks(task_id):
                    self._retry(task_id, seconds)

    def _own_tasks(self, task_id: int | None = None) -> list[Task]:
        if not self._worker:
            return []
        return list(_result(self._manager.list_jobs_async(task_id, status="doing", worker_id=self._worker)))

    def _retry(self, task_id: Any, seconds: float) -> None:
        # By the server's clock, which is the one that Procrastinate compares it with.
        retry_at = self._db.scalar("SELECT now()") + timedelta(seconds=seconds)
        _result(self._manager.retry_job_by_id_async(task_id, retry_at))

    def renew(self, running: Sequence[Job]) -> None:
        """Send a heartbeat, and return to the queue the jobs that nobody is working on."""
        if self._worker:
            _result(self._manager.update_heartbeat(self._worker))
            if not self._db.query("SELECT 1 FROM procrastinate_workers WHERE id = ?", [self._worker]):
                self._worker = None
        with self._db.transaction():
            # Two at once could each return a job, the second after a third worker has begun it.
            self._db.lock("stalled jobs")
            _result(self._manager.prune_stalled_workers(LEASE_SECONDS))
            stalled = _result(self._manager.get_stalled_jobs(task_name=_TASK))
            for task_id in sorted({task.id or 0 for task in stalled} | self._dropped(running)):
                self._retry(task_id, 0)

    def _dropped(self, running: Sequence[Job]) -> set[int]:
        """Those that this worker holds but gave up, because the store failed."""
        keys, held = {job.key for job in running}, [task.id for task in self._own_tasks()]
        rows = self._db.query(f"SELECT id, {COLUMNS} FROM jobs WHERE id = ANY(?)", [held]) if held else []
        return {task_id for task_id, *job in rows if Job(*job).key not in keys}
