-- The rowid is the run's id. Words arrive split and folded, so the simplest tokenizer will do.
CREATE VIRTUAL TABLE run_words USING fts5 (words, tokenize = 'ascii', columnsize = 0);

-- The last tool call that failed, for the runs that have one.
CREATE TABLE failed_tools (
  run_id INTEGER PRIMARY KEY,
  tool TEXT NOT NULL
);

CREATE TRIGGER index_run AFTER INSERT ON runs BEGIN
  INSERT INTO search_backlog (run_id) VALUES (new.id);
END;

CREATE TRIGGER index_reason AFTER INSERT ON results WHEN new.outcome = 'fail' BEGIN
  INSERT INTO search_backlog (run_id)
    SELECT id FROM runs WHERE trace_id = new.trace_id AND span_id = new.span_id;
END;

CREATE TRIGGER unindex_run AFTER DELETE ON runs BEGIN
  DELETE FROM run_words WHERE rowid = old.id;
  DELETE FROM failed_tools WHERE run_id = old.id;
  DELETE FROM search_backlog WHERE run_id = old.id;
END;
