-- A kind of failure. It outlasts its results, so that it keeps its id and history.
CREATE TABLE problems (
  problem TEXT PRIMARY KEY,
  evaluator TEXT NOT NULL,
  -- 'pattern' or 'error' (one masked reason), 'named' (by a model), or 'other'.
  kind TEXT NOT NULL,
  name TEXT NOT NULL,
  description TEXT NOT NULL,
  -- 'open', 'muted' or 'resolved'.
  state TEXT NOT NULL,
  merged_into TEXT,
  -- Which edition of its evaluator's list brought it, counting from 1. 0 unless a model named it.
  edition INTEGER NOT NULL,
  -- When we made this row. The next two go by the time of the runs.
  created DOUBLE PRECISION NOT NULL,
  first_seen DOUBLE PRECISION,
  last_seen DOUBLE PRECISION,
  first_release TEXT,
  resolved_at DOUBLE PRECISION,
  reopened_at DOUBLE PRECISION,
  -- For 'other': when a model was last asked for more problems.
  considered_at DOUBLE PRECISION NOT NULL
);

CREATE INDEX problems_by_evaluator ON problems (evaluator, last_seen);

-- Of a fail or an error: NULL until we have looked at it, then its problem, or '' while it waits for a model.
ALTER TABLE results ADD COLUMN problem TEXT;

-- The edition of the list that a model sorted it against, or 0 if it is to be sorted. NULL if no model is needed.
ALTER TABLE results ADD COLUMN problem_edition INTEGER;

-- The name of the tool or step at fault.
ALTER TABLE results ADD COLUMN step TEXT;

CREATE INDEX results_ungrouped ON results (id) WHERE problem IS NULL AND outcome || '' IN ('fail', 'error');

CREATE INDEX results_to_sort ON results (evaluator, problem_edition, at) WHERE problem_edition IS NOT NULL;

CREATE INDEX results_by_problem ON results (problem, at, service, agent, dimensions) WHERE problem IS NOT NULL;

-- Holds all that the list of problems needs, so that it reads no row. It is in order of half days, and within
-- each of what is grouped by, so that it needs no sorting either.
CREATE INDEX results_for_problems ON results
  (round(at / 43200.0 - 0.4999999), problem, evaluator, version, step, at, probability, service, agent, dimensions)
  WHERE problem IS NOT NULL;
