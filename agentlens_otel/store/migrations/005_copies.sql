-- A random name, given to a store when it is first copied.
CREATE TABLE store_name (
  name TEXT PRIMARY KEY
);

-- Each row that was copied here from another store, known by a hash, so that none is copied twice.
CREATE TABLE copied_rows (
  identity TEXT PRIMARY KEY,
  -- JSON: the amounts that were added from a row of sums, or else a hash of the row.
  state TEXT NOT NULL
);
