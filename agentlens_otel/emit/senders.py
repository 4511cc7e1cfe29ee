"""Sending serialised OTLP requests. The stock exporters take SDK objects only, and retry in memory."""

import gzip
import http.client
import ssl
import urllib.error
import urllib.request
from typing import Any, Protocol

from agentlens_otel.emit.endpoints import Endpoint

_TIMEOUT_SECONDS = 10
_SERVICES = {
    "traces": "trace.v1.TraceService",
    "logs": "logs.v1.LogsService",
    "metrics": "metrics.v1.MetricsService",
}


class SendError(Exception):
    """Says that a request did not reach the backend, and whether another try could help.

    If `rejected`, the backend will never take this request. If `unsupported`, it takes none of this signal.
    """

    def __init__(
        self,
        message: str,
        *,
        rejected: bool = False,
        unsupported: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.permanent = rejected or unsupported
        self.unsupported = unsupported
        self.retry_after = retry_after


class Sender(Protocol):
    """Delivers one serialised OTLP request, or raises SendError."""

    def send(self, request: bytes) -> None:
        """Raises SendError."""


def grpc_service(signal: str) -> str:
    return f"opentelemetry.proto.collector.{_SERVICES[signal]}"


def sender_for(endpoint: Endpoint) -> Sender:
    return GrpcSender(endpoint) if endpoint.grpc else HttpSender(endpoint)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses to follow a redirect.

    urllib would turn the POST into a GET, and carry our headers to wherever it is sent.
    """

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


class HttpSender:
    """Sends OTLP requests to one endpoint over HTTP."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._opener: urllib.request.OpenerDirector | None = None

    def _open(self) -> urllib.request.OpenerDirector:
        handlers: list[urllib.request.BaseHandler] = [_NoRedirects()]
        if self._endpoint.url.startswith("https"):
            tls = self._endpoint.tls
            context = ssl.create_default_context(cafile=tls.ca)
            if tls.cert:
                context.load_cert_chain(tls.cert, tls.key)
            handlers.append(urllib.request.HTTPSHandler(context=context))
        return urllib.request.build_opener(*handlers)

    def send(self, request: bytes) -> None:
        endpoint = self._endpoint
        headers = {
            "content-type": "application/x-protobuf",
            "user-agent": "agentlens-otel",
            **endpoint.headers,
        }
        if endpoint.url.startswith("https"):
            # Plain HTTP is a Collector nearby, where compressing costs more than it saves.
            request, headers["content-encoding"] = gzip.compress(request, 1), "gzip"
        try:
            self._opener = self._opener or self._open()
            with self._opener.open(
                urllib.request.Request(endpoint.url, request, headers), timeout=_TIMEOUT_SECONDS
            ):
                pass
        except urllib.error.HTTPError as error:
            error.close()
            # Many backends take traces only. A wrong key or URL can be mended, so that waits.
            unsupported = error.code in (404, 405, 501) and endpoint.signal != "traces"
            retry_after = error.headers.get("Retry-After", "")
            raise SendError(
                f"{endpoint} answered HTTP {error.code}",
                rejected=error.code in (400, 413, 415, 422),
                unsupported=unsupported,
                retry_after=float(retry_after) if retry_after.isdecimal() else None,
            ) from None
        except (OSError, http.client.HTTPException) as error:
            raise SendError(f"{endpoint}: {getattr(error, 'reason', type(error).__name__)}") from None


class GrpcSender:
    """Sends OTLP requests to one endpoint over gRPC."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._export: Any = None

    def _connect(self) -> Any:
        import grpc

        endpoint, tls = self._endpoint, self._endpoint.tls
        # gRPC would otherwise wait up to two minutes before trying a backend that has come back.
        options = [("grpc.max_reconnect_backoff_ms", 5000)]
        if endpoint.url.startswith("https"):
            pem = [path.read_bytes() if path else None for path in (tls.ca, tls.key, tls.cert)]
            channel = grpc.secure_channel(str(endpoint), grpc.ssl_channel_credentials(*pem), options)
        else:
            channel = grpc.insecure_channel(str(endpoint), options)
        return channel.unary_unary(f"/{grpc_service(endpoint.signal)}/Export")

    def send(self, request: bytes) -> None:
        import grpc

        endpoint = self._endpoint
        self._export = self._export or self._connect()
        try:
            self._export(request, timeout=_TIMEOUT_SECONDS, metadata=tuple(endpoint.headers.items()))
        except grpc.RpcError as error:
            code = error.code().name
            too_large = code == "RESOURCE_EXHAUSTED" and "larger than max" in (error.details() or "")
            unsupported = code == "UNIMPLEMENTED" and endpoint.signal != "traces"
            raise SendError(
                f"{endpoint} answered {code}",
                rejected=too_large or code == "INVALID_ARGUMENT",
                unsupported=unsupported,
            ) from None
