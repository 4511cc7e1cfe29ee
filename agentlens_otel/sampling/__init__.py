"""Which runs are judged: rules, pacing and budget."""
