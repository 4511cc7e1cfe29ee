-- What each table of content takes: the sum of its rows here, which triggers keep up to date.
CREATE TABLE sizes (
  id $serial,
  name TEXT NOT NULL,
  row_count BIGINT NOT NULL,
  bytes BIGINT NOT NULL
);

-- To count another column or table, a later migration has such a line with all of that table's columns.
$count_bytes runs (document, resource, dimensions);

$count_bytes results (details, reason, prompt, dimensions);

$count_bytes verdicts (document);

CREATE INDEX runs_awaiting ON runs (trace_id, span_id) WHERE awaiting <> 0;

-- The `at` of the newest run that retention has removed. The runs kept up to then are no fair sample.
CREATE TABLE removed_until (
  at DOUBLE PRECISION PRIMARY KEY
);

-- A hash of each trace id that `forget` has lately erased, so that work under way does not store it again.
CREATE TABLE forgotten (
  digest TEXT PRIMARY KEY,
  at DOUBLE PRECISION NOT NULL
);
