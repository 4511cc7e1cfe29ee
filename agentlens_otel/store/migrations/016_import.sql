-- Which runs are in the hourly sums, kept or not, so that `import` counts none of them again. A row for each batch.
CREATE TABLE counted_runs (
  id $serial $never_reused,
  -- That in which they began, by their own clock, which is the same by whichever way a run comes.
  hour BIGINT NOT NULL,
  service TEXT NOT NULL,
  -- The time that they count under.
  at DOUBLE PRECISION NOT NULL,
  -- Six bytes of a hash of each run's ids.
  digests BYTEA NOT NULL
);

CREATE INDEX counted_runs_by_hour ON counted_runs (hour, id);

CREATE INDEX counted_runs_at ON counted_runs (at);

-- Hours in which runs were counted, and it is not known which, or no longer.
CREATE TABLE counted_hours (
  hour BIGINT NOT NULL,
  service TEXT NOT NULL,
  PRIMARY KEY (hour, service)
);

INSERT INTO counted_hours SELECT DISTINCT hour, substr(service, 1, 200) FROM hourly;

-- A hash of each id that `forget` was given, and when, so that `import` does not bring its runs back.
CREATE TABLE forgotten_subjects (
  digest TEXT PRIMARY KEY,
  at DOUBLE PRECISION NOT NULL
);
