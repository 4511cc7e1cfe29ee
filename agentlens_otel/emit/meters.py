"""A meter provider of our own, read by OTLP push and by Prometheus scrapes."""

import inspect
import threading
import uuid
from collections.abc import Sequence
from typing import Any

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricReader
from opentelemetry.sdk.resources import Resource

from agentlens_otel.emit.exporter import report_failure, report_rejected
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.emit.senders import Sender, SendError


def own_meter_provider(readers: Sequence[MetricReader]) -> MeterProvider:
    """Each process is its own instance, so that counters from several add up instead of colliding."""
    resource = Resource({"service.name": "agentlens-otel", "service.instance.id": str(uuid.uuid4())})
    return MeterProvider(readers, resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False)


class MetricPusher:
    """Sends the current metrics to a backend by OTLP.

    Metrics are cumulative, so a push that fails needs no retry: the next one holds it.
    """

    def __init__(self, sender: Sender) -> None:
        self.reader = InMemoryMetricReader()
        self._sender = sender

    def push(self, monitor: Monitor) -> None:
        if data := self.reader.get_metrics_data():
            try:
                report_rejected(
                    monitor, "metrics", self._sender.send(encode_metrics(data).SerializeToString())
                )
            except SendError as error:
                report_failure(monitor, "metrics", error, "is part of the next export")


class PrometheusPage:
    """Renders the current metrics as the text that Prometheus scrapes."""

    def __init__(self) -> None:
        from opentelemetry.exporter.prometheus import PrometheusMetricReader
        from prometheus_client import REGISTRY, CollectorRegistry

        self._registry: Any = CollectorRegistry()
        self._lock = threading.Lock()
        known = inspect.signature(PrometheusMetricReader).parameters
        wanted: dict[str, Any] = {"scope_info_enabled": False, "registry": self._registry}
        reader = PrometheusMetricReader(**{name: value for name, value in wanted.items() if name in known})
        if "registry" not in known:
            # Older releases always join the global registry, which is the host program's.
            REGISTRY.unregister(reader._collector)
            self._registry.register(reader._collector)
        self.reader: MetricReader = reader

    def render(self) -> bytes:
        from prometheus_client import generate_latest

        # Two scrapes at once would each take the other's readings.
        with self._lock:
            return generate_latest(self._registry)
