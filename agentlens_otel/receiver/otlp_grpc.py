"""OTLP over gRPC. Requests are taken as raw bytes, because generated servicers call garbage INTERNAL."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc
from google.protobuf.any_pb2 import Any as AnyMessage
from google.rpc import code_pb2, error_details_pb2, status_pb2

from agentlens_otel.config import TlsSettings
from agentlens_otel.emit.senders import grpc_service
from agentlens_otel.errors import InputError
from agentlens_otel.receiver.ingest import RETRY_SECONDS, Ingest, OverloadedError
from agentlens_otel.store.outbox import Signal

_MAX_REQUESTS = 1024
_OPTIONS = {
    # With port reuse, a second receiver would bind the same port without a word and split the traces.
    "grpc.so_reuseport": 0,
    # A request that waits for a thread stays with its sender, but for this much. Left to tune its own
    # window, gRPC takes in megabytes of each.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 2**17,
    "grpc.max_concurrent_streams": 64,
    # A sender that vanishes half-way through a request would hold one of the threads for hours.
    "grpc.keepalive_time_ms": 20_000,
    "grpc.keepalive_timeout_ms": 10_000,
}


def start_grpc(
    address: str, ingest: Ingest, tls: TlsSettings, authorised: Callable[[str], bool]
) -> tuple[grpc.Server, int]:
    """The running server and its port. `authorised` is given the Authorization header."""

    def export(signal: Signal, body: bytes, context: grpc.ServicerContext) -> bytes:
        if not authorised(str(dict(context.invocation_metadata()).get("authorization", ""))):
            ingest.refused("unauthorised")
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "send the token as `authorization: Bearer ...`")
        try:
            return ingest.accept(signal, body).SerializeToString()
        except InputError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except OverloadedError as error:
            context.set_trailing_metadata(_retry_trailers(str(error)))
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error))

    signals: tuple[Signal, ...] = ("traces", "logs")
    handlers = [
        grpc.method_handlers_generic_handler(
            grpc_service(signal), {"Export": grpc.unary_unary_rpc_method_handler(partial(export, signal))}
        )
        for signal in signals
    ]
    options = [
        ("grpc.max_receive_message_length", min(ingest.max_request_bytes, 2**31 - 1)),
        *_OPTIONS.items(),
    ]
    server = grpc.server(
        ThreadPoolExecutor(2, "agentlens-grpc"),
        handlers,
        options=options,
        maximum_concurrent_rpcs=_MAX_REQUESTS,
    )
    try:
        if tls.cert and tls.key:
            ca = tls.ca.read_bytes() if tls.ca else None
            credentials = grpc.ssl_server_credentials(
                [(tls.key.read_bytes(), tls.cert.read_bytes())], ca, bool(ca)
            )
            port = server.add_secure_port(address, credentials)
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(
            f"cannot listen for gRPC on {address}; is it in use? Choose another with --grpc"
        ) from None
    server.start()
    return server, port


def _retry_trailers(message: str) -> Any:
    """The standard trailer, and the one that Python's exporter reads instead."""
    retry = error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_SECONDS})
    detail = AnyMessage()
    detail.Pack(retry)
    status = status_pb2.Status(code=code_pb2.UNAVAILABLE, message=message, details=[detail])
    return (
        ("grpc-status-details-bin", status.SerializeToString()),
        ("google.rpc.retryinfo-bin", retry.SerializeToString()),
    )
