"""Which tables hold what users said, or say which runs were theirs. Every table is named here, once.

A test fails for a table that is missing, and for one of `CONTENT_TABLES` that `forget` does not empty.
"""

# Their rows have the `trace_id` and `span_id` of a run, and go with it, on request and by retention.
# Runs come first: that waits for a verdict that is being stored, which then goes with the rest.
RUN_TABLES = (
    "runs",
    "results",
    "run_marks",
    "labels",
    "draws",
    "run_cases",
    "run_parts",
    "tuned_on",
    "open_reviews",
    "kept_turns",
    "kept_conversations",
)
# Their rows have a `trace_id`, may exist without a stored run, and go when the trace is forgotten.
TRACE_TABLES = (
    "spool_traces",
    "spool_parts",
    "spool_sections",
    "spool_held",
    "outbox",
    "feedback",
    "open_turns",
)
CONTENT_TABLES = (
    *RUN_TABLES,
    *TRACE_TABLES,
    # The database removes these with the run.
    "run_words",
    "failed_tools",
    "search_backlog",
    # `JudgeCache.forget`
    "verdicts",
    "verdict_subjects",
    # `Problems.erase_emptied`
    "problems",
    # `erasure.end_jobs`
    "jobs",
)
# A name may be a pattern.
TABLES_WITHOUT_CONTENT = (
    # Sums and figures
    "hourly",
    "daily",
    "tallies",
    "paces",
    "spending",
    "sizes",
    "alarms",
    "audits",
    "past_failures",
    "removed_until",
    "counted_hours",
    # Our own names and messages
    "versions",
    "categories",
    "rubrics",
    "running_judges",
    "notices",
    "migrations",
    "store_name",
    # Hashes
    "conversations",
    "copied_rows",
    "counted_runs",
    "forgotten",
    "notifications",
    "forgotten_subjects",
    "tuning_tries",
    # Its jobs have no arguments.
    "procrastinate_*",
    # SQLite's own, and the inner parts of `run_words`, which `SearchIndex.purge` clears of erased words
    "sqlite_*",
    "run_words_*",
)
