-- The long parts of a large trace's spans, each without what it repeats of an earlier span's.
CREATE TABLE spool_sections (
  id $serial,
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  -- The span whose section of the same name this one builds on, or empty.
  base_id TEXT NOT NULL,
  arrival DOUBLE PRECISION NOT NULL,
  body BYTEA NOT NULL
);

CREATE INDEX spool_sections_trace ON spool_sections (trace_id, id);
