"""One queue contract, kept by the SQLite table and by Procrastinate."""

import asyncio
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from agentlens_otel.errors import StoreError
from agentlens_otel.store.jobs import Job, Lane
from tests.support.waiting import eventually

POLITE, TRUE = Lane("polite", "v1"), Lane("true to its sources " * 8, "v1")


def jobs(count, version=POLITE):
    return [Job(f"trace {number}", "span", *version[:2], 0.5, 0.01, 1.0 + number) for number in range(count)]


def let_leases_run_out(store):
    """Procrastinate reads the server's clock, so the past is rewritten instead."""
    if store.db.engine == "sqlite":
        store.db.execute("UPDATE jobs SET due = due - 11")
    else:
        store.db.execute("UPDATE procrastinate_workers SET last_heartbeat = last_heartbeat - interval '11 s'")


def test_a_job_is_queued_and_ended_with_the_callers_transaction(store):
    [job] = jobs(1)
    with suppress(KeyError), store.db.transaction():
        store.jobs.put([job])
        raise KeyError
    assert store.jobs.take([POLITE], 9) == []

    store.jobs.put([job])
    with suppress(KeyError), store.db.transaction():
        store.jobs.finish(job)
        raise KeyError
    assert store.jobs.take([POLITE], 9) == [job]


def test_a_job_is_queued_once_and_ends_once(store, open_store):
    [job] = jobs(1)
    store.jobs.put([job])
    store.jobs.put([job])

    assert store.jobs.take([POLITE], 9) == [job]
    assert [open_store().jobs.finish(job), store.jobs.finish(job)] == [True, False]
    assert store.jobs.pending() == 0


def test_only_the_versions_asked_for_are_taken_in_even_shares(store):
    store.jobs.put(jobs(9) + jobs(9, TRUE) + jobs(9, ("polite", "v2")))

    assert store.jobs.take([], 6) == []
    assert Counter(job.key[2:] for job in store.jobs.take([POLITE, TRUE], 6)) == {POLITE[:2]: 3, TRUE[:2]: 3}


def test_workers_never_take_the_same_job(store, open_store):
    store.jobs.put(jobs(60))

    def drain(queue):
        return [job for batch in iter(lambda: queue.take([POLITE], 2), []) for job in batch]

    with ThreadPoolExecutor(3) as threads:
        taken = [job for some in threads.map(drain, [open_store().jobs for _ in range(3)]) for job in some]

    assert sorted(taken, key=lambda job: job.created) == jobs(60)


def test_a_postponed_job_waits_and_counts_its_attempts(store):
    store.jobs.put(jobs(2))
    later, sooner = store.jobs.take([POLITE], 2)

    store.jobs.postpone([later], 600, attempts=1)
    store.jobs.postpone([sooner], 0, attempts=1)

    assert [(job.key, job.attempts) for job in store.jobs.take([POLITE], 2)] == [(sooner.key, 1)]
    assert store.jobs.pending() == 2


def test_a_job_that_nobody_took_can_be_expired(store):
    store.jobs.put(jobs(3))

    [old] = store.jobs.older_than(1.5, 9)

    assert store.jobs.finish(old)
    assert store.jobs.take([POLITE], 9) == jobs(3)[1:]


def test_a_silent_workers_job_passes_on_and_a_live_ones_does_not(open_store):
    silent, live, idle = (open_store() for _ in range(3))
    silent.jobs.put(jobs(2))
    lost, kept = silent.jobs.take([POLITE], 1), live.jobs.take([POLITE], 1)

    let_leases_run_out(idle)
    live.jobs.renew(kept)
    idle.jobs.renew([])

    assert idle.jobs.take([POLITE], 9) == lost
    # It was only slow, and carries on.
    silent.jobs.renew(lost)
    silent.jobs.put(jobs(1, TRUE))
    assert silent.jobs.take([POLITE, TRUE], 9) == jobs(1, TRUE)


def test_a_job_that_a_live_worker_dropped_comes_back(store):
    store.jobs.put(jobs(2))
    dropped, running = store.jobs.take([POLITE], 2)

    let_leases_run_out(store)
    store.jobs.renew([running])

    assert store.jobs.take([POLITE], 9) == [dropped]


def test_work_retries_outlasts_store_errors_and_gives_back_what_is_unfinished(store):
    retried, failing, endless = jobs(3)
    calls, stop = [], threading.Event()

    class Handler:
        lanes = (POLITE,)

        async def handle(self, job):
            calls.append(job.key)
            if job.key == endless.key:
                await asyncio.Event().wait()
            if job.key == failing.key:
                raise StoreError("the store is down")
            return None if job.attempts and store.jobs.finish(job) else 0

    store.jobs.put([retried, failing, endless])
    worker = threading.Thread(target=lambda: asyncio.run(store.jobs.work(Handler(), 3, stop)))
    worker.start()
    try:
        eventually(lambda: store.jobs.pending() == 2)
    finally:
        stop.set()
        worker.join()

    assert calls.count(retried.key) == 2
    assert endless in store.jobs.take([POLITE], 9)
    assert failing.key in [job.key for job in store.jobs.older_than(time.time(), 9)]
