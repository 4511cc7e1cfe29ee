"""What every destination of the outbox has in common."""

from abc import ABC, abstractmethod

from agentlens_otel.store.outbox import BATCH_REQUESTS

TIMEOUT_SECONDS = 10.0
_SERVICES = {
    "traces": "trace.v1.TraceService",
    "logs": "logs.v1.LogsService",
    "metrics": "metrics.v1.MetricsService",
}


class SendError(Exception):
    """Says that a request did not reach the backend, and whether another try could help.

    If `rejected`, the backend will never take this request. If `unsupported`, it takes none of this signal.
    `once` is for what only a change of settings can end, and so is logged only once.
    """

    def __init__(
        self,
        message: str,
        *,
        rejected: bool = False,
        unsupported: bool = False,
        once: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.permanent = rejected or unsupported
        self.unsupported = unsupported
        self.once = once
        self.retry_after = retry_after


class Sender(ABC):
    """Delivers what was put in the outbox under its name.

    A new kind of destination is a subclass and a name in `build_senders`. Leases, retries, counts and
    `forget` follow from that.
    """

    # How many requests `send` takes at once, joined. Protobuf messages and lines of JSON can be joined.
    batch = BATCH_REQUESTS
    # The longest that one `send` takes, in seconds.
    timeout = TIMEOUT_SECONDS
    # True where a request overwrites an earlier one, which must therefore not arrive after it.
    keeps_order = False

    @abstractmethod
    def send(self, request: bytes) -> int | None:
        """Raises SendError. May give the number of items that the backend says it left out."""

    def close(self) -> None:  # noqa: B027 - most have nothing to close
        """Let go of any connections."""


def grpc_service(signal: str) -> str:
    return f"opentelemetry.proto.collector.{_SERVICES[signal]}"
