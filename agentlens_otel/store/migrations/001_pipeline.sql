-- Times are Unix seconds on our own clock. A run's `at` is when it was assembled.
-- JSON columns hold ASCII with escapes, so that any text fits in any engine.

CREATE TABLE runs (
  id $serial,
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  at DOUBLE PRECISION NOT NULL,
  service TEXT NOT NULL,
  agent TEXT NOT NULL,
  dimensions TEXT NOT NULL,
  session_id TEXT,
  user_id TEXT,
  -- Judge jobs that have no result yet.
  awaiting INTEGER NOT NULL,
  -- The resource attributes that its evaluation spans repeat.
  resource TEXT NOT NULL,
  document TEXT NOT NULL,
  UNIQUE (trace_id, span_id)
);

CREATE INDEX runs_at ON runs (at);

CREATE TABLE results (
  id $serial,
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  evaluator TEXT NOT NULL,
  version TEXT NOT NULL,
  -- The next four are the run's.
  at DOUBLE PRECISION NOT NULL,
  service TEXT NOT NULL,
  agent TEXT NOT NULL,
  dimensions TEXT NOT NULL,
  outcome TEXT NOT NULL,
  score DOUBLE PRECISION,
  -- NULL for a result outside every rate.
  probability DOUBLE PRECISION,
  cost_usd DOUBLE PRECISION,
  judged_at DOUBLE PRECISION NOT NULL,
  model TEXT,
  case_id TEXT,
  reason TEXT,
  details TEXT NOT NULL,
  prompt TEXT,
  UNIQUE (trace_id, span_id, evaluator, version)
);

CREATE INDEX results_by_version ON results (evaluator, version, at);

CREATE INDEX results_failed ON results (at) WHERE outcome = 'fail';

CREATE TABLE versions (
  evaluator TEXT NOT NULL,
  version TEXT NOT NULL,
  is_judge INTEGER NOT NULL,
  model TEXT,
  first_seen DOUBLE PRECISION NOT NULL,
  PRIMARY KEY (evaluator, version)
);

-- Sums for each hour, with weight = 1 / probability. A check counts every run, stored or not, at weight 1.
CREATE TABLE hourly (
  hour BIGINT NOT NULL,
  evaluator TEXT NOT NULL,
  version TEXT NOT NULL,
  service TEXT NOT NULL,
  agent TEXT NOT NULL,
  dimensions TEXT NOT NULL,
  outcome TEXT NOT NULL,
  results BIGINT NOT NULL,
  weight DOUBLE PRECISION NOT NULL,
  weight_squared DOUBLE PRECISION NOT NULL,
  weighted_score DOUBLE PRECISION NOT NULL,
  cost_usd DOUBLE PRECISION NOT NULL,
  PRIMARY KEY (hour, evaluator, version, service, agent, dimensions, outcome)
);

-- The pipeline's own counts for each hour: spans received, runs by decision, losses.
CREATE TABLE tallies (
  hour BIGINT NOT NULL,
  name TEXT NOT NULL,
  amount DOUBLE PRECISION NOT NULL,
  PRIMARY KEY (hour, name)
);

-- The latest problem of each kind.
CREATE TABLE notices (
  kind TEXT PRIMARY KEY,
  at DOUBLE PRECISION NOT NULL,
  message TEXT NOT NULL
);

CREATE TABLE jobs (
  id $serial,
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  evaluator TEXT NOT NULL,
  version TEXT NOT NULL,
  probability DOUBLE PRECISION,
  reserved_usd DOUBLE PRECISION NOT NULL,
  created DOUBLE PRECISION NOT NULL,
  attempts INTEGER NOT NULL,
  -- When it may next be taken: now, after a back-off, or when a lease runs out.
  due DOUBLE PRECISION NOT NULL,
  UNIQUE (trace_id, span_id, evaluator, version)
);

CREATE INDEX jobs_due ON jobs (version, due);

-- Sums that fade with time, for pacing.
CREATE TABLE paces (
  name TEXT PRIMARY KEY,
  level DOUBLE PRECISION NOT NULL,
  at DOUBLE PRECISION NOT NULL
);

-- `day` counts UTC days from 1970.
CREATE TABLE spending (
  day BIGINT PRIMARY KEY,
  spent_usd DOUBLE PRECISION NOT NULL,
  reserved_usd DOUBLE PRECISION NOT NULL
);

-- Serialised OTLP requests waiting to be exported.
CREATE TABLE outbox (
  -- A courier whose lease ran out must not remove a later row by the same id.
  id $serial $never_reused,
  -- Which processes may send it: empty for receivers and workers, else a span processor's destination.
  route TEXT NOT NULL,
  -- A receiver has told a sender that it has this, so it is never dropped for room.
  is_acknowledged INTEGER NOT NULL,
  signal TEXT NOT NULL,
  trace_id TEXT NOT NULL,
  due DOUBLE PRECISION NOT NULL,
  size BIGINT NOT NULL,
  body BYTEA NOT NULL
);

CREATE INDEX outbox_due ON outbox (route, signal, due, is_acknowledged, size);

CREATE TABLE verdicts (
  key TEXT PRIMARY KEY,
  evaluator TEXT NOT NULL,
  model TEXT NOT NULL,
  created DOUBLE PRECISION NOT NULL,
  hits BIGINT NOT NULL,
  document TEXT NOT NULL
);

CREATE INDEX verdicts_created ON verdicts (created);

-- Whose runs each cached verdict was about, so that it can be forgotten with them.
CREATE TABLE verdict_subjects (
  key TEXT NOT NULL,
  trace_id TEXT NOT NULL,
  session_id TEXT NOT NULL,
  user_id TEXT NOT NULL,
  PRIMARY KEY (key, trace_id, session_id, user_id)
);
