"""Processes that share a store, and stores that hold what cannot be removed."""

import gc
import time

import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentlens_otel import JudgeSpanProcessor, evaluator
from agentlens_otel.dialects import Reader
from agentlens_otel.dialects.view import SpanView
from agentlens_otel.live import admission
from agentlens_otel.model import Trace
from agentlens_otel.otlp.reading import read_spans
from tests.support.scripted_judge import Reply
from tests.support.serve import Serve
from tests.support.traces import TraceBuilder, otlp_request
from tests.support.waiting import eventually


def test_a_trace_with_slow_checks_keeps_its_lease():
    taken_over = []

    @evaluator(replace=True)
    def slow_check(run, case):
        for _ in range(5):
            serve.clock.advance(3)
            taken_over.extend(serve.receiver.spool.take_due(serve.clock()))
            eventually(
                lambda: serve.receiver.spool.db.scalar("SELECT lease FROM spool_traces") > serve.clock() + 9
            )
        return True

    with Serve({"evaluators": ["slow_check"]}) as serve:
        serve.send(TraceBuilder().run())
        serve.settle()

        assert ([each.outcome for each in serve.results()], taken_over) == (["pass"], [])


def test_a_span_processor_neither_sends_nor_drops_what_a_receiver_acknowledged(backend):
    backend.status = lambda signal, request: 503
    with Serve({"evaluators": [], "export": {"endpoint": backend.url, "forward": True}}) as serve:
        serve.send([span for _ in range(10) for span in TraceBuilder().run()])
        serve.advance(11)
        exporter = InMemorySpanExporter()
        settings = {"store": serve.config.store, "limits": {"outbox_mb": 0.0001}}
        processor = JudgeSpanProcessor([], config=settings, exporter=exporter, clock=serve.clock)
        assert processor.force_flush()
        assert processor._engine.pipeline.catch_up(time.monotonic() + 60)
        processor.shutdown()

        backend.status = lambda signal, request: 200
        eventually(lambda: serve.advance(5) or len({span.span_id for span in backend.spans()}) == 30)

    assert exporter.get_finished_spans() == ()


def test_a_judge_outage_fills_the_queue_and_leaves_history_alone(judge_server):
    settings = {"judge": judge_server.settings, "evaluators": [{"llm_pass_fail": "Helps"}]}
    with Serve(settings | {"retention": {"max_mb": 0.5}}) as serve:
        serve.send(TraceBuilder().run())
        serve.settle()
        judge_server.script = lambda prompt: Reply("down", 503)
        serve.send([span for _ in range(100) for span in TraceBuilder().run(answer="x" * 10_000)])
        serve.advance(11)
        assert serve.receiver.pipeline.catch_up(time.monotonic() + 60)
        serve.send(TraceBuilder().run())
        serve.advance(11)

        assert serve.metric("agentlens_runs_total", decision="shed") == 1
        assert len(serve.results()) == len(serve.receiver.store.cache) == 1


@pytest.mark.sqlite_only
def test_a_held_span_leaves_on_time_while_the_store_fails(backend):
    settings = {"export": {"endpoint": backend.url, "forward": True}, "spool": "spool.db"}
    with Serve(settings) as serve:
        serve.receiver.store.db.execute("ALTER TABLE runs RENAME TO gone")
        serve.send(TraceBuilder().run())
        serve.clock.advance(31)

        assert len(eventually(lambda: backend.spans("invoke_agent"))) == 1


def test_names_without_end_do_not_grow_the_hourly_sums(monkeypatch):
    monkeypatch.setattr(admission, "_MAX_SLICES_AN_HOUR", 3)
    with Serve({"evaluators": ["no_error"]}) as serve:
        for number in range(10):
            serve.send(TraceBuilder().run(), service=f"request-{number}")
        serve.settle()

        assert serve.receiver.store.db.query("SELECT count(*), sum(results) FROM hourly") == [(4, 10)]


def test_a_trace_that_was_read_is_freed_without_the_cycle_collector():
    def views():
        return sum(type(each) is SpanView for each in gc.get_objects())

    builder = TraceBuilder()
    trace = Trace(builder.id, read_spans(otlp_request(builder.run())))
    gc.collect()
    gc.disable()
    try:
        before = views()
        assert [run.to_json()["input"] for run in Reader().runs(trace)] == ["Refund order 8841"]
        assert views() == before
    finally:
        gc.enable()
