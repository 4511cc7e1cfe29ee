"""The size limit, on both engines."""

import time

import pytest

from agentlens_otel.config import RetentionSettings
from agentlens_otel.model import EvalResult, Run
from agentlens_otel.store.erasure import erase_runs
from agentlens_otel.store.marks import Marks
from agentlens_otel.store.results import StoredRun
from agentlens_otel.store.retention import Retention
from agentlens_otel.store.size_triggers import expand
from tests.support.serve import Serve

MB = 2**20


def add(store, times, size, awaiting=0):
    runs = [StoredRun(Run("q", "x" * size, trace_id=f"{int(at):032x}", span_id="1"), at) for at in times]
    with store.db.transaction():
        for run in runs:
            store.results.add_run(run, awaiting=awaiting)
    return runs


def settle(retention, **limits):
    while (removed := retention.apply(RetentionSettings(**limits), 10_000)).more:
        pass
    return removed


def kept(store):
    return [at for (at,) in store.db.query("SELECT at FROM runs ORDER BY at")]


@pytest.mark.parametrize(("max_mb", "left"), [(2.5, 1510), (1.05, 10)])
def test_a_few_large_runs_cost_only_the_room_they_take_and_a_removal_is_told(store, caplog, max_mb, left):
    with Serve({"store": store.db.location, "retention": {"max_mb": max_mb}}) as serve:
        start = serve.clock() - 5000
        with store.db.transaction():
            add(store, range(int(start), int(start) + 1500), 10)
            add(store, range(int(start) + 2000, int(start) + 2010), 109_300)
        assert serve.receiver.pipeline.catch_up(time.monotonic() + 60)

    assert len(kept(store)) == left
    told = [message for kind, _, message in store.health.notices() if kind == "retention"]
    assert ["1,500 run(s)" in message for message in told] == [True] * (left == 10)
    assert ("1,500 run(s)" in caplog.text) == (left == 10)


def test_large_old_runs_are_not_hidden_by_small_new_ones(store):
    add(store, range(20), MB // 10)
    add(store, range(100, 700), 10)
    retention = Retention(store.db)

    settle(retention, max_mb=1)

    assert 0.89 * MB < retention.content_bytes() <= MB
    assert store.db.query("SELECT at FROM removed_until") == [(kept(store)[0] - 1,)]


def test_runs_and_cached_verdicts_go_in_one_order_of_age(store):
    add(store, [1, 2, 5, 6], MB // 10)
    for at in (3, 4, 7):
        store.cache.put(f"k{at}", {"reason": "x" * (MB // 10)}, evaluator="e", model="m")
        store.db.execute("UPDATE verdicts SET created = ? WHERE key = ?", [at, f"k{at}"])

    removed = settle(Retention(store.db), max_mb=0.45)

    assert (kept(store), [f"k{at}" in store.cache for at in (3, 4, 7)]) == ([5, 6], [False, True, True])
    assert "2 run(s) and 1 cached verdict(s)" in removed.notice


def test_runs_that_must_stay_count_for_nothing_whatever_their_size(store):
    [marked] = add(store, [1], MB)
    Marks(store.db).add("dataset", [marked.key])
    [waiting] = add(store, [2], MB, awaiting=1)
    store.results.add_result(waiting, EvalResult("e", 1.0, True, "x" * MB), 2)
    add(store, range(3, 53), 1000)

    assert settle(Retention(store.db), max_mb=0.1).notice is None
    assert len(kept(store)) == 52


def test_removal_for_age_is_recorded_without_a_notice_and_the_record_never_goes_back(store):
    first, *_ = add(store, [1, 2, 3, 9999], 10)
    Marks(store.db).add("dataset", [first.key])
    assert settle(Retention(store.db), days=0.01).notice is None
    Marks(store.db).remove("dataset", [first.key])

    settle(Retention(store.db), days=0.01)

    assert (kept(store), store.db.query("SELECT at FROM removed_until")) == ([9999], [(3,)])


def test_the_total_follows_every_write_in_bytes(store):
    retention, [run] = Retention(store.db), add(store, [1], 10)
    store.results.add_result(run, EvalResult("e", 1.0, True, ""), 1)
    store.cache.put("k", {"a": ""}, evaluator="e", model="m")
    before = retention.content_bytes()

    store.db.execute("UPDATE results SET reason = ?", ["語" * 100])
    store.cache.put("k", {"a": "x" * 50}, evaluator="e", model="m")
    settle(retention)
    assert retention.content_bytes() == before + 350
    assert store.db.scalar("SELECT count(*) = count(DISTINCT name) FROM sizes")

    erase_runs(store.db, [run.key])
    store.cache.clear()
    assert retention.content_bytes() == 0


def test_one_line_of_a_later_migration_counts_another_table_with_the_rows_it_has(store):
    retention, [run] = Retention(store.db), add(store, [1], 10)
    store.db.execute("INSERT INTO run_cases VALUES (?, ?, ?)", [*run.key, "x" * MB])

    for sql in expand("$count_bytes run_cases (document);\n", store.db.engine) * 2:
        store.db.execute(sql)

    assert MB < retention.content_bytes() < 1.01 * MB
    assert (settle(retention, max_mb=1).runs, retention.content_bytes()) == (1, 0)


def test_the_queue_is_limited_by_what_waiting_runs_really_take(store):
    retention, settings = Retention(store.db), RetentionSettings(max_mb=1)
    add(store, range(1000, 2000), 10)
    add(store, range(2000, 2002), MB // 4)
    assert retention.runs_that_fit(settings) > 800

    add(store, range(10), MB // 8, awaiting=1)

    assert retention.runs_that_fit(settings) == 7
