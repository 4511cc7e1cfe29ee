-- A trace is open until it holds nothing left to handle. Closed, it is a tombstone until `due`.
CREATE TABLE spool_traces (
  id $serial,
  trace_id TEXT NOT NULL UNIQUE,
  is_open INTEGER NOT NULL,
  -- When to look at it next if it stays quiet, and at the latest if it does not.
  due DOUBLE PRECISION NOT NULL,
  look_by DOUBLE PRECISION NOT NULL,
  lease DOUBLE PRECISION NOT NULL,
  last_arrival DOUBLE PRECISION NOT NULL,
  arrivals BIGINT NOT NULL,
  looks BIGINT NOT NULL,
  stored_bytes BIGINT NOT NULL,
  waiting_bytes BIGINT NOT NULL,
  waiting_spans BIGINT NOT NULL,
  -- Span ids, 16 hex digits each: those that arrived, and those that belong to a handled run.
  seen TEXT NOT NULL,
  handled TEXT NOT NULL
);

CREATE INDEX spool_traces_due ON spool_traces (is_open, due, stored_bytes);

-- What one request held of one trace, as a serialised OTLP request.
CREATE TABLE spool_parts (
  id $serial,
  trace_id TEXT NOT NULL,
  signal TEXT NOT NULL,
  arrival DOUBLE PRECISION NOT NULL,
  is_done INTEGER NOT NULL,
  body BYTEA NOT NULL
);

CREATE INDEX spool_parts_trace ON spool_parts (trace_id);

-- Spans that may be the top of a run, kept back from forwarding until their results are in.
CREATE TABLE spool_held (
  id $serial,
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  holder TEXT NOT NULL,
  deadline DOUBLE PRECISION NOT NULL,
  is_assembled INTEGER NOT NULL,
  body BYTEA NOT NULL,
  UNIQUE (trace_id, span_id)
);

CREATE INDEX spool_held_assembled ON spool_held (is_assembled, deadline, trace_id, span_id);
