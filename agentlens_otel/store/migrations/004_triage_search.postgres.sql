CREATE TABLE run_words (
  run_id BIGINT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
  words TSVECTOR NOT NULL
);

CREATE INDEX run_words_search ON run_words USING GIN (words);

-- The last tool call that failed, for the runs that have one.
CREATE TABLE failed_tools (
  run_id BIGINT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
  tool TEXT NOT NULL
);

ALTER TABLE search_backlog ADD FOREIGN KEY (run_id) REFERENCES runs (id) ON DELETE CASCADE;

CREATE FUNCTION queue_for_search() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO search_backlog (run_id)
    SELECT id FROM runs WHERE trace_id = new.trace_id AND span_id = new.span_id FOR KEY SHARE;
  RETURN NULL;
END $$;

CREATE TRIGGER index_run AFTER INSERT ON runs FOR EACH ROW EXECUTE FUNCTION queue_for_search();

CREATE TRIGGER index_reason AFTER INSERT ON results FOR EACH ROW WHEN (new.outcome = 'fail')
  EXECUTE FUNCTION queue_for_search();
