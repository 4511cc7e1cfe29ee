import pytest
from opentelemetry import trace
from opentelemetry.util._once import Once


@pytest.fixture
def own_tracer_provider(monkeypatch):
    """The global provider can be set only once, so each test starts without one."""
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())
