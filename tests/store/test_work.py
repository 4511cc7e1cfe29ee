"""Questions that are asked at every failure or page view must not read the whole store."""

from contextlib import closing

import pytest

from agentlens_otel.store.connect import connect
from agentlens_otel.store.problems import HALF_DAY, Problems
from agentlens_otel.store.run_parts import fair_sample
from agentlens_otel.store.windows import ALL_TIME


@pytest.mark.parametrize(
    ("ask", "index"),
    [
        (lambda db: Problems(db).ungrouped(10), "results_ungrouped"),
        (
            lambda db: Problems(db).ungrouped_members(ALL_TIME, {"service": "a"}, HALF_DAY),
            "results_ungrouped",
        ),
        (lambda db: fair_sample(db, ALL_TIME, {"service": "a", "release": "1"}, 10), "run_parts_of_service"),
    ],
)
def test_sqlite_reads_by_the_index_that_was_made_for_it(ask, index, monkeypatch):
    with closing(connect("store.db")) as db:
        plans, query = [], db.query

        def explained(sql, values=()):
            plans.append(query(f"EXPLAIN QUERY PLAN {sql}", values))
            return query(sql, values)

        monkeypatch.setattr(db, "query", explained)
        ask(db)

    assert f"USING INDEX {index}" in str(plans[0])
