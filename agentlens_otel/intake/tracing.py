"""Finding the host's tracer provider."""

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
