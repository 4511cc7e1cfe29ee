"""Results going out: span attributes, evaluation spans, events and metrics."""
