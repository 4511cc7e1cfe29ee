"""The spool, and when a run is complete."""
