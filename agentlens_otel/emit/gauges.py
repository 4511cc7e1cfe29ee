"""Gauges read from the store. Every process on one store gives the same values: take the max, not the sum."""

from collections.abc import Callable
from functools import lru_cache, partial

from agentlens_otel.config import Config
from agentlens_otel.emit.metrics import Metrics
from agentlens_otel.reporting.gauges import GAUGES, read_gauges
from agentlens_otel.store.store import Store

_REPORT_LASTS_SECONDS = 5


def register_store_gauges(metrics: Metrics, store: Store, config: Config, clock: Callable[[], float]) -> None:
    metrics.gauge(
        "agentlens.jobs.pending", "Judge jobs waiting or running", lambda: [({}, store.jobs.pending())]
    )
    metrics.gauge(
        "agentlens.export.pending", "Export requests in the outbox", lambda: [({}, store.outbox.backlog()[0])]
    )

    @lru_cache(maxsize=1)
    def report(period: float) -> dict[str, list[tuple[dict[str, str], float]]]:
        return read_gauges(store.db, config, clock())

    def series(name: str) -> list[tuple[dict[str, str], float]]:
        return report(clock() // _REPORT_LASTS_SECONDS).get(name, [])

    for name, description in GAUGES.items():
        metrics.gauge(name, description, partial(series, name))
