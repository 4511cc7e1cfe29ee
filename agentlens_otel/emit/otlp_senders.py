"""Sending serialised OTLP requests. The stock exporters take SDK objects only, and retry in memory."""

import gzip
import zlib
from collections.abc import Callable
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from agentlens_otel.emit.endpoints import Endpoint
from agentlens_otel.emit.http import HttpClient, StatusError
from agentlens_otel.emit.senders import Sender, SendError, grpc_service
from agentlens_otel.store.outbox import SIGNALS, Signal

_ANSWERS: dict[Signal, tuple[Any, str]] = {
    "traces": (ExportTraceServiceResponse, "rejected_spans"),
    "logs": (ExportLogsServiceResponse, "rejected_log_records"),
    "metrics": (ExportMetricsServiceResponse, "rejected_data_points"),
}
_COMPRESS: dict[str, Callable[[bytes, int], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}


def _rejected_items(signal: Signal, answer: bytes) -> int:
    """What a `partial_success` counts. Its message is left unread, because it may quote a span."""
    kind, field = _ANSWERS[signal]
    try:
        if answer.startswith(b"{"):
            message = json_format.Parse(answer, kind(), ignore_unknown_fields=True)
        else:
            message = kind.FromString(answer)
    except (DecodeError, json_format.ParseError, ValueError):
        return 0
    return max(0, int(getattr(message.partial_success, field)))


def _not_taken(signal: Signal, answer: str) -> SendError:
    """Many backends take traces only. One that takes no traces has a wrong URL, and they wait for that."""
    others = ", ".join(each for each in SIGNALS if each != signal)
    advice = f"set `export.signals: [{others}]` or OTEL_{signal.upper()}_EXPORTER=none"
    return SendError(
        f"{answer}. Check the URL or, if that backend takes no {signal}, {advice}",
        unsupported=signal != "traces",
        once=True,
    )


class HttpSender(Sender):
    """Sends OTLP requests to one endpoint over HTTP."""

    def __init__(self, signal: Signal, endpoint: Endpoint) -> None:
        self._signal = signal
        self._client = HttpClient(endpoint)
        self.timeout = endpoint.timeout
        # Plain HTTP is a Collector nearby, where compressing costs more than it saves.
        self._compression = endpoint.compression or ("gzip" if endpoint.url.startswith("https") else "none")

    def send(self, request: bytes) -> int:
        headers = {"content-type": "application/x-protobuf"}
        if compress := _COMPRESS.get(self._compression):
            request, headers["content-encoding"] = compress(request, 1), self._compression
        try:
            return _rejected_items(self._signal, self._client.post(request, headers))
        except StatusError as error:
            if error.status in (404, 405, 501):
                raise _not_taken(self._signal, str(error)) from None
            raise

    def close(self) -> None:
        self._client.close()


class GrpcSender(Sender):
    """Sends OTLP requests to one endpoint over gRPC."""

    def __init__(self, signal: Signal, endpoint: Endpoint) -> None:
        self._signal = signal
        self._endpoint = endpoint
        self._export: Any = None
        self.timeout = endpoint.timeout

    def _connect(self) -> Any:
        import grpc

        endpoint, tls = self._endpoint, self._endpoint.tls
        # gRPC would otherwise wait up to two minutes before trying a backend that has come back.
        options = [("grpc.max_reconnect_backoff_ms", 5000)]
        kinds = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
        compression = kinds.get(endpoint.compression or "none")
        if endpoint.url.startswith("https"):
            pem = [path.read_bytes() if path else None for path in (tls.ca, tls.key, tls.cert)]
            credentials = grpc.ssl_channel_credentials(*pem)
            channel = grpc.secure_channel(str(endpoint), credentials, options, compression)
        else:
            channel = grpc.insecure_channel(str(endpoint), options, compression)
        return channel.unary_unary(f"/{grpc_service(self._signal)}/Export")

    def send(self, request: bytes) -> int:
        import grpc

        endpoint = self._endpoint
        try:
            self._export = self._export or self._connect()
            answer = self._export(request, timeout=self.timeout, metadata=tuple(endpoint.headers.items()))
        except OSError as error:
            raise SendError(f"{endpoint}: {error}") from None
        except grpc.RpcError as error:
            code = error.code().name
            if code == "UNIMPLEMENTED":
                raise _not_taken(self._signal, f"{endpoint} answered {code}") from None
            too_large = code == "RESOURCE_EXHAUSTED" and "larger than max" in (error.details() or "")
            raise SendError(
                f"{endpoint} answered {code}", rejected=too_large or code == "INVALID_ARGUMENT"
            ) from None
        return _rejected_items(self._signal, answer)
