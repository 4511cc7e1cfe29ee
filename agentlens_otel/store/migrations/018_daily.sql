-- The rows of `hourly` added up for each day in UTC, so that a long period reads few rows.
CREATE TABLE daily (
  day BIGINT NOT NULL,
  -- The first hour of the day that has such a row in `hourly`.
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
  PRIMARY KEY (day, evaluator, version, service, agent, dimensions, outcome)
);

INSERT INTO daily
SELECT hour / 24, min(hour), evaluator, version, service, agent, dimensions, outcome, sum(results), sum(weight),
  sum(weight_squared), sum(weighted_score), sum(cost_usd)
FROM hourly GROUP BY hour / 24, evaluator, version, service, agent, dimensions, outcome;
