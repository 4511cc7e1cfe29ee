"""Reading whole days gives the figures that reading each hour gives, whatever has happened to the store."""

import random
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from agentlens_otel.config import RetentionSettings
from agentlens_otel.model import EvalResult, Run
from agentlens_otel.store import rates
from agentlens_otel.store.connect import connect
from agentlens_otel.store.copying import copy_store
from agentlens_otel.store.erasure import erase_runs
from agentlens_otel.store.hourly import HourlySums
from agentlens_otel.store.problems import Problem
from agentlens_otel.store.results import StoredRun
from agentlens_otel.store.retention import Retention
from agentlens_otel.store.sample import inherit_gaps
from agentlens_otel.store.slices import Slice
from agentlens_otel.store.store import Store
from agentlens_otel.store.sum_tables import sums_in
from agentlens_otel.store.windows import ALL_TIME, DAY, Window

START = 20_000 * DAY
DAYS = 6


def verdict(passed, probability=0.25):
    return EvalResult("helpful", float(passed), passed, version="v1", probability=probability, cost_usd=0.5)


def fill(store, draw):
    """In no order of time. A third are errors, which a verdict then replaces."""
    store.results.add_version("helpful", "v1", is_judge=True, model=None, now=START)
    runs, gaps = [], HourlySums()
    with store.db.transaction():
        for number in range(60):
            run = Run("q", "a", trace_id=draw.randbytes(16).hex(), span_id="1")
            stored = StoredRun(run, START + draw.uniform(0, DAYS * DAY), Slice(draw.choice("ab")))
            store.results.add_run(stored)
            if number % 3 == 0:
                error = EvalResult.errored("helpful", "Timeout", "slow")
                store.results.add_verdict(stored, replace(error, version="v1", probability=0.25), stored.at)
            store.results.add_verdict(stored, verdict(draw.random() < 0.7), stored.at)
            gaps.add_gap(stored.at, ("", "run"), stored.slice, "no_chance", 3, weight=3)
            gaps.add_gap(
                stored.at, ("helpful", "v1"), stored.slice, "no_chance", number % 5, weight=number % 5
            )
            runs.append(stored)
        gaps.write(store.db)
    return runs


def assert_days_agree_with_hours(db, monkeypatch):
    windows = [ALL_TIME, Window(START + DAY, START + 4 * DAY), Window(START + 1.3 * DAY, START + 5.6 * DAY)]
    questions = [(window, period) for window in windows for period in (None, 6, 24, 48)]
    by_days = [sorted(rates.sums(db, *each)) for each in questions]
    with monkeypatch.context() as patch:
        patch.setattr(rates, "sums_in", lambda window, _: sums_in(window, period_hours=1))
        by_hours = [sorted(rates.sums(db, *each)) for each in questions]

    assert ("daily" in sums_in(windows[2], 48), "daily" in sums_in(windows[2], 1)) == (True, False)
    assert all(by_days)
    # The terms are exact in binary, so their order of addition does not matter.
    assert by_days == by_hours


def test_after_replaced_verdicts_inherited_gaps_forgetting_and_retention(store, monkeypatch):
    runs, db = fill(store, random.Random(1)), store.db
    assert_days_agree_with_hours(db, monkeypatch)

    with db.transaction():
        for stored in runs[:10]:
            store.results.take_out_of_rates(stored.key, "run")
        erase_runs(db, [stored.key for stored in runs[10:20]])
    for _ in range(2):
        inherit_gaps(db, "helpful", "v1", ALL_TIME, ("", "run"), has_when=False)
    assert_days_agree_with_hours(db, monkeypatch)

    # Sums stay for 400 days, and these end in the middle of a day.
    while Retention(db).apply(RetentionSettings(), START + 402.5 * DAY).more:
        pass
    assert db.scalar("SELECT min(hour) FROM hourly") // 12 == (START + 2.5 * DAY) // 3600 // 12
    assert_days_agree_with_hours(db, monkeypatch)


def test_a_store_from_before_the_daily_sums_gets_them(store, open_store, monkeypatch):
    fill(store, random.Random(2))
    store.db.execute("DROP TABLE daily")
    store.db.execute("DELETE FROM migrations WHERE name = '018_daily'")

    assert_days_agree_with_hours(open_store().db, monkeypatch)


@pytest.mark.sqlite_only
def test_a_copy_adds_to_the_days_that_are_there(postgres_url, monkeypatch):
    with closing(connect("old.db")) as source, closing(connect(postgres_url)) as target:
        fill(Store(target), random.Random(3))
        for seed in (4, 5):
            fill(Store(source), random.Random(seed))
            list(copy_store(source, target))

        assert target.scalar("SELECT sum(results) FROM daily WHERE outcome IN ('pass', 'fail')") == 180
        assert_days_agree_with_hours(target, monkeypatch)


@pytest.mark.parametrize("hours", [5, 12, 48])
def test_failures_add_up_to_periods_of_any_length(store, hours):
    fill(store, random.Random(6))
    failures, window = store.problems.ungrouped(100), Window(START + 0.7 * DAY, START + 5.2 * DAY)
    with store.db.transaction():
        store.problems.assign(Problem("rude", "helpful", "named", "Rude"), failures, None, START)

    members = store.problems.members(window, {}, hours * 3600)

    periods = Counter(
        each.at // (hours * 3600) for each in failures if window.since <= each.at < window.until
    )
    assert periods.total() > 10
    assert sorted((each.period, each.results, each.weight) for each in members) == [
        (period, count, 4 * count) for period, count in sorted(periods.items())
    ]
