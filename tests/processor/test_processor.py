"""The span processor, inside a program that uses the real SDK."""

import asyncio
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentlens_otel import (
    EvalResult,
    Evaluator,
    JudgeLogProcessor,
    JudgeSpanProcessor,
    LLMPassFail,
    MockLLM,
    NoError,
    evaluator,
)
from agentlens_otel.assembly import live
from agentlens_otel.config import Config
from agentlens_otel.processor import checking, span_queue
from agentlens_otel.store.connect import connect
from agentlens_otel.store.feedback import Feedback, Feedbacks
from tests.support.clock import Clock
from tests.support.scripted_judge import approve
from tests.support.traces import AGENT, TOOL, chat, run_agent
from tests.support.waiting import eventually

try:
    from opentelemetry.sdk.logs import LoggerProvider
except ImportError:
    from opentelemetry.sdk._logs import LoggerProvider


class Host:
    def __init__(self, evaluators=None, *, limits=None, logger_provider=None, **settings):
        self.llm = MockLLM(lambda request: approve(request))
        self.clock, self.exporter, self._reader = (
            Clock(time.time()),
            InMemorySpanExporter(),
            InMemoryMetricReader(),
        )
        self.processor = JudgeSpanProcessor(
            evaluators or [LLMPassFail("Helps", client=self.llm)],
            config={"sampling": {"rate": 1}} | settings,
            exporter=self.exporter,
            meter_provider=MeterProvider([self._reader]),
            logger_provider=logger_provider,
            clock=self.clock,
        )
        self.provider = TracerProvider(span_limits=limits, shutdown_on_exit=False)
        self.provider.add_span_processor(self.processor)
        self.tracer = self.provider.get_tracer("shop")

    def spans(self, prefix):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(prefix)]

    def verdicts(self):
        assert self.provider.force_flush()
        return self.spans("evaluate")

    def metric(self, name, **labels):
        [by_scope] = self._reader.get_metrics_data().resource_metrics[0].scope_metrics
        points = [
            point for metric in by_scope.metrics if metric.name == name for point in metric.data.data_points
        ]
        return sum(point.value for point in points if labels.items() <= dict(point.attributes or {}).items())


@pytest.fixture
def start():
    hosts = []
    yield lambda *args, **kwargs: hosts.append(Host(*args, **kwargs)) or hosts[-1]
    for host in hosts:
        host.provider.shutdown()


def test_runs_from_many_threads_and_tasks_are_each_judged_once(start):
    host = start()

    async def in_task(number):
        with host.tracer.start_as_current_span("invoke_agent", attributes=AGENT):
            await asyncio.sleep(0)
            host.tracer.start_span("chat", attributes=chat(f"Task {number}")).end()

    async def tasks():
        await asyncio.gather(*map(in_task, range(30)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: run_agent(host.tracer, f"Thread {number}"), range(60)))
    asyncio.run(tasks())

    assert len({span.context.trace_id for span in host.verdicts()}) == len(host.llm.requests) == 90
    assert host.metric("agentlens.runs", decision="sampled") == 90


def test_flush_leaves_an_open_run_alone_however_long_it_pauses(start):
    host = start()
    with host.tracer.start_as_current_span("invoke_agent", attributes=AGENT):
        host.tracer.start_span("chat", attributes=chat(answer="One moment.")).end()
        host.clock.advance(3000)
        assert host.verdicts() == []
        host.tracer.start_span("chat", attributes=chat(answer="It is refunded.")).end()

    assert len(host.verdicts()) == 1
    assert "It is refunded." in host.llm.requests[0].last_user_message


def test_each_turn_under_an_open_websocket_span_is_judged_once(start):
    host = start()
    with host.tracer.start_as_current_span("websocket"):
        for turn in range(3):
            run_agent(host.tracer, f"Question {turn}")
            eventually(lambda n=turn: host.clock.advance(0.5) or len(host.spans("evaluate")) == n + 1)

    assert len(host.verdicts()) == 3
    assert host.metric("agentlens.traces.ignored") == 0


