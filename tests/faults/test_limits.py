"""Past a limit: a quick refusal that exporters retry, or a marked truncation, and no great use of memory."""

import gzip
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentlens_otel.otlp.reading import parse_spans
from benchmarks.harness import memory_mb
from tests.support.grpc_client import EXPORT, grpc_status
from tests.support.serve import PROTOBUF, Serve, ServeProcess
from tests.support.traces import TOOL, TraceBuilder, distinct_runs, otlp_request, run_agent
from tests.support.waiting import eventually

MB = 2**20
CHECK = {"evaluators": ["no_error"]}
JSON = {"Content-Type": "application/json"}
GZIPPED = PROTOBUF | {"Content-Encoding": "gzip"}


@pytest.mark.parametrize("limit", [{"open_traces": 2}, {"spool_mb": 0.001}], ids=lambda limit: min(limit))
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_stock_exporters_retry_an_overloaded_receiver_and_lose_nothing(limit, transport):
    provider, recorded = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(recorded))
    trace_id = run_agent(provider.get_tracer("shop"))
    with Serve(CHECK | {"limits": limit}) as serve, ThreadPoolExecutor(1) as pool:
        serve.send(distinct_runs(2))
        eventually(lambda: min(limit).encode() in serve.request("GET", "/healthz").body)
        if transport == "grpc":
            exporter = GrpcExporter(f"http://{serve.grpc}", timeout=60)
        else:
            exporter = HttpExporter(f"{serve.url}/v1/traces", timeout=60)

        exporting = pool.submit(exporter.export, recorded.get_finished_spans())
        eventually(lambda: serve.metric("agentlens_requests_refused_total", reason="overload"))
        serve.settle()
        serve.receiver.ingest.make_room()

        assert exporting.result() is SpanExportResult.SUCCESS
        serve.settle()
        assert [result.trace_id for result in serve.results()][2:] == [trace_id]
        exporter.shutdown()


def request_of(size):
    spans = distinct_runs(1)
    spans[0].name = "x" * (size // 2)
    spans[0].name += "x" * (size - otlp_request(spans).ByteSize())
    body = otlp_request(spans).SerializeToString()
    assert len(body) == size
    return body


@pytest.mark.parametrize(
    ("size", "statuses"),
    [
        pytest.param(MB, (200, 200, "OK", "OK"), id="at the limit"),
        pytest.param(MB + 1, (413, 413, "RESOURCE_EXHAUSTED", "RESOURCE_EXHAUSTED"), id="one byte over"),
    ],
)
def test_the_size_of_a_request_is_counted_once_inflated(size, statuses):
    body = request_of(size)
    with Serve(CHECK | {"limits": {"request_mb": 1}}) as serve:
        assert statuses == (
            serve.request("POST", "/v1/traces", body, PROTOBUF).status,
            serve.request("POST", "/v1/traces", gzip.compress(body), GZIPPED).status,
            grpc_status(serve.grpc, body),
            grpc_status(serve.grpc, body, compression=grpc.Compression.Gzip),
        )


def inflating_by_http(serve):
    assert serve.request("POST", "/v1/traces", gzip.compress(bytes(100 * MB)) * 3, GZIPPED).status == 413


def inflating_by_grpc(serve):
    assert grpc_status(serve.grpc, bytes(300 * MB), compression=grpc.Compression.Gzip) == "RESOURCE_EXHAUSTED"


def many_at_once_by_http(serve):
    body = b"\xff" * (7 * MB)
    with ThreadPoolExecutor(80) as pool:
        replies = pool.map(lambda _: serve.request("POST", "/v1/traces", body, PROTOBUF), range(80))
        assert {reply.status for reply in replies} <= {400, 503}


def many_at_once_by_grpc(serve):
    body, apart = b"\xff" * (7 * MB), [("grpc.use_local_subchannel_pool", 1)]
    with ExitStack() as stack:
        channels = [stack.enter_context(grpc.insecure_channel(serve.grpc, apart)) for _ in range(20)]
        calls = [channel.unary_unary(EXPORT).future(body) for channel in channels * 4]
        assert {call.code().name for call in calls} == {"INVALID_ARGUMENT"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "load", [inflating_by_http, inflating_by_grpc, many_at_once_by_http, many_at_once_by_grpc]
)
def test_hundreds_of_megabytes_sent_are_not_all_in_memory(load):
    with ServeProcess(CHECK | {"limits": {"request_mb": 8}}) as serve:
        before = memory_mb(serve.process.pid)

        load(serve)

        assert memory_mb(serve.process.pid) - before < 180
        serve.send(distinct_runs(1))


@pytest.mark.parametrize(
    ("depth", "status", "kept"),
    [
        pytest.param(25, 200, [False, True], id="deep but real"),
        pytest.param(100, 200, [False, False], id="too deep for an attribute"),
        pytest.param(100_000, 400, [], id="too deep for the document"),
    ],
)
def test_json_depth(depth, status, kept):
    span = {"traceId": "ab" * 16, "spanId": "01" * 8, "name": "plain"}
    nested = span | {"spanId": "02" * 8, "attributes": [{"key": "nested", "value": "VALUE"}]}
    value = '{"arrayValue": {"values": [' * depth + '{"intValue": 1}' + "]}}" * depth
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span, nested]}]}]})
    with Serve(CHECK) as serve:
        assert serve.request("POST", "/v1/traces", body.replace('"VALUE"', value), JSON).status == status
        spans = [span for part in serve.receiver.spool.parts_of("ab" * 16) for span in parse_spans(part.body)]
        assert ["nested" in span.attributes for span in spans] == kept


@pytest.mark.parametrize("limit", [{"trace_spans": 50}, {"trace_mb": 0.01}], ids=lambda limit: min(limit))
def test_a_run_that_never_ends_is_handled_as_incomplete_at_the_limit(limit):
    builder = TraceBuilder()
    *children, never_sent = builder.run()
    with Serve(CHECK | {"limits": limit}) as serve:
        serve.send(children)
        serve.advance(11)
        assert serve.results() == []

        serve.send([builder.span("execute_tool get_order", never_sent, TOOL) for _ in range(60)])
        serve.advance(0)

        [result] = serve.results()
        assert serve.receiver.store.results.run((result.trace_id, result.span_id)).run.incomplete
        assert serve.metric("agentlens_traces_open") == 0


def test_endless_service_names_do_not_make_endless_series():
    def series_after_more_services(first):
        for number in range(first, first + 20):
            serve.send(distinct_runs(1), service=f"shop-{number}", resource={"service.version": str(number)})
        serve.settle()
        return serve.request("GET", "/metrics").body.count(b'service="')

    with Serve(CHECK | {"limits": {"label_values": 5}}) as serve:
        assert series_after_more_services(0) == series_after_more_services(20) > 0
        assert serve.metric("agentlens_evaluations_total") == 40
