-- What each judge version was asked to decide. Versions with one digest share their labels.
CREATE TABLE rubrics (
  evaluator TEXT NOT NULL,
  version TEXT NOT NULL,
  digest TEXT NOT NULL,
  document TEXT NOT NULL,
  PRIMARY KEY (evaluator, version)
);

ALTER TABLE labels ADD COLUMN note TEXT;

-- The times of the first and last runs that this one was drawn from among. A spot check gets them when it
-- is handed to a person. They stay NULL for earlier draws, which reach to the time of their label.
ALTER TABLE draws ADD COLUMN first_at DOUBLE PRECISION;

ALTER TABLE draws ADD COLUMN last_at DOUBLE PRECISION;

-- Labelled runs that a version was tuned on, and which therefore say nothing of how good it is. Those that
-- were held out at the time are listed too, as each then stands in for one of the others.
CREATE TABLE tuned_on (
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  evaluator TEXT NOT NULL,
  version TEXT NOT NULL,
  is_held_out INTEGER NOT NULL,
  PRIMARY KEY (trace_id, span_id, evaluator, version)
);

-- The run that each person has open, so that another is given a different one.
CREATE TABLE open_reviews (
  evaluator TEXT NOT NULL,
  labeller TEXT NOT NULL,
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  opened_at DOUBLE PRECISION NOT NULL,
  PRIMARY KEY (evaluator, labeller)
);
