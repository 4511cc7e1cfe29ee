"""Past traces, put through the live pipeline under their own time."""
