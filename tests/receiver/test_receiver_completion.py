"""Each run is judged exactly once, and whole, however its spans reach the receiver."""

import json

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tests.support.scripted_judge import Reply, approve
from tests.support.serve import Serve
from tests.support.traces import AGENT, TOOL, TraceBuilder, chat
from tests.support.waiting import eventually

SERVER = 2


@pytest.fixture
def serve(judge_server):
    with Serve({"judge": judge_server.settings, "evaluators": [{"llm_pass_fail": "Helps"}]}) as server:
        yield server


def judged(serve):
    """The request, answer and number of tool calls of each run that has a result."""
    serve.finish()
    runs = [serve.receiver.store.results.run((each.trace_id, each.span_id)).run for each in serve.results()]
    assert serve.metric("agentlens_runs_total") == len(runs)
    return sorted((run.input, run.output, len(run.tools)) for run in runs)


def finally_judged(serve):
    serve.advance(901)
    return judged(serve)


WHOLE = ("Refund order 8841", "Your refund is on its way.", 1)


@pytest.mark.parametrize(
    ("arriving", "wait"),
    [
        pytest.param(slice(None), 10, id="up to the root: settle"),
        pytest.param(slice(0, 3), 60, id="an agent without its ancestors: gap_timeout"),
        pytest.param(slice(0, 2), 900, id="only model and tool spans: orphan_timeout"),
    ],
)
def test_a_run_waits_as_long_as_its_shape_asks(serve, arriving, wait):
    builder = TraceBuilder()
    root = builder.span("POST /chat", kind=SERVER)
    serve.send([*builder.run(parent=root), root][arriving])

    serve.advance(wait - 0.5)
    assert (judged(serve), serve.metric("agentlens_traces_open")) == ([], 1)
    serve.advance(1)
    assert (judged(serve), serve.metric("agentlens_traces_open")) == ([WHOLE], 0)
    [result] = serve.results()
    assert serve.receiver.store.results.run((builder.id, result.span_id)).run.incomplete == (wait == 900)


def test_a_long_pause_mid_run(serve):
    tool, model, agent = TraceBuilder().run()
    serve.send([tool])
    serve.advance(850)
    serve.send([model])
    serve.advance(850)
    serve.send([agent])
    serve.advance(11)

    assert judged(serve) == finally_judged(serve) == [WHOLE]


def test_root_first(serve):
    builder = TraceBuilder()
    root = builder.span("POST /chat", kind=SERVER)
    serve.send([root])
    serve.advance(700)
    serve.send([builder.span("tool", root, TOOL, until=0.2), builder.span("chat", root, chat(), at=0.3)])
    serve.advance(11)

    assert judged(serve) == finally_judged(serve) == [WHOLE]
    assert serve.results()[0].span_id == root.span_id.hex()


@pytest.mark.parametrize("resent_after", [1, 30, 5000])
def test_a_resent_batch(serve, resent_after):
    spans = TraceBuilder().run()
    serve.send(spans)
    serve.advance(resent_after)
    serve.receiver.ingest.make_room()
    serve.advance(0)
    serve.send(spans)

    assert finally_judged(serve) == [WHOLE]
    if resent_after < 600:
        assert serve.metric("agentlens_spans_received_total") == 3


def test_late_spans_are_counted_and_not_judged(serve):
    builder = TraceBuilder()
    *_, agent = spans = builder.run()
    serve.send(spans)
    serve.advance(11)
    step = builder.span("step", agent)
    serve.send([builder.span("chat", step, chat("Give this chat a title", "Refund")), step])

    assert finally_judged(serve) == [WHOLE]
    assert serve.metric("agentlens_spans_late_total") == 2


def test_an_agent_that_outlives_its_http_root(serve):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{serve.url}/v1/traces")))
    tracer = provider.get_tracer("shop")

    def batch_goes_out_then(seconds):
        provider.force_flush()
        serve.advance(seconds)

    with tracer.start_as_current_span("POST /jobs", kind=trace.SpanKind.SERVER):
        agent = tracer.start_span("invoke_agent support", attributes=AGENT)
    batch_goes_out_then(120)
    inside = trace.set_span_in_context(agent)
    tracer.start_span("execute_tool", inside, attributes=TOOL).end()
    batch_goes_out_then(120)
    tracer.start_span("chat", inside, attributes=chat()).end()
    agent.end()
    batch_goes_out_then(11)
    provider.shutdown()

    assert judged(serve) == finally_judged(serve) == [WHOLE]


