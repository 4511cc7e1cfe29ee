-- The marks that one press of "Handle all" made share a value, so that it can be undone.
ALTER TABLE run_marks ADD COLUMN batch TEXT;

CREATE INDEX run_marks_by_batch ON run_marks (batch) WHERE batch IS NOT NULL;

-- The index now also holds feedback comments, and the numbers inside codes.
INSERT INTO search_backlog (run_id) SELECT id FROM runs WHERE id NOT IN (SELECT run_id FROM search_backlog) ORDER BY id;
