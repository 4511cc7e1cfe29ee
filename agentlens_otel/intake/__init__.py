"""The doors that spans come in by: the span processor, OTLP and trace files."""
