"""The queue of judge jobs: its interface, and the implementation that is one table of the store."""

import asyncio
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Literal, NamedTuple, Protocol

from agentlens_otel.errors import StoreError
from agentlens_otel.store.database import Database, chunks, marks

log = logging.getLogger(__name__)
LEASE_SECONDS = 10.0
_RENEW_SECONDS = 2
_POLL_SECONDS = 0.25
_GATHER_SECONDS = 0.02
OF_JOB = "trace_id = ? AND span_id = ? AND evaluator = ? AND version = ?"
_OF_LANE = "evaluator = ? AND version = ? AND kind = ?"
COLUMNS = (
    "trace_id, span_id, evaluator, version, probability, reserved_usd, created, attempts, kind, queue_share"
)


# A `rejudge` job comes from `rejudge` or `import`: it is outside the budget and the limit on the queue.
# A `blame` job follows a failure, and asks which step was at fault.
# An `explain` job follows a decision model's failure, and asks a chat model why, and at which step.
# A `sort` job is about no one run: it sorts some of a judge's failures into problems.
JobKind = Literal["live", "rejudge", "blame", "explain", "sort"]
JOB_KINDS: tuple[JobKind, ...] = ("live", "rejudge", "blame", "explain", "sort")


class Lane(NamedTuple):
    """The jobs that a worker takes or leaves together. Lanes get even shares of its time."""

    evaluator: str
    version: str
    kind: JobKind = "live"


@dataclass(frozen=True, slots=True)
class Job:
    """A verdict that one version of a judge owes one run."""

    trace_id: str
    span_id: str
    evaluator: str
    version: str
    probability: float | None
    reserved_usd: float
    created: float
    attempts: int = 0
    kind: JobKind = "live"
    # The factor by which a filling queue lowered `probability`.
    queue_share: float = 1.0

    @property
    def is_awaited(self) -> bool:
        """Whether it gives a result, and so counts in its run's `awaiting`."""
        return self.kind in ("live", "rejudge")

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.trace_id, self.span_id, self.evaluator, self.version


class JobHandler(Protocol):
    """Does the jobs that a queue hands it."""

    @property
    def lanes(self) -> Sequence[Lane]:
        """Those whose jobs it can take now."""

    async def handle(self, job: Job) -> float | None:
        """None once the job is finished, else the seconds to wait before it is tried again."""


