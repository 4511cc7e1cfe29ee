"""TLS in both directions, headers for the backend, and keys that must show up nowhere."""

import http.client
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import grpc
import pytest
import trustme

from agentlens_otel.emit.senders import grpc_service
from agentlens_otel.errors import InputError
from tests.support.backend import Backend
from tests.support.grpc_client import grpc_status
from tests.support.scripted_judge import Reply
from tests.support.serve import PROTOBUF, Serve, ServeProcess
from tests.support.traces import distinct_runs, otlp_request
from tests.support.waiting import eventually

CHECK = {"evaluators": ["no_error"]}
IDENTITY = {"cert": "cert.pem", "key": "key.pem"}
CA = {"ca": "ca.pem"}


@pytest.fixture
def pem():
    """One certificate for 127.0.0.1, which serves for servers and clients alike."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    blobs = {"ca": authority.cert_pem, "cert": issued.cert_chain_pems[0], "key": issued.private_key_pem}
    for name, blob in blobs.items():
        blob.write_to_path(f"{name}.pem")
    return {name: blob.bytes() for name, blob in blobs.items()}


def accepted_by_http(serve, body, client):
    address = serve.url.partition("://")[2]
    if client == "plain":
        connection = http.client.HTTPConnection(address, timeout=60)
    else:
        context = ssl.create_default_context(cafile="ca.pem")
        if client == "with a certificate":
            context.load_cert_chain(*IDENTITY.values())
        connection = http.client.HTTPSConnection(address, timeout=60, context=context)
    try:
        with closing(connection):
            connection.request("POST", "/v1/traces", body, PROTOBUF)
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False


@pytest.mark.parametrize(
    ("tls", "client", "accepted"),
    [
        pytest.param(IDENTITY, "anonymous", True, id="TLS"),
        pytest.param(IDENTITY, "plain", False, id="plain text to TLS"),
        pytest.param(IDENTITY | CA, "with a certificate", True, id="mutual TLS"),
        pytest.param(IDENTITY | CA, "anonymous", False, id="mutual TLS without a certificate"),
    ],
)
def test_tls_on_both_listeners(pem, tls, client, accepted):
    body = otlp_request(distinct_runs(1)).SerializeToString()
    own = (pem["key"], pem["cert"]) if client == "with a certificate" else ()
    credentials = None if client == "plain" else grpc.ssl_channel_credentials(pem["ca"], *own)
    with Serve(CHECK | {"tls": tls}) as serve:
        assert accepted_by_http(serve, body, client) is accepted
        assert grpc_status(serve.grpc, body, credentials) == ("OK" if accepted else "UNAVAILABLE")


@pytest.mark.parametrize(
    "tls", [IDENTITY | {"key": "ca.pem"}, IDENTITY | {"ca": "key.pem"}], ids=["key", "ca"]
)
@pytest.mark.parametrize("where", ["listeners", "export"])
def test_a_wrong_pem_file_is_named_as_the_cause(pem, tls, where):
    export = {"endpoint": "https://127.0.0.1:1", "tls": tls}
    with (
        pytest.raises(InputError, match="must be PEM files"),
        Serve(CHECK | ({"tls": tls} if where == "listeners" else {"export": export})),
    ):
        pass


@pytest.fixture(params=["http/protobuf", "grpc"])
def tls_backend(request, pem):
    """A backend that wants a client certificate, and the `export` settings that name it."""
    backend = Backend()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="ca.pem")
    context.load_cert_chain(*IDENTITY.values())
    context.verify_mode = ssl.CERT_REQUIRED
    backend.socket = context.wrap_socket(backend.socket, server_side=True)

    def export(body, call):
        backend.take("traces", body, call.invocation_metadata())
        return b""

    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(grpc_service("traces"), methods)]
    )
    credentials = grpc.ssl_server_credentials([(pem["key"], pem["cert"])], pem["ca"], True)
    ports = {"grpc": server.add_secure_port("127.0.0.1:0", credentials), "http/protobuf": backend.server_port}
    server.start()
    with backend:
        yield backend, {"endpoint": f"https://127.0.0.1:{ports[request.param]}", "protocol": request.param}
    server.stop(0)


@pytest.mark.parametrize(
    ("tls", "arrives"),
    [
        pytest.param(IDENTITY | CA, True, id="both sides known"),
        pytest.param(IDENTITY, False, id="the backend is not trusted"),
        pytest.param(CA, False, id="we have no certificate"),
    ],
)
def test_tls_and_headers_towards_the_backend(tls_backend, monkeypatch, tls, arrives):
    backend, export = tls_backend
    monkeypatch.setenv("BACKEND_KEY", "k3y")
    export |= {"tls": tls, "headers": {"X-Api-Key": "Key ${BACKEND_KEY}"}}
    with Serve(CHECK | {"export": export}) as serve:
        serve.send(distinct_runs(1))
        serve.settle()

        assert len(backend.spans("evaluate")) == arrives
        assert {headers["x-api-key"] for headers in backend.headers} == ({"Key k3y"} if arrives else set())
        assert bool(serve.receiver.store.outbox.backlog()[0]) is not arrives


def test_a_login_in_the_endpoint_is_sent_as_basic_authentication(backend):
    with Serve(CHECK | {"export": {"endpoint": backend.url.replace("//", "//me:p%40ss@")}}) as serve:
        serve.send(distinct_runs(1))
        serve.settle()

    assert {headers["authorization"] for headers in backend.headers} == {"Basic bWU6cEBzcw=="}


@pytest.mark.parametrize(
    ("headers", "inherited", "message"),
    [
        pytest.param({"x-key": "hush ${NOT_SET}"}, "", r"\$NOT_SET is not set", id="unset variable"),
        pytest.param({"x-key": "hush\nx: y"}, "", "line break", id="two lines"),
        pytest.param({"Bearer hush": ""}, "", "header's name", id="a value as the name"),
        pytest.param({}, "Authorization: Bearer hush", "OTEL_EXPORTER_OTLP_HEADERS", id="a colon for ="),
    ],
)
def test_a_bad_header_is_refused_without_being_quoted(
    backend, monkeypatch, caplog, headers, inherited, message
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", backend.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", inherited)

    with pytest.raises(InputError, match=message) as raised, Serve(CHECK | {"export": {"headers": headers}}):
        pass

    assert "hush" not in f"{raised.value} {caplog.text}"


def test_no_key_or_token_reaches_the_log_a_page_a_span_or_the_store(backend, judge_server, monkeypatch):
    for variable in ("AGENTLENS_TOKEN", "JUDGE_LOGIN", "BACKEND_LOGIN"):
        monkeypatch.setenv(variable, f"hush-{variable.lower()}")
    # Providers quote the key that they were sent.
    replies = iter([Reply("Bad request by hush-judge_login", 400), Reply("Who is hush-judge_login?", 401)])
    judge_server.script = lambda _: next(replies)
    backend.status = lambda signal, _: 401 if signal == "metrics" else 200
    settings = {
        "judge": judge_server.settings | {"api_key_env": "JUDGE_LOGIN"},
        "evaluators": [{"llm_rubric": "Helps"}],
        "export": {"endpoint": backend.url, "headers": {"x-key": "${BACKEND_LOGIN}"}},
    }
    signed = {"Authorization": "Bearer hush-agentlens_token"}
    start = "POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer hush-agentlens_token"
    start += "\r\nContent-Type: application/json"
    with ServeProcess(settings) as serve:
        serve.request(
            "POST", "/v1/traces", otlp_request(distinct_runs(2)).SerializeToString(), PROTOBUF | signed
        )
        for broken in (
            start.replace("Authorization:", "Authorization :") + "\r\n\r\n",
            f"{start}\r\nContent-Length: 99\r\n\r\n{{",
            f"{start}\r\nContent-Encoding: gzip\r\nContent-Length: 4\r\n\r\njunk",
        ):
            with socket.create_connection(("127.0.0.1", int(serve.url.rpartition(":")[2]))) as connection:
                connection.sendall(broken.encode())
        eventually(lambda: backend.spans("evaluate") and "rejected (401)" in serve.log, 150)
        paths = ("/", "/status", "/metrics", f"/runs/{serve.results()[0].trace_id}")
        pages = [serve.request("GET", path, headers=signed) for path in paths]
        assert serve.stop() == 0

    assert [page.status for page in pages] == [200] * len(paths)
    assert "answered HTTP 401" in serve.log
    assert "Traceback" not in serve.log
    assert "Bearer hush-judge_login" in judge_server.headers[0].values()
    stored = [file.read_bytes() for file in Path(serve.config.store).parent.iterdir()]
    assert "hush" not in f"{serve.log} {backend.requests} {[page.body for page in pages]} {stored}"