def test_an_agent_that_outlives_its_http_root(start):
    host = start()
    with host.tracer.start_as_current_span("POST /jobs", kind=trace.SpanKind.SERVER):
        agent = host.tracer.start_span("invoke_agent", attributes=AGENT)
    with trace.use_span(agent, end_on_exit=True):
        host.tracer.start_span("tool", attributes=TOOL).end()
        assert host.verdicts() == []
        host.tracer.start_span("chat", attributes=chat()).end()

    [verdict] = host.verdicts()
    assert verdict.parent.span_id == agent.get_span_context().span_id
    assert "get_order" in host.llm.requests[0].last_user_message


def test_a_slow_judge_never_costs_a_span(start):
    answer = threading.Event()
    slow = MockLLM(lambda request: answer.wait(30) and approve(request))
    host = start([LLMPassFail("Helps", client=slow), NoError()], export={"forward": True, "hold": 30})
    run_agent(host.tracer)

    eventually(lambda: host.spans("chat") and host.spans("evaluate no_error"))
    assert host.spans("invoke_agent") == []
    host.clock.advance(31)
    [top] = eventually(lambda: host.spans("invoke_agent"))
    answer.set()

    assert len(host.verdicts()) == 2
    assert host.spans("invoke_agent") == [top]
    assert top.attributes["agentlens.eval.no_error.label"] == "pass"
    assert "agentlens.eval.llm_pass_fail.label" not in top.attributes


def test_a_scored_span_keeps_all_it_had(start):
    host = start(export={"forward": True}, limits=SpanLimits(max_span_attributes=4, max_events=1))
    with host.tracer.start_as_current_span("chat", attributes={"first": 1} | chat()) as span:
        span.add_event("one")
        span.add_event("two")
    host.verdicts()

    [copy] = host.spans("chat")
    assert dict(span.attributes).items() < dict(copy.attributes).items()
    assert (copy.dropped_attributes, copy.dropped_events, len(copy.events)) == (1, 1, 1)


def test_spans_that_a_judge_call_makes_are_not_judged(start):
    def traced_reply(request):
        host.tracer.start_span("chat", attributes=chat("Judge this", "A verdict")).end()
        return approve(request)

    host = start([LLMPassFail("Helps", client=MockLLM(traced_reply))])
    run_agent(host.tracer)
    host.verdicts()

    assert len(host.verdicts()) == host.metric("agentlens.runs") == 1


def test_jobs_wait_for_a_model_and_are_judged_after_a_restart(start, caplog, judge_server):
    first = start([LLMPassFail("Helps")])
    run_agent(first.tracer)
    run_agent(first.tracer, "Where is my order?")
    assert not first.provider.force_flush()
    first.provider.shutdown()
    assert caplog.text.count("no judge model is set") == caplog.text.count("2 run(s) not judged yet") == 1

    second = start([LLMPassFail("Helps")], judge=judge_server.settings)

    eventually(lambda: len(second.spans("evaluate")) == 2)
    assert len(judge_server.requests) == 2


def test_content_capture_being_off_is_said_once(start, caplog):
    host = start()
    for _ in range(3):
        run_agent(host.tracer, None, None)

    assert {span.attributes["gen_ai.evaluation.score.label"] for span in host.verdicts()} == {"skipped"}
    assert (host.metric("agentlens.runs", decision="no_content"), host.llm.requests) == (3, [])
    [message] = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT" in message


def test_content_in_log_records_joins_its_span_and_the_verdict_is_an_event(start):
    events = []

    class Recorder(JudgeLogProcessor):
        def on_emit(self, log_record):
            events.append(log_record.log_record.event_name)
            super().on_emit(log_record)

    logs = LoggerProvider(shutdown_on_exit=False)
    host = start(logger_provider=logs)
    logs.add_log_record_processor(Recorder(host.processor))
    with host.tracer.start_as_current_span("chat", attributes=chat(None, None)):
        logs.get_logger("shop").emit(
            event_name="gen_ai.client.inference.operation.details", attributes=chat()
        )

    assert len(host.verdicts()) == 1
    assert "Refund order 8841" in host.llm.requests[0].last_user_message
    assert events[1:] == ["gen_ai.evaluation.result"]


