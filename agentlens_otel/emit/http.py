"""Posting over connections that are kept open, with one deadline for the whole of each request.

The usual clients time each read alone, so a server that sends a byte now and then holds them for ever.
Those that can do better need an event loop or a thread, which a host that is exiting no longer allows.
"""

import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpcore

from agentlens_otel.emit.endpoints import Endpoint
from agentlens_otel.emit.senders import SendError

_MAX_ANSWER_BYTES = 2**16
_WRITE_BYTES = 2**14
# Shorter than most servers keep an idle connection, so that none is closed under a request.
_IDLE_SECONDS = 4
_FAILURES = (
    OSError,
    httpcore.NetworkError,
    httpcore.ProtocolError,
    httpcore.ProxyError,
    httpcore.UnsupportedProtocol,
)
_deadline = ContextVar[float]("agentlens_request_deadline")


def _seconds_left() -> float:
    if (left := _deadline.get() - time.monotonic()) <= 0:
        raise httpcore.TimeoutException
    return left


class _TimedStream(httpcore.NetworkStream):
    """Gives each step on a connection only the time that its request has left."""

    def __init__(self, stream: httpcore.NetworkStream) -> None:
        self._stream = stream

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, _seconds_left())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _WRITE_BYTES):
            self._stream.write(buffer[start : start + _WRITE_BYTES], _seconds_left())

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        return _TimedStream(self._stream.start_tls(ssl_context, server_hostname, _seconds_left()))

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)

    def close(self) -> None:
        self._stream.close()


class _TimedNetwork(httpcore.NetworkBackend):
    """Opens connections that keep to the deadline."""

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        return _TimedStream(httpcore.SyncBackend().connect_tcp(host, port, _seconds_left()))


class StatusError(SendError):
    """Says that the backend answered, but not with success. A wrong key or URL can be mended, so
    that waits.
    """

    def __init__(self, endpoint: Endpoint, status: int, retry_after: bytes) -> None:
        super().__init__(
            f"{endpoint} answered HTTP {status}",
            rejected=status in (400, 413, 415, 422),
            retry_after=float(retry_after) if retry_after.isdigit() else None,
        )
        self.status = status


class HttpClient:
    """Posts to one endpoint. It follows no redirect, which would carry our headers elsewhere."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._pool: httpcore.ConnectionPool | None = None

    def post(self, body: bytes, headers: Mapping[str, str], path: str = "") -> bytes:
        """Gives the start of the answer. Raises SendError."""
        endpoint = self._endpoint
        _deadline.set(time.monotonic() + endpoint.timeout)
        parts = urlsplit(endpoint.url)
        target = ((parts.path + path) or "/") + (f"?{parts.query}" if parts.query else "")
        try:
            url = httpcore.URL(
                scheme=parts.scheme,
                host=(parts.hostname or "").encode("idna"),
                port=parts.port,
                target=quote(target, safe="%/:?=&;,+@!$'()*"),
            )
            host = parts.netloc if parts.netloc.isascii() else parts.netloc.encode("idna").decode()
            sent = {"host": host, "user-agent": "agentlens-otel", **headers, **endpoint.headers}
            self._pool = self._pool or self._open()
            with self._pool.stream("POST", url, headers=list(sent.items()), content=body) as response:
                answer = _start_of(response)
        except httpcore.TimeoutException:
            raise SendError(f"{endpoint} timed out after {endpoint.timeout:g} s") from None
        except (*_FAILURES, ValueError) as error:
            # The others may quote what was sent or answered.
            is_plain = isinstance(error, OSError | httpcore.NetworkError)
            raise SendError(f"{endpoint}: {error if is_plain else type(error).__name__}") from None
        if not 200 <= response.status < 300:
            waits = (value for name, value in response.headers if name.lower() == b"retry-after")
            raise StatusError(endpoint, response.status, next(waits, b""))
        return answer

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def _open(self) -> httpcore.ConnectionPool:
        context, tls = None, self._endpoint.tls
        if self._endpoint.url.startswith("https"):
            context = ssl.create_default_context(cafile=tls.ca)
            if tls.cert:
                # Without a password, OpenSSL would stop and ask for one.
                context.load_cert_chain(tls.cert, tls.key, password="")
        return httpcore.ConnectionPool(
            context,
            _proxy_for(self._endpoint),
            keepalive_expiry=_IDLE_SECONDS,
            network_backend=_TimedNetwork(),
        )


def _start_of(response: httpcore.Response) -> bytes:
    """The status has told what became of the request, so a body that breaks off is no reason to repeat it."""
    answer = b""
    with suppress(httpcore.TimeoutException, *_FAILURES):
        for chunk in response.iter_stream():
            answer += chunk
            if len(answer) > _MAX_ANSWER_BYTES:
                break
    return answer


def _proxy_for(endpoint: Endpoint) -> httpcore.Proxy | None:
    """By HTTP_PROXY, HTTPS_PROXY and NO_PROXY."""
    url = getproxies().get(urlsplit(endpoint.url).scheme)
    if not url or proxy_bypass(str(endpoint)):
        return None
    parts = urlsplit(url if "://" in url else f"http://{url}")
    login = (
        (unquote(parts.username).encode(), unquote(parts.password or "").encode()) if parts.username else None
    )
    return httpcore.Proxy(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", login)
