"""From the `export` settings to a sender for each destination."""

from collections import Counter
from collections.abc import Iterable, Sequence
from importlib import import_module

from agentlens_otel.config import ExportSettings
from agentlens_otel.emit.endpoints import refuse_loop, resolve_endpoints, signals_on
from agentlens_otel.emit.scores import SCORES_PREFIX
from agentlens_otel.emit.senders import Sender
from agentlens_otel.store.outbox import SIGNALS, Signal


def build_senders(
    settings: ExportSettings,
    *,
    signals: Sequence[Signal] = SIGNALS,
    listeners: Iterable[tuple[str, int]] = (),
) -> dict[str, Sender]:
    """By their name in the outbox. Of OTLP's, only `signals`, and none may point at one of `listeners`."""
    wanted = signals_on(settings).intersection(signals)
    endpoints = {signal: to for signal, to in resolve_endpoints(settings).items() if signal in wanted}
    refuse_loop(endpoints.values(), listeners)
    senders: dict[str, Sender] = {}
    for signal, to in endpoints.items():
        # A program that exports nothing does not pay for loading an HTTP client.
        from agentlens_otel.emit.otlp_senders import GrpcSender, HttpSender

        senders[signal] = (GrpcSender if to.grpc else HttpSender)(signal, to)
    seen = Counter[str]()
    for each in settings.scores:
        seen[each.backend] += 1
        name = each.backend if seen[each.backend] == 1 else f"{each.backend}.{seen[each.backend]}"
        backend = import_module(f"agentlens_otel.emit.backends.{each.backend}")
        senders[SCORES_PREFIX + name] = backend.Backend(each)
    return senders