def test_a_run_that_lost_a_span_to_a_full_buffer_is_counted_and_not_judged(start, monkeypatch):
    host = start()
    with host.tracer.start_as_current_span("invoke_agent", attributes=AGENT):
        with monkeypatch.context() as patched:
            patched.setattr(span_queue, "MAX_ITEMS", 0)
            host.tracer.start_span("tool", attributes=TOOL).end()
        host.tracer.start_span("chat", attributes=chat()).end()

    assert host.verdicts() == []
    assert (host.metric("agentlens.spans.shed"), host.metric("agentlens.runs", decision="shed")) == (1, 1)


def test_a_store_that_cannot_be_opened_does_not_stop_the_agent(start, tmp_path, caplog):
    (tmp_path / "file").touch()
    host = start(store="file/agentlens.db", export={"forward": True})
    run_agent(host.tracer)

    assert (len(host.verdicts()), len(host.spans(""))) == (1, 4)
    assert "kept in memory only" in caplog.text


def test_spans_after_shutdown_are_harmless(start):
    host = start()
    host.provider.shutdown()
    run_agent(host.tracer)
    host.processor.shutdown()

    assert (host.processor.force_flush(), host.spans("")) == (True, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"evaluators": ["Is polite"]}, "expected evaluators such as"),
        ({"config": {"export": {"forward": True}}}, "export.forward needs"),
        ({"config": {"sampling": {"rat": 1}}}, "sampling: unknown key 'rat'; did you mean 'rate'"),
        ({"config": "missing.yaml"}, "missing.yaml: No such file"),
    ],
)
def test_a_mistake_is_raised_at_start(arguments, message):
    with pytest.raises(ValueError, match=message):
        JudgeSpanProcessor(**arguments)


def test_a_run_that_cannot_be_stored_costs_only_itself(start):
    class Awkward(Evaluator):
        name = version = "awkward"

        def evaluate(self, run, case=None):
            details = {("not", "a JSON key"): 1} if "odd" in run.input else {}
            return EvalResult(self.name, 1.0, True, details=details)

    host = start([Awkward()])
    for request in ("A plain one", "An odd one", "Another"):
        run_agent(host.tracer, request)

    assert len(host.verdicts()) == 2
    assert [host.metric("agentlens.runs", decision=each) for each in ("sampled", "shed")] == [2, 1]


def test_open_runs_cannot_fill_memory(start, monkeypatch, caplog):
    monkeypatch.setattr(live, "_MAX_BYTES", 100_000)
    host = start()
    with host.tracer.start_as_current_span("invoke_agent", attributes=AGENT):
        host.tracer.start_span("chat", attributes=chat("x" * 100_000)).end()
        host.verdicts()
        host.tracer.start_span("chat", attributes=chat()).end()

    assert host.verdicts() == []
    assert (host.metric("agentlens.spans.shed"), host.metric("agentlens.runs", decision="shed")) == (1, 1)
    assert "are left out and counted as shed: unfinished runs hold more than" in caplog.text


def test_runs_that_fall_behind_a_slow_check_are_counted(start, monkeypatch, caplog):
    monkeypatch.setattr(checking, "_MAX_WAITING_BYTES", 20_000)
    began, answer = threading.Event(), threading.Event()
    host = start([evaluator(name="slow", register=False)(lambda run: began.set() or answer.wait(30))])
    run_agent(host.tracer)
    assert began.wait(30)
    for _ in range(30):
        run_agent(host.tracer)
    eventually(lambda: "runs end faster than they are checked" in caplog.text)
    answer.set()

    checked = len(host.verdicts())
    assert 1 < checked == 31 - host.metric("agentlens.runs", decision="shed") < 31


def test_a_thumbs_down_has_an_unsampled_run_judged_outside_the_rates(start):
    host = start(sampling={"rate": 0})
    disliked, _ = run_agent(host.tracer), run_agent(host.tracer, "Where is my order?")
    assert host.verdicts() == []

    Feedbacks(connect(Config().store)).put(Feedback(disliked, "", "down", None, host.clock()))

    [verdict] = eventually(host.verdicts)
    assert f"{verdict.context.trace_id:032x}" == disliked
    assert host.metric("agentlens.evaluations") == 0
