-- Each test of a changed judge on held-out labels. `runs` is a JSON list of short hashes of those runs.
CREATE TABLE tuning_tries (
  evaluator TEXT NOT NULL,
  digest TEXT NOT NULL,
  runs TEXT NOT NULL,
  PRIMARY KEY (evaluator, digest)
);
