"""When a run is complete, for spans in memory and for spans in the spool."""
