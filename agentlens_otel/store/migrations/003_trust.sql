-- The review queue. A run stays here once labelled, as its chance of being drawn weighs the label.
CREATE TABLE draws (
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  evaluator TEXT NOT NULL,
  version TEXT NOT NULL,
  probability DOUBLE PRECISION NOT NULL,
  -- Its random place in the queue.
  place DOUBLE PRECISION NOT NULL,
  -- The UTC day on which the standing spot check drew it; NULL for any other draw.
  spot_check_day BIGINT,
  PRIMARY KEY (trace_id, span_id, evaluator, version)
);

CREATE INDEX draws_in_order ON draws (evaluator, version, place);

CREATE INDEX draws_by_day ON draws (evaluator, spot_check_day);

-- What people say. `version` is the judge's when the label was given: only its rate uses the label.
CREATE TABLE labels (
  id $serial,
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  evaluator TEXT NOT NULL,
  version TEXT NOT NULL,
  labeller TEXT NOT NULL,
  outcome TEXT NOT NULL,
  -- Where the person gave a score: that, and the top of the judge's scale at the time.
  grade DOUBLE PRECISION,
  scale INTEGER,
  -- 'queue' or 'hand'.
  picked_by TEXT NOT NULL,
  labelled_at DOUBLE PRECISION NOT NULL,
  UNIQUE (trace_id, span_id, evaluator, version, labeller)
);

CREATE INDEX labels_by_evaluator ON labels (evaluator);

-- The test case behind a run that came from a dataset.
CREATE TABLE run_cases (
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  document TEXT NOT NULL,
  PRIMARY KEY (trace_id, span_id)
);

CREATE TABLE alarms (
  evaluator TEXT NOT NULL,
  version TEXT NOT NULL,
  service TEXT NOT NULL,
  document TEXT NOT NULL,
  PRIMARY KEY (evaluator, version, service)
);

-- The latest audit of each judge version. It holds figures and no run content.
CREATE TABLE audits (
  evaluator TEXT NOT NULL,
  version TEXT NOT NULL,
  at DOUBLE PRECISION NOT NULL,
  document TEXT NOT NULL,
  PRIMARY KEY (evaluator, version)
);
