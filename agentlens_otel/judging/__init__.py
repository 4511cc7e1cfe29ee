"""Live runs: checked and sampled as they complete, then judged from the queue."""
