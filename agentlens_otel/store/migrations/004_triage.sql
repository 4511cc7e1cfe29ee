-- Holds every column that the inbox filters on, so a rare value is found without reading the rows.
CREATE INDEX results_for_inbox ON results (outcome, at, evaluator, service, agent, version, dimensions);

-- What people did with a run: 'handled' or 'dataset'.
CREATE TABLE run_marks (
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  mark TEXT NOT NULL,
  PRIMARY KEY (trace_id, span_id, mark)
);

-- End users' thumbs. The run may be stored later, or never. `span_id` is empty for the whole trace.
CREATE TABLE feedback (
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  thumb TEXT NOT NULL,
  at DOUBLE PRECISION NOT NULL,
  -- 1 for a thumbs-down that no receiver has acted on.
  is_waiting INTEGER NOT NULL,
  comment TEXT,
  PRIMARY KEY (trace_id, span_id)
);

CREATE INDEX feedback_at ON feedback (at);

-- Runs that are new, or newly failed, since they were indexed. Triggers fill it, so storing a run stays cheap.
CREATE TABLE search_backlog (
  id $serial,
  run_id BIGINT NOT NULL
);

CREATE INDEX search_backlog_run ON search_backlog (run_id);

INSERT INTO search_backlog (run_id) SELECT id FROM runs;
