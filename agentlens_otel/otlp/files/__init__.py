"""Traces from files: OTLP, the downloads of tracing backends, and the console exporter's output."""

from agentlens_otel.otlp.files.gathering import TraceFiles, read_traces
from agentlens_otel.otlp.files.reading import Progress, is_trace_file

__all__ = ["Progress", "TraceFiles", "is_trace_file", "read_traces"]