def test_three_turns_under_one_open_websocket_span(serve):
    builder = TraceBuilder()
    socket = builder.span("websocket", until=1000, kind=SERVER)
    turns = [(f"Question {number}", f"Answer {number}", 1) for number in range(3)]
    for number, (request, answer, _) in enumerate(turns):
        serve.send(builder.run(request, answer, parent=socket, at=100 * number))
        serve.advance(61)
        assert judged(serve) == turns[: number + 1]
    serve.send([socket])

    assert finally_judged(serve) == turns


def test_a_turn_is_judged_although_its_trace_never_goes_quiet(serve):
    builder = TraceBuilder()
    socket = builder.span("websocket", until=1000, kind=SERVER)
    serve.send(builder.run(parent=socket))
    for second in range(5, 970, 8):
        serve.advance(8)
        serve.send([builder.span("ping", socket, at=second, until=second)])

    assert judged(serve) == [WHOLE]


def test_a_trace_whose_other_spans_were_filtered_out(serve):
    builder = TraceBuilder()
    agent = builder.span("invoke_agent", builder.span("POST /chat"), AGENT)
    tool = builder.span("tool", builder.span("retry", agent), TOOL, at=0.1, until=0.2)
    model = builder.span("chat", builder.span("render", agent), chat(), at=0.3, until=0.9)
    serve.send([tool, model, agent])
    serve.advance(61)

    assert judged(serve) == finally_judged(serve) == [WHOLE]


@pytest.mark.sqlite_only  # Procrastinate times retries by the server's clock
def test_a_judge_that_answers_429_for_a_while(serve, judge_server):
    limited = Reply("slow down", status=429, headers={"Retry-After": "120"})
    judge_server.script = lambda prompt: limited if len(judge_server.prompts) <= 5 else approve(prompt)
    serve.send(TraceBuilder().run())
    serve.advance(11)
    jobs = serve.receiver.store.jobs

    for refusals in range(1, 6):
        eventually(lambda n=refusals: jobs.older_than(1e12, 1)[0].attempts == n)
        serve.advance(119)
        assert (len(judge_server.prompts), serve.results()) == (refusals, [])
        serve.advance(2)

    assert judged(serve) == [WHOLE]
    assert (serve.results()[0].outcome, len(judge_server.prompts)) == ("pass", 6)


def test_a_trace_without_genai_spans_is_no_run(serve):
    serve.send([TraceBuilder().span("GET /healthz", kind=SERVER)])

    assert finally_judged(serve) == []
    assert serve.metric("agentlens_traces_ignored_total") == 1


def test_a_batch_job_larger_than_the_limit_loses_no_run():
    builder = TraceBuilder()
    job = builder.span("nightly job", until=1000)
    with Serve({"evaluators": ["no_error"], "limits": {"trace_spans": 20}}) as serve:
        for item in range(40):
            tool, model, agent = builder.run(f"Item {item}", parent=job, at=2 * item)
            for part in ([tool], [model, agent]):
                serve.send(part)
                serve.advance(1)
        assert serve.metric("agentlens_runs_total") > 30

        assert finally_judged(serve) == sorted((f"Item {item}", WHOLE[1], 1) for item in range(40))


def test_content_that_arrives_in_logs_long_before_its_span(serve):
    builder = TraceBuilder()
    span = builder.span("chat", attributes=chat(None, None))
    content = [{"key": key, "value": {"stringValue": value}} for key, value in chat().items()]
    record = {
        "traceId": builder.id,
        "spanId": span.span_id.hex(),
        "eventName": "gen_ai.client.inference.operation.details",
        "attributes": content,
    }
    body = json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]})
    assert serve.request("POST", "/v1/logs", body, {"Content-Type": "application/json"}).status == 200
    serve.advance(300)
    serve.send([span])

    assert finally_judged(serve) == [(*WHOLE[:2], 0)]


def test_agents_that_start_after_their_root_was_judged_for_a_guardrail_call(serve):
    builder = TraceBuilder()
    root = builder.span("POST /jobs", kind=SERVER)
    serve.send([builder.span("chat", root, chat("Is it safe?", "Yes")), root])
    for number in (1, 2):
        serve.advance(61)
        serve.send(builder.run(f"Task {number}", "Done", parent=root, at=100 * number))

    assert finally_judged(serve) == [("Is it safe?", "Yes", 0), ("Task 1", "Done", 1), ("Task 2", "Done", 1)]
