"""Reading a trace as agent runs, whatever instrumentation made it."""

from agentlens_otel.dialects.dialect import Derived, Dialect, Role
from agentlens_otel.dialects.reader import Reader

__all__ = ["Derived", "Dialect", "Reader", "Role"]
