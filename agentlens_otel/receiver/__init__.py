"""The way in over OTLP: requests are spooled, and assembled into runs from there."""
