"""How requests travel: deadlines, kept connections, the OTLP variables, and signals that are off."""

import socketserver
import ssl
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
import trustme
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentlens_otel import JudgeSpanProcessor, NoError
from agentlens_otel.config import parse_config
from agentlens_otel.emit.destinations import build_senders
from agentlens_otel.emit.senders import SendError
from agentlens_otel.errors import InputError
from tests.support.backend import Backend
from tests.support.serve import Serve
from tests.support.traces import TraceBuilder, otlp_request, run_agent

REQUEST = otlp_request(TraceBuilder().run()).SerializeToString()


def ok(body=b""):
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


class _Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append((self.client_address, self.path))
        with suppress(OSError):
            for piece in self.server.answer():
                self.wfile.write(piece)


@contextmanager
def answering(answer):
    """A server that answers each request with the bytes that `answer()` yields."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Scripted) as server:
        server.daemon_threads, server.answer, server.seen = True, answer, []
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def trickle(start):
    yield start
    while True:
        time.sleep(0.05)
        yield b"x"


def receiver(url, **export):
    return Serve({"evaluators": ["no_error"], "export": {"endpoint": url, **export}})


def senders(**export):
    return build_senders(parse_config({"export": export}).export)


def test_a_backend_that_trickles_its_headers_times_out_and_export_resumes(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    with (
        answering(lambda: trickle(b"HTTP/1.1 200 OK\r\nX-Slow: ")) as server,
        receiver(server.url, signals="traces") as serve,
    ):
        serve.send(TraceBuilder().run())
        serve.settle()
        assert serve.metric("agentlens_export_failures_total", signal="traces") == 1
        assert "timed out after 0.6 s" in caplog.text

        server.answer = lambda: [ok()]
        serve.advance(1)
        serve.finish()

        assert serve.receiver.store.outbox.backlog() == (0, 0)


@pytest.mark.parametrize(
    ("answer", "rejected"),
    [
        (
            lambda: [
                ok(ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString())
            ],
            2,
        ),
        (lambda: [ok(b'{"partialSuccess": {"rejectedSpans": "3", "errorMessage": "secret"}}')], 3),
        (lambda: [ok(b'{"partialSuccess": {}}')], 0),
        (lambda: [ok(b"<html>OK</html>")], 0),
        (lambda: [ok(b"{\xff")], 0),
        (lambda: trickle(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n"), 0),
    ],
)
def test_what_a_backend_leaves_out_is_counted_and_not_sent_again(monkeypatch, caplog, answer, rejected):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1")
    with answering(answer) as server, receiver(server.url, signals="traces") as serve:
        serve.send(TraceBuilder().run())
        serve.settle()

        assert serve.metric("agentlens_export_rejected_total", signal="traces") == rejected
        assert serve.receiver.store.outbox.backlog() == (0, 0)
    assert ("only part" in caplog.text, "secret" in caplog.text) == (rejected > 0, False)


def test_requests_share_a_connection_and_follow_no_redirect():
    with answering(lambda: [ok(b"{}")]) as server, closing(senders(endpoint=server.url)["traces"]) as sender:
        for _ in range(3):
            sender.send(REQUEST)
        server.answer = lambda: [b"HTTP/1.1 307 Moved\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n"]
        with pytest.raises(SendError, match="HTTP 307"):
            sender.send(REQUEST)

    assert server.seen == server.seen[:1] * 4


@pytest.mark.parametrize("exempt", ["", "127.0.0.1"])
def test_a_proxy_is_used_unless_the_host_is_exempt(backend, monkeypatch, exempt):
    with answering(lambda: [ok()]) as proxy:
        for name, value in {"http_proxy": proxy.url, "no_proxy": exempt}.items():
            monkeypatch.setenv(name, value)
        with closing(senders(endpoint=backend.url)["traces"]) as sender:
            sender.send(REQUEST)

    assert [path for _, path in proxy.seen] == ([] if exempt else [f"{backend.url}/v1/traces"])
    assert len(backend.spans()) == (3 if exempt else 0)


def test_a_signal_that_is_not_taken_is_named_once_with_the_setting(backend, caplog):
    backend.status = lambda signal, request: 200 if signal == "traces" else 405
    with receiver(backend.url) as serve:
        for _ in range(2):
            serve.send(TraceBuilder().run())
            serve.settle()
            serve.advance(4000)

    assert len(backend.spans()) == 2
    assert caplog.text.count("`export.signals: [traces, metrics]` or OTEL_LOGS_EXPORTER=none") == 1
    assert caplog.text.count("OTEL_METRICS_EXPORTER=none") == 1


@pytest.mark.parametrize(
    ("export", "off", "on"),
    [
        ({"signals": ["traces"]}, [], {"traces"}),
        ({"signals": []}, [], set()),
        ({}, ["LOGS", "METRICS"], {"traces"}),
        ({}, ["TRACES"], {"logs", "metrics"}),
        ({"signals": ["logs"]}, ["LOGS"], {"logs"}),
        ({"forward": True}, ["TRACES", "LOGS"], {"traces", "metrics"}),
    ],
)
def test_signals_can_be_turned_off(backend, monkeypatch, export, off, on):
    for signal in off:
        monkeypatch.setenv(f"OTEL_{signal}_EXPORTER", "none")

    assert senders(endpoint=backend.url, **export).keys() == on


def test_forwarding_cannot_be_combined_with_no_traces():
    with pytest.raises(InputError, match="forward needs traces"):
        senders(forward=True, signals=["logs"])


@pytest.mark.parametrize(("export", "spans"), [({}, 1), ({"signals": ["metrics"]}, 0)])
def test_a_programs_own_exporter_heeds_the_setting_but_not_the_variable(monkeypatch, export, spans):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    config = {"sampling": {"rate": 1}, "export": export}
    provider.add_span_processor(JudgeSpanProcessor([NoError()], config=config, exporter=exporter))
    run_agent(provider.get_tracer("shop"))
    assert provider.force_flush(60_000)
    provider.shutdown()

    assert len(exporter.get_finished_spans()) == spans


@pytest.mark.parametrize(
    ("given", "seconds"), [("30000", 30), ("500", 0.5), ("30", 30), ("2.5", 2.5), ("soon", 10), ("0", 10)]
)
def test_a_timeout_in_milliseconds_or_seconds(backend, monkeypatch, given, seconds):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", given)
    built = senders(endpoint=backend.url)

    assert (built["traces"].timeout, built["logs"].timeout) == (seconds, 10)


@pytest.mark.parametrize(("compression", "encoding"), [("none", None), ("GZIP", "gzip"), ("zstd", "gzip")])
def test_a_client_certificate_and_compression_from_the_variables(monkeypatch, compression, encoding):
    authority, backend = trustme.CA(), Backend()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    backend.socket = context.wrap_socket(backend.socket, server_side=True)
    client = authority.issue_cert("client")
    pem = {
        "CERTIFICATE": authority.cert_pem,
        "CLIENT_CERTIFICATE": client.cert_chain_pems[0],
        "CLIENT_KEY": client.private_key_pem,
    }
    for name, content in pem.items():
        Path(name).write_bytes(content.bytes())
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", name)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", backend.url.replace("http", "https"))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)

    with backend, closing(senders()["traces"]) as sender:
        sender.send(REQUEST)

    assert (len(backend.spans()), backend.headers[0].get("content-encoding")) == (3, encoding)
