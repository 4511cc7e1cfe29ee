"""What every stage relies on, from SQLite and PostgreSQL alike."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from agentlens_otel.errors import StoreError
from agentlens_otel.model import EvalResult, Run
from agentlens_otel.store.erasure import erase_runs
from agentlens_otel.store.results import StoredRun
from agentlens_otel.store.slices import slice_of
from tests.support.clock import Clock
from tests.support.serve import Serve
from tests.support.traces import TraceBuilder
from tests.support.waiting import eventually


def together(*actions):
    start = threading.Barrier(len(actions))

    def run(action):
        start.wait()
        return action()

    with ThreadPoolExecutor(len(actions)) as threads:
        return list(threads.map(run, actions))


def incompressible(length, seed):
    return "".join(map(chr, random.Random(seed).choices(range(0x10000, 0x30000), k=length)))


def verdict(reason="Fine"):
    return EvalResult("polite", 1.0, True, reason, version="v1", probability=1.0)


def test_processes_that_start_together_migrate_once(open_store):
    stores = together(*[open_store] * 4)

    assert [store.jobs.pending() for store in stores] == [0] * 4


def test_a_store_from_a_newer_release_is_refused(store, open_store):
    store.db.execute("INSERT INTO migrations VALUES ('999_future')")

    with pytest.raises(StoreError, match="newer agentlens-otel"):
        open_store()


def test_an_error_undoes_the_whole_outer_transaction(store):
    def book_then_fail():
        with store.db.transaction():
            with store.db.transaction():
                store.ledger.book(0, spent=1)
            store.db.execute("INSERT INTO no_such_table VALUES (1)")

    with pytest.raises(StoreError, match="no_such_table"):
        book_then_fail()

    assert store.ledger.balance(0).spent_today == 0


def test_values_come_back_as_plain_python(store):
    store.outbox.put("logs", [("a", b"\0\xff"), ("B", b"abc")], 1_798_761_600.123456)

    [row] = store.db.query("SELECT sum(size), avg(size), max(due), '?%', min(trace_id) FROM outbox")

    assert row == (5, 2.5, 1_798_761_600.123456, "?%", "B")
    assert [type(value) for value in row[:2]] == [int, float]
    assert list(store.outbox.take("logs", 2e9).values()) == [b"\0\xff", b"abc"]


@pytest.mark.parametrize(
    ("text", "as_label"),
    [
        pytest.param("a\0b", "a\ufffdb", id="NUL"),
        pytest.param("a\ud800b", "a\ufffdb", id="lone surrogate"),
        pytest.param("100% 'sure'? $1 🙂", "100% 'sure'? $1 🙂", id="placeholders and quotes"),
    ],
)
def test_any_text_is_kept(store, text, as_label):
    run = Run(input=text, output=text, trace_id="t", span_id="s", service=text, user_id=text)
    stored = StoredRun(run, 0, slice_of(run, {}))

    store.results.add_run(stored)
    store.results.add_verdict(stored, verdict(text), 0)
    store.cache.put("key", {"reasoning": text}, evaluator=text, model=text, about=[run])

    kept = store.results.run(("t", "s"))
    assert (kept.run.input, kept.slice.service) == (text, as_label)
    assert [result.reason for result in store.results.of_run(("t", "s"))] == [as_label]
    assert store.cache.get("key") == {"reasoning": text}
    assert store.results.run(("t\0", "s")) is None


def test_very_long_names_fit_every_index(store):
    service, agent, user, *values = (incompressible(3000, seed) for seed in range(7))
    attributes = dict(zip("abcd", values, strict=True))
    run = Run(trace_id="t", span_id="s", service=service, agent=agent, user_id=user, attributes=attributes)
    stored = StoredRun(run, 0, slice_of(run, {name: name for name in attributes}))

    assert store.results.add_run(stored)
    assert store.results.add_verdict(stored, verdict(), 0)
    assert [store.ledger.raise_level(service, 1, 60, 0) for _ in range(2)] == [1, 2]
    store.cache.put("key", {}, evaluator="polite", model="m", about=[run])
    assert store.cache.forget("user_id", [user]) == 1


def test_the_ledger_loses_no_update(open_store):
    def add(store):
        for _ in range(20):
            with store.db.transaction():
                store.ledger.lock()
                store.ledger.raise_level("pace", 1, 60, 0)

    stores = [open_store() for _ in range(4)]
    together(*(lambda store=store: add(store) for store in stores))

    assert stores[0].ledger.level("pace", 60, 0)[0] == 80


def test_a_verdict_stored_while_its_run_is_erased_goes_with_it(store):
    runs = [StoredRun(Run(trace_id=str(number), span_id="s"), 0) for number in range(20)]

    def judge(stored):
        with store.db.transaction():
            if store.results.change_awaiting(stored.key, -1):
                store.results.add_verdict(stored, verdict(), 0)

    for stored in runs:
        store.results.add_run(stored, awaiting=1)
        together(lambda one=stored: judge(one), lambda one=stored: erase_runs(store.db, [one.key]))

    assert store.results.newest(limit=None) == []


@pytest.fixture
def two_receivers(location, backend):
    settings = {
        "store": location,
        "evaluators": [{"max_steps": 12}],
        "export": {"endpoint": backend.url, "forward": True},
    }
    clock = Clock()
    with ExitStack() as stack:
        yield [stack.enter_context(Serve(settings, clock)) for _ in range(2)]


def test_a_batch_that_reaches_two_receivers_at_once_counts_and_leaves_once(two_receivers, backend):
    for _ in range(8):
        spans = [span for _ in range(5) for span in TraceBuilder().run()]
        together(*(lambda serve=serve, spans=spans: serve.send(spans) for serve in two_receivers))
    two_receivers[0].settle()
    eventually(lambda: len(backend.spans("invoke_agent")) >= 40)

    assert sum(serve.metric("agentlens_spans_received_total") for serve in two_receivers) == 120
    assert len(backend.spans("chat")) == len(two_receivers[1].results()) == 40
