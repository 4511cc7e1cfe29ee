"""The receiver's duties as an OTLP server."""

import gzip
import json
import zlib

import grpc
import pytest
from click.testing import CliRunner
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from agentlens_otel.cli import main
from agentlens_otel.emit.senders import grpc_service
from agentlens_otel.receiver.compression import zstd
from tests.support.serve import PROTOBUF, Serve
from tests.support.traces import TraceBuilder, chat, otlp_request

JSON = {"Content-Type": "application/json"}
ZSTD = JSON | {"Content-Encoding": "zstd"}
TRACE_ID = "5b8efff798038103d269b633813fc60c"


@pytest.fixture
def serve():
    with Serve({"evaluators": ["no_error"], "limits": {"request_mb": 1}}) as server:
        yield server


def json_span(**changes):
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in chat().items()]
    return {"traceId": TRACE_ID, "spanId": "eee19b7ec3c1b174", "attributes": attributes} | changes


def json_request(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def grpc_export(serve, body):
    with grpc.insecure_channel(serve.grpc) as channel:
        return channel.unary_unary(f"/{grpc_service('traces')}/Export")(body, timeout=30)


def nested(depth):
    value = {"stringValue": "x"}
    for _ in range(depth):
        value = {"kvlistValue": {"values": [{"key": "k", "value": value}]}}
    return {"key": "deep", "value": value}


BODY = json_request(json_span())


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        pytest.param(BODY, {"Content-Type": "application/json; charset=utf-8"}, id="charset"),
        pytest.param(gzip.compress(BODY), JSON | {"Content-Encoding": "gzip"}, id="gzip"),
        pytest.param(zlib.compress(BODY), JSON | {"Content-Encoding": "deflate"}, id="deflate"),
        pytest.param(zstd.compress(BODY), ZSTD, id="zstd"),
        pytest.param(zstd.compress(BODY[:50]) + zstd.compress(BODY[50:]), ZSTD, id="zstd in two frames"),
        pytest.param([BODY[:50], BODY[50:]], JSON, id="chunked"),
        pytest.param(json_request(json_span(traceId=TRACE_ID.upper())), JSON, id="upper-case id"),
        pytest.param(json_request(json_span(traceId="W47/95gDgQPSabYzgT/GDA==")), JSON, id="base64 id"),
        pytest.param(
            json_request(json_span(kind="SPAN_KIND_CLIENT", new=1)), JSON, id="name and unknown key"
        ),
        pytest.param(json_request(json_span(endTimeUnixNano=None, status={})), JSON, id="nulls"),
        pytest.param(json_request(json_span(name="cut \ud83c")), JSON, id="half an emoji"),
        pytest.param(
            json_request(json_span(events=[{"attributes": [nested(28)]}])), JSON, id="deepest value"
        ),
        pytest.param(
            json_request(json_span(events=[{"attributes": [nested(99)]}])), JSON, id="too deep a value"
        ),
    ],
)
def test_json_as_senders_really_send_it(serve, body, headers):
    response = serve.request("POST", "/v1/traces", body, headers)
    serve.settle()

    assert (response.status, response.headers.get_content_type(), response.body) == (
        200,
        JSON["Content-Type"],
        b"{}",
    )
    assert [(result.trace_id, result.span_id) for result in serve.results()] == [
        (TRACE_ID, "eee19b7ec3c1b174")
    ]


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        pytest.param(b"\xff\xff garbage", PROTOBUF, 400, id="not protobuf"),
        pytest.param(b"{", JSON, 400, id="not JSON"),
        pytest.param(b"[1]", JSON, 400, id="not a request"),
        pytest.param(b'{"resourceSpans": "x"}', JSON, 400, id="wrong type"),
        pytest.param(b"[" * 100_000, JSON, 400, id="nested without end"),
        pytest.param(b"not gzip", PROTOBUF | {"Content-Encoding": "gzip"}, 400, id="corrupt gzip"),
        pytest.param(gzip.compress(BODY)[:40], JSON | {"Content-Encoding": "gzip"}, 400, id="gzip cut early"),
        pytest.param(gzip.compress(BODY)[:-4], JSON | {"Content-Encoding": "gzip"}, 400, id="gzip cut late"),
        pytest.param(
            zlib.compress(BODY)[:9], PROTOBUF | {"Content-Encoding": "deflate"}, 400, id="cut deflate"
        ),
        pytest.param(BODY, ZSTD, 400, id="corrupt zstd"),
        pytest.param(zstd.compress(BODY)[:-4], ZSTD, 400, id="cut zstd"),
        pytest.param(zstd.compress(bytes(2**25)), ZSTD, 413, id="zstd inflates"),
        pytest.param(BODY, JSON | {"Content-Encoding": "snappy"}, 400, id="other encoding"),
        pytest.param(BODY, {"Content-Type": "text/plain"}, 415, id="other content type"),
        pytest.param(bytes(2**20 + 1), PROTOBUF, 413, id="too large"),
        pytest.param(
            gzip.compress(bytes(2**25)), PROTOBUF | {"Content-Encoding": "gzip"}, 413, id="inflates"
        ),
    ],
)
def test_a_bad_request_is_refused_with_a_status(serve, body, headers, status):
    response = serve.request("POST", "/v1/traces", body, headers)

    assert response.status == status
    is_protobuf = headers["Content-Type"] == PROTOBUF["Content-Type"]
    assert Status.FromString(response.body).message if is_protobuf else json.loads(response.body)["message"]
    assert serve.metric("agentlens_requests_refused_total") == 1
    assert serve.request("GET", "/healthz").status == 200


