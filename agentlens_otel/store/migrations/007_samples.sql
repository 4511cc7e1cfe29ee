-- Why a run was kept: 'sampled', 'check_failed', 'feedback' or 'offline'. NULL where that was not recorded.
ALTER TABLE runs ADD COLUMN kept_for TEXT;

-- Its chance of being kept for any reason. NULL where a person's action kept it.
ALTER TABLE runs ADD COLUMN kept_probability DOUBLE PRECISION;

-- Its chance of being sampled for the judges that have no rate of their own. NULL unless it was.
ALTER TABLE runs ADD COLUMN sample_probability DOUBLE PRECISION;

-- JSON: see store/chances.py. NULL unless it was sampled for some judge, and where that was not recorded.
ALTER TABLE runs ADD COLUMN chances TEXT;

ALTER TABLE runs ADD COLUMN check_failed INTEGER NOT NULL DEFAULT 0;

-- JSON: the short attributes of its spans, for `when`. NULL where they were not stored.
ALTER TABLE runs ADD COLUMN attributes TEXT;

$count_bytes runs (document, resource, dimensions, attributes);

-- 'live', or 'rejudge' for a job that a person asked for.
ALTER TABLE jobs ADD COLUMN kind TEXT NOT NULL DEFAULT 'live';

-- The factor by which a filling queue lowered `probability`.
ALTER TABLE jobs ADD COLUMN queue_share DOUBLE PRECISION NOT NULL DEFAULT 1;

DROP INDEX jobs_due;

CREATE INDEX jobs_due ON jobs (kind, evaluator, version, due);

-- The judge versions that each running process has, so that jobs which nobody will take can be found.
CREATE TABLE running_judges (
  process TEXT NOT NULL,
  evaluator TEXT NOT NULL,
  version TEXT NOT NULL,
  seen DOUBLE PRECISION NOT NULL,
  PRIMARY KEY (process, evaluator, version)
);

-- The rest works out these facts for the runs that are already stored. A judge's result or job has the
-- chance of being sampled. So has a check's result, unless a check failed: then it has that of being kept.
UPDATE runs SET
  check_failed = CASE WHEN EXISTS (SELECT 1 FROM results r CROSS JOIN versions v
    WHERE r.trace_id = runs.trace_id AND r.span_id = runs.span_id AND r.outcome || '' = 'fail'
    AND v.evaluator = r.evaluator AND v.version = r.version AND v.is_judge = 0) THEN 1 ELSE 0 END,
  kept_probability = (SELECT max(r.probability) FROM results r CROSS JOIN versions v
    WHERE r.trace_id = runs.trace_id AND r.span_id = runs.span_id
    AND v.evaluator = r.evaluator AND v.version = r.version AND v.is_judge = 0),
  sample_probability = coalesce(
    (SELECT max(r.probability) FROM results r CROSS JOIN versions v
      WHERE r.trace_id = runs.trace_id AND r.span_id = runs.span_id
      AND v.evaluator = r.evaluator AND v.version = r.version AND v.is_judge = 1),
    (SELECT max(j.probability) FROM jobs j WHERE j.trace_id = runs.trace_id AND j.span_id = runs.span_id));

-- Before a service had a judge, nothing says which of its failed runs were sampled. All of them were kept,
-- so all of them can stand in the sample.
CREATE TABLE first_judged AS
  SELECT service, min(at) AS at FROM runs WHERE sample_probability IS NOT NULL GROUP BY service;

UPDATE runs SET sample_probability = kept_probability WHERE sample_probability IS NULL AND (check_failed = 0
  OR NOT EXISTS (SELECT 1 FROM first_judged f WHERE f.service = runs.service AND f.at <= runs.at));

DROP TABLE first_judged;

UPDATE runs SET kept_probability = coalesce(kept_probability, sample_probability), kept_for = CASE
  WHEN sample_probability IS NOT NULL THEN 'sampled'
  WHEN kept_probability IS NOT NULL THEN 'check_failed'
  WHEN EXISTS (SELECT 1 FROM feedback f WHERE f.trace_id = runs.trace_id) THEN 'feedback'
  WHEN EXISTS (SELECT 1 FROM results r WHERE r.trace_id = runs.trace_id AND r.span_id = runs.span_id)
    OR EXISTS (SELECT 1 FROM run_cases c WHERE c.trace_id = runs.trace_id AND c.span_id = runs.span_id)
    THEN 'offline' END;

-- If more was counted than is stored, retention has passed, up to the oldest run that it could remove.
INSERT INTO removed_until SELECT coalesce(
  (SELECT min(at) - 0.001 FROM runs WHERE awaiting = 0
    AND NOT EXISTS (SELECT 1 FROM labels l WHERE l.trace_id = runs.trace_id AND l.span_id = runs.span_id)
    AND NOT EXISTS (SELECT 1 FROM run_marks m
      WHERE m.trace_id = runs.trace_id AND m.span_id = runs.span_id AND m.mark = 'dataset')),
  (SELECT max(at) FROM runs), 0)
WHERE (SELECT sum(h.results) FROM hourly h JOIN versions v USING (evaluator, version)
    WHERE v.is_judge = 1 OR h.outcome = 'fail')
  > (SELECT count(*) FROM results r JOIN versions v USING (evaluator, version)
    WHERE (v.is_judge = 1 OR r.outcome = 'fail') AND r.probability IS NOT NULL)
  OR (SELECT sum(amount) FROM tallies WHERE name IN ('runs.sampled', 'runs.no_content', 'runs.no_answer'))
  > (SELECT count(*) FROM runs WHERE kept_for = 'sampled' OR kept_for IS NULL)
ON CONFLICT DO NOTHING;
