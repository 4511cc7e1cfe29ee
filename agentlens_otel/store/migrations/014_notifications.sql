-- What each destination has been told, so that no restart or replica tells it again.
CREATE TABLE notifications (
  -- Its scheme and a short hash of its URL, never the URL.
  destination TEXT NOT NULL,
  event TEXT NOT NULL,
  kind TEXT NOT NULL,
  at DOUBLE PRECISION NOT NULL,
  -- 'sent' (to the outbox), 'held' (by the cap), 'summed_up' (held, and since counted in a message), or 'start'.
  state TEXT NOT NULL,
  PRIMARY KEY (destination, event)
);

-- The time of the latest past run that a command has had an evaluator fail. What lies before it is no news.
CREATE TABLE past_failures (
  evaluator TEXT PRIMARY KEY,
  at DOUBLE PRECISION NOT NULL
);