@pytest.mark.parametrize("bad", [{"traceId": "abc"}, {"spanId": "0" * 16}, {"startTimeUnixNano": "noon"}])
def test_one_bad_json_span_costs_only_itself(serve, bad):
    body = json_request(json_span(**{"spanId": "1" * 16} | bad), json_span())
    response = serve.request("POST", "/v1/traces", body, JSON)
    serve.settle()

    assert json.loads(response.body)["partialSuccess"]["rejectedSpans"] == "1"
    assert (len(serve.results()), serve.metric("agentlens_spans_rejected_total")) == (1, 1)


def test_one_bad_grpc_span_costs_only_itself(serve):
    bad = TraceBuilder().span("bad")
    bad.trace_id = b"short"

    response = grpc_export(serve, otlp_request([bad, *TraceBuilder().run()]).SerializeToString())
    serve.settle()

    assert ExportTraceServiceResponse.FromString(response).partial_success.rejected_spans == 1
    assert len(serve.results()) == 1


@pytest.mark.parametrize(
    ("body", "code"),
    [
        pytest.param(b"\xff\xff", "INVALID_ARGUMENT", id="garbage"),
        pytest.param(bytes(2**20 + 1), "RESOURCE_EXHAUSTED", id="large"),
    ],
)
def test_a_bad_grpc_request(serve, body, code):
    with pytest.raises(grpc.RpcError) as refused:
        grpc_export(serve, body)

    assert refused.value.code().name == code


def test_an_encoding_that_we_do_not_take_is_named_and_counted(serve):
    response = serve.request("POST", "/v1/traces", BODY, JSON | {"Content-Encoding": "snappy"})

    assert "'snappy' is not supported" in json.loads(response.body)["message"]
    assert serve.metric("agentlens_requests_refused_total", reason="encoding") == 1


def test_an_empty_request_is_a_success(serve):
    assert serve.request("POST", "/v1/logs", b"", PROTOBUF)[::2] == (200, b"")
    assert grpc_export(serve, b"") == b""


@pytest.mark.parametrize("flag", ["--grpc", "--http"])
def test_a_port_in_use_is_one_message(serve, flag):
    taken = {"--grpc": serve.grpc, "--http": serve.url.removeprefix("http://")}[flag]

    result = CliRunner().invoke(
        main, ["serve", "--grpc", "0", "--http", "0", flag, taken, "--db", "other.db"]
    )

    assert result.exit_code == 2
    assert "cannot listen" in result.stderr
    assert flag in result.stderr


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("by", ["config", "environment"])
def test_exporting_to_ourselves_is_refused(serve, tmp_path, monkeypatch, host, by):
    port = serve.url.rpartition(":")[2]
    if by == "config":
        (tmp_path / "agentlens.yaml").write_text(f"export: {{endpoint: 'http://{host}:{port}'}}")
    else:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://{host}:{port}")

    result = CliRunner().invoke(main, ["serve", "--grpc", "0", "--http", f"127.0.0.1:{port}"])

    assert result.exit_code == 2
    assert "this receiver's own address" in result.stderr


@pytest.mark.parametrize("is_json", [False, True])
def test_a_flood_of_empty_spans_is_refused_and_a_large_real_request_is_not(is_json):
    if is_json:
        flood = b'{"resourceSpans":[{"scopeSpans":[{"spans":[' + b"{}," * 1_000_000 + b"{}]}]}]}"
        real = json_request(*(json_span(spanId=f"{number:016x}") for number in range(1, 6000)))
    else:
        flood = otlp_request([{}] * 1_000_000).SerializeToString()
        real = otlp_request([span for _ in range(3000) for span in TraceBuilder().run()]).SerializeToString()
    with Serve() as serve:
        refused, taken = (
            serve.request("POST", "/v1/traces", each, JSON if is_json else PROTOBUF) for each in (flood, real)
        )

    assert (refused.status, taken.status, len(real) > 2**20) == (400, 200, True)
    assert b"too many small entries" in refused.body
