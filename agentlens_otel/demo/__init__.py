"""The `demo` command: a scripted agent sent through the real SDK, OTLP and pipeline."""
