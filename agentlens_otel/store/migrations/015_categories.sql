-- The first categories of each evaluator version. Only these get rows of their own in `hourly`.
CREATE TABLE categories (
  evaluator TEXT NOT NULL,
  version TEXT NOT NULL,
  category TEXT NOT NULL,
  PRIMARY KEY (evaluator, version, category)
);
