import json
import tracemalloc

import pytest

from agentlens_otel.errors import InputError
from agentlens_otel.reading import ResultFilter, StoreReader, Window
from agentlens_otel.store.marks import Marks
from tests.support.judged_store import MIDNIGHT, cli, cli_json


def numbers(results):
    return [int(each.result.trace_id, 16) for each in results]


def test_json_says_when_and_where_each_run_took_place(store):
    store.judge(True, service="")
    store.judge(False, at=MIDNIGHT + 61.5, release="1.4", session_id="chat-7")

    names = ("at", "service", "agent", "session_id", "dimensions", "outcome")
    assert [[result[name] for name in names] for result in cli_json("results")] == [
        ["2026-01-01T00:01:01.500+00:00", "shop", None, "chat-7", {"release": "1.4"}, "fail"],
        ["2026-01-01T00:00:00.000+00:00", None, None, None, {"release": None}, "pass"],
    ]


@pytest.mark.parametrize(
    ("stored", "limit", "count"), [(0, 9, 0), (1, 9, 1), (4, 9, 4), (5, 3, 3), (5, 4, 4)]
)
def test_json_is_one_document_across_pages(store, monkeypatch, stored, limit, count):
    monkeypatch.setattr("agentlens_otel.reading.results.LARGEST_PAGE", 2)
    monkeypatch.setattr("agentlens_otel.cli.commands.results._PRINTED_AT_A_TIME", 3)
    store.fill(stored, 0)

    text = cli("results", "--json", "--limit", limit).stdout

    assert text == json.dumps(json.loads(text), indent=2) + "\n"
    assert [int(each["trace_id"], 16) for each in json.loads(text)] == list(range(stored, 0, -1))[:count]


def test_a_cursor_holds_its_place_while_results_come_and_go(store):
    store.fill(6, 0)
    results = StoreReader(store.db).results

    first = results.page(limit=3)
    store.judge(True)
    store.db.execute("DELETE FROM results WHERE trace_id = ?", [first.items[-1].result.trace_id])
    second = results.page(limit=3, cursor=first.next)

    assert (numbers(first.items), numbers(second.items), second.next) == ([6, 5, 4], [3, 2, 1], None)


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        pytest.param({}, [3, 2, 1], id="none is on by default"),
        pytest.param({"outcomes": ["fail", "error"]}, [3, 2], id="outcomes"),
        pytest.param({"service": "bank"}, [2], id="service"),
        pytest.param({"version": "v2"}, [3], id="version"),
        pytest.param({"dimensions": {"release": "1"}}, [1], id="dimension"),
        pytest.param({"window": Window(MIDNIGHT + 1, MIDNIGHT + 2)}, [2], id="window"),
        pytest.param({"state": "open"}, [3, 2], id="state"),
    ],
)
def test_the_inbox_filters_apply(store, wanted, expected):
    handled, _ = store.judge(True, release="1")
    store.judge(False, service="bank", at=MIDNIGHT + 1, release="11")
    store.judge(None, version="v2", at=MIDNIGHT + 2)
    Marks(store.db).add("handled", [handled.key])

    assert numbers(StoreReader(store.db).results.each(ResultFilter(**wanted))) == expected


@pytest.mark.parametrize(
    "asked", [{"limit": 0}, {"limit": 1001}, {"cursor": "-1"}, {"cursor": "next"}, {"cursor": "9" * 19}]
)
def test_a_bad_limit_or_cursor_is_named(store, asked):
    with pytest.raises(InputError, match=f"^{next(iter(asked))} must be"):
        StoreReader(store.db).results.page(**asked)


def test_memory_does_not_grow_with_the_number_of_results(store, monkeypatch):
    monkeypatch.setattr("agentlens_otel.reading.results.LARGEST_PAGE", 10)
    store.fill(200, 0, details={"raw_reply": "x" * 10_000})

    tracemalloc.start()
    try:
        count = sum(1 for _ in StoreReader(store.db).results.each())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert count == 200
    assert peak < 200 * 10_000 / 2