class JobQueue(ABC):
    """The `jobs` table says which jobs are unfinished. An engine decides who runs each, and when."""

    def __init__(self, db: Database, clock: Callable[[], float] = time.time) -> None:
        self._db = db
        self._clock = clock
        self._wake: Callable[[], object] = lambda: None

    @abstractmethod
    def put(self, jobs: Sequence[Job]) -> None:
        """Joins the caller's transaction. A job that is already queued is left as it is."""

    @abstractmethod
    def finish(self, job: Job) -> bool:
        """Joins the transaction that stores the result. False if the job had already ended."""

    @abstractmethod
    def take(self, lanes: Sequence[Lane], limit: int) -> list[Job]:
        """The oldest jobs that are due, shared evenly between lanes, each on a short lease."""

    @abstractmethod
    def renew(self, running: Sequence[Job]) -> None:
        """Extend the leases of these jobs, and of no others."""

    @abstractmethod
    def postpone(self, jobs: Sequence[Job], seconds: float, *, attempts: int = 0) -> None:
        """Give jobs back, to be taken after this long."""

    def of_runs(self, keys: Iterable[tuple[str, str]]) -> list[Job]:
        wanted = set(keys)
        jobs = (
            Job(*row)
            for some in chunks([*{trace_id for trace_id, _ in wanted}])
            for row in self._db.query(f"SELECT {COLUMNS} FROM jobs WHERE trace_id IN ({marks(some)})", some)
        )
        return [job for job in jobs if (job.trace_id, job.span_id) in wanted]

    def holds(self, job: Job) -> bool:
        return bool(self._db.query(f"SELECT 1 FROM jobs WHERE {OF_JOB}", job.key))

    def pending(self) -> int:
        return int(self._db.scalar("SELECT count(*) FROM jobs"))

    def pending_live(self, evaluators: Sequence[str]) -> int:
        """What counts against the limit. Jobs of a judge that was removed must not keep others out."""
        sql = f"SELECT count(*) FROM jobs WHERE kind = 'live' AND evaluator IN ({marks(evaluators)})"
        return int(self._db.scalar(sql, evaluators)) if evaluators else 0

    def count(self, lane: Lane) -> int:
        return int(self._db.scalar(f"SELECT count(*) FROM jobs WHERE {_OF_LANE}", lane))

    def in_lane(self, lane: Lane, limit: int, *, created_by: float = 2.0**40) -> list[Job]:
        sql = f"SELECT {COLUMNS} FROM jobs WHERE {_OF_LANE} AND created <= ? LIMIT ?"
        return [Job(*row) for row in self._db.query(sql, [*lane, created_by, limit])]

    def older_than(self, created: float, limit: int) -> list[Job]:
        rows = self._db.query(f"SELECT {COLUMNS} FROM jobs WHERE created < ? LIMIT ?", [created, limit])
        return [Job(*row) for row in rows]

    def wake(self) -> None:
        """A hint, from any thread, that there is work or that `stop` is set."""
        with suppress(RuntimeError):  # the loop has closed
            self._wake()

    async def work(self, handler: JobHandler, concurrency: int, stop: threading.Event) -> None:
        """Hand jobs over until told to stop, then give the unfinished ones back."""
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(woken.set)
        running: dict[tuple[str, ...], tuple[Job, asyncio.Task[None]]] = {}

        async def run(job: Job) -> None:
            try:
                if (delay := await handler.handle(job)) is not None:
                    self.postpone([job], delay, attempts=1)
            except StoreError as error:
                log.debug("job left to be taken again: %s", error)
            finally:
                del running[job.key]
                woken.set()

        renewed = time.monotonic()
        while not stop.is_set():
            woken.clear()
            # The other stages report a failing store; here it is only waited out.
            with suppress(StoreError):
                if time.monotonic() - renewed > _RENEW_SECONDS:
                    self.renew([job for job, _ in running.values()])
                    renewed = time.monotonic()
                if len(running) < concurrency:
                    for job in self.take(handler.lanes, concurrency - len(running)):
                        if job.key not in running:
                            running[job.key] = job, asyncio.create_task(run(job))
            with suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), _POLL_SECONDS)
            if len(running) > concurrency / 2:
                # Busy: others will end in a moment, and one transaction can then replace them all.
                await asyncio.sleep(_GATHER_SECONDS)
        unfinished = list(running.values())
        for _, task in unfinished:
            task.cancel()
        if unfinished:
            with suppress(StoreError):
                self.postpone([job for job, _ in unfinished], 0)


class TableQueue(JobQueue):
    """A job is taken by moving its `due` to the end of its lease."""

    def put(self, jobs: Sequence[Job]) -> None:
        self._db.execute_many(
            f"INSERT INTO jobs ({COLUMNS}, due) VALUES ({marks(range(11))}) ON CONFLICT DO NOTHING",
            [(*astuple(job), job.created) for job in jobs],
        )

    def finish(self, job: Job) -> bool:
        return bool(self._db.execute(f"DELETE FROM jobs WHERE {OF_JOB}", job.key))

    def take(self, lanes: Sequence[Lane], limit: int) -> list[Job]:
        now, taken = self._clock(), list[Job]()
        due = f"FROM jobs WHERE {_OF_LANE} AND due <= ?"
        # Looking first keeps an idle worker off the write lock.
        waiting = [
            (oldest, lane)
            for lane in lanes
            if (oldest := self._db.scalar(f"SELECT due {due} ORDER BY due LIMIT 1", [*lane, now]))
        ]
        for index, (_, lane) in enumerate(sorted(waiting)):
            share = -((len(taken) - limit) // (len(waiting) - index))
            with self._db.transaction():
                rows = self._db.query(
                    f"UPDATE jobs SET due = ? WHERE id IN (SELECT id {due} ORDER BY due LIMIT ?"
                    f" {self._db.skip_locked}) RETURNING {COLUMNS}",
                    [now + LEASE_SECONDS, *lane, now, share],
                )
            taken += [Job(*row) for row in rows]
        return taken

    def postpone(self, jobs: Sequence[Job], seconds: float, *, attempts: int = 0) -> None:
        self._db.execute_many(
            f"UPDATE jobs SET due = ?, attempts = attempts + ? WHERE {OF_JOB}",
            [(self._clock() + seconds, attempts, *job.key) for job in jobs],
        )

    def renew(self, running: Sequence[Job]) -> None:
        if running:
            self.postpone(running, LEASE_SECONDS)
