"""Finding the host's OpenTelemetry providers."""

import sys
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from agentlens_otel.errors import InputError


def sdk_provider() -> TracerProvider:
    """The global SDK provider, set up now if the program has none."""
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(TracerProvider())
    provider = trace.get_tracer_provider()
    if not isinstance(provider, TracerProvider):
        raise InputError(
            f"the global tracer provider is a {type(provider).__name__}, which takes no span processors; "
            "set an opentelemetry.sdk.trace.TracerProvider"
        )
    return provider


def global_logger_provider() -> Any:
    """The SDK's, if the program has set one. The module is `logs` from SDK 1.46 and `_logs` before."""
    api = sys.modules.get("opentelemetry.logs") or sys.modules.get("opentelemetry._logs")
    provider = api and api.get_logger_provider()
    return provider if hasattr(provider, "add_log_record_processor") else None
