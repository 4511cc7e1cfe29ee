"""Traces from files: OTLP as JSON or protobuf, Jaeger and Tempo downloads, the console exporter."""

from agentlens_otel.otlp.files.reading import is_trace_file, read_traces

__all__ = ["is_trace_file", "read_traces"]
