-- What each kept run can be grouped by, apart from its document, so that many runs are quick to read.
CREATE TABLE run_parts (
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  -- Random, and shared by a conversation's turns of one hour. The runs with the lowest are a fair sample.
  number BIGINT NOT NULL,
  at DOUBLE PRECISION NOT NULL,
  service TEXT NOT NULL,
  agent TEXT NOT NULL,
  dimensions TEXT NOT NULL,
  session_id TEXT,
  -- 0 if it failed a check and had no chance of being sampled.
  had_chance INTEGER NOT NULL,
  -- JSON lists of names. NULL for a run from before this table: its document has them.
  tools TEXT,
  models TEXT,
  PRIMARY KEY (trace_id, span_id)
);

-- Multiplying by the golden ratio of 2^32 spreads consecutive ids evenly.
INSERT INTO run_parts SELECT trace_id, span_id, (first_id * 2654435761) % 4294967296, at, service, agent,
  dimensions, session_id, 1, NULL, NULL
FROM (SELECT trace_id, span_id, at, service, agent, dimensions, session_id, CASE WHEN session_id IS NULL THEN id
  ELSE min(id) OVER (PARTITION BY service, session_id, round(at / 3600)) END AS first_id FROM runs) numbered;

CREATE INDEX run_parts_in_order ON run_parts (number, at, service, agent, dimensions);

-- Or a sample of a small service would read past the runs of all the others.
CREATE INDEX run_parts_of_service ON run_parts (service, number, at, agent, dimensions);
