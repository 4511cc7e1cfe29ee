"""Several processes on one PostgreSQL: behind a plain load balancer, and behind a router by trace id."""

import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from agentlens_otel.store.connect import connect
from agentlens_otel.store.store import Store
from tests.support.clock import Clock
from tests.support.judged_store import cli
from tests.support.postgres import OwnServer
from tests.support.scripted_judge import approve
from tests.support.serve import Serve, ServeProcess, WorkerProcess
from tests.support.traces import TraceBuilder
from tests.support.waiting import eventually

JUDGE = {"llm_pass_fail": {"name": "helps", "criteria": "Helps"}}
# Every run fails it, and so is stored whether or not there is money to judge it.
FAILING_CHECK = {"contains": "never said"}
CALLS_EACH, USD_A_CALL, BUDGET = 2, 0.01, 1.0


def scatter(replicas, orders, seed):
    """Send each span to any replica until one acknowledges it, as exporters behind a balancer do."""
    draw = random.Random(seed)
    traces = [TraceBuilder().run(f"Refund order {order}.") for order in orders]

    def is_acknowledged(spans):
        with suppress(OSError):
            return draw.choice(replicas).post_spans(spans).status == 200

    for spans in zip(*traces, strict=True):
        for half in (spans[::2], spans[1::2]):
            eventually(lambda half=half: is_acknowledged(half))
    return [spans[0].trace_id.hex() for spans in traces]


def test_three_replicas_lose_and_repeat_nothing_through_a_kill_and_a_database_crash(judge_server, backend):
    may_answer, asked = threading.Event(), []

    def judge(prompt):
        asked.append((re.search(r"Refund order (\d+)\.", prompt)[1], time.monotonic()))
        may_answer.wait(60)
        return approve(prompt)

    judge_server.script = judge
    with ExitStack() as stack:
        server, threads = stack.enter_context(OwnServer()), stack.enter_context(ThreadPoolExecutor(3))
        stack.callback(may_answer.set)
        settings = {
            "store": server.url,
            "judge": judge_server.settings
            | {"concurrency": CALLS_EACH, "price": {"input": 100, "output": 0}},
            "evaluators": [JUDGE, FAILING_CHECK],
            "sampling": {"rate": 1, "min_rate": 1, "budget_usd_per_day": BUDGET},
            "assembly": {"settle": 0.3},
            "export": {"endpoint": backend.url},
        }
        replicas = list(threads.map(stack.enter_context, [ServeProcess(settings) for _ in range(3)]))
        sent = scatter(replicas, range(10), seed=0)
        # Every replica is now waiting for the judge.
        eventually(lambda: len(asked) == 3 * CALLS_EACH)
        in_flight = {order for order, _ in asked}

        traffic = [threads.submit(scatter, replicas, range(n, n + 10), seed=n) for n in range(10, 300, 10)]
        traffic[2].result()
        replicas[0].kill()
        killed = time.monotonic()
        may_answer.set()
        traffic[10].result()
        server.stop("immediate")
        assert [replica.request("GET", "/healthz").status for replica in replicas[1:]] == [503, 503]
        server.start()
        sent += [trace_id for batch in traffic for trace_id in batch.result()]

        store = Store(stack.enter_context(closing(connect(server.url))))
        eventually(lambda: len(store.results.awaiting(sent)) == len(sent) and not store.jobs.pending())
        eventually(lambda: store.outbox.backlog() == (0, 0))

        assert Counter(result.trace_id for result in replicas[1].results("contains")) == Counter(sent)
        runs = store.results.awaiting(sent)
        assert all(len(store.results.run(key).run.tools) == 1 for key in runs)
        assert set(runs.values()) == {0}
        verdicts = replicas[2].results("helps")
        # A sampled run whose greatest cost no longer fits the budget is not sent to the judge.
        endings = {result.error.type if result.error else result.outcome for result in verdicts}
        assert endings - {"over_budget"} == {"pass"}
        assert len({result.trace_id for result in verdicts}) == len(verdicts) < len(sent)
        assert len({span.span_id for span in backend.spans("evaluate helps")}) == len(verdicts)
        summed = store.db.scalar("SELECT sum(results) FROM hourly WHERE outcome IN ('pass', 'fail', 'error')")
        assert summed == len(sent) + len(verdicts)
        assert len(asked) * USD_A_CALL <= BUDGET + 3 * CALLS_EACH * USD_A_CALL
        assert store.ledger.balance(time.time()).reserved == pytest.approx(0, abs=1e-9)
        asked_again = [at for order, at in asked[3 * CALLS_EACH :] if order in in_flight]
        assert len(asked_again) >= CALLS_EACH
        assert max(asked_again) - killed < 15
        assert "deadlock" not in server.log
        assert not any(server.password in replica.log for replica in replicas)


def test_with_local_spools_only_kept_runs_reach_the_database(postgres_url):
    settings = {"store": postgres_url, "evaluators": ["no_error"], "sampling": {"rate": 0.25}}
    clock = Clock(time.time())
    with ExitStack() as stack:
        replicas = [stack.enter_context(Serve(settings | {"spool": f"{n}.db"}, clock)) for n in range(3)]
        spans = [span for _ in range(90) for span in TraceBuilder().run()]
        # What the Collector's load_balancing exporter does.
        for index, replica in enumerate(replicas):
            replica.send([span for span in spans if int.from_bytes(span.trace_id) % len(replicas) == index])
        db = replicas[0].receiver.store.db
        assert sum(replica.metric("agentlens_traces_open") for replica in replicas) == 90
        for replica in replicas:
            replica.settle()

        kept = sum(replica.metric("agentlens_runs_total", decision="sampled") for replica in replicas)
        assert 0 < db.scalar("SELECT count(*) FROM runs") == kept < 60
        assert db.scalar("SELECT sum(results) FROM hourly") == 90
        assert db.scalar("SELECT count(*) FROM spool_traces") == 0


def test_a_worker_judges_what_a_receiver_queued(postgres_url, judge_server):
    settings = {"store": postgres_url, "evaluators": [JUDGE]}
    with Serve(settings) as without_a_model:
        without_a_model.send(TraceBuilder().run())
        without_a_model.advance(11)
        with WorkerProcess(settings | {"judge": judge_server.settings}) as worker:
            [result] = eventually(without_a_model.results)
            worker.process.terminate()

            assert (result.outcome, worker.process.wait(30)) == ("pass", 0)


def test_a_worker_without_a_model_says_so():
    assert "judge.model" in cli("worker", exit_code=2).output
