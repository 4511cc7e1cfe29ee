-- 'run' or 'conversation'. A conversation's result is stored on its last run.
ALTER TABLE versions ADD COLUMN scope TEXT NOT NULL DEFAULT 'run';

ALTER TABLE results ADD COLUMN scope TEXT NOT NULL DEFAULT 'run';

ALTER TABLE results ADD COLUMN category TEXT;

ALTER TABLE results ADD COLUMN blamed_span_id TEXT;

CREATE INDEX runs_by_session ON runs (session_id) WHERE session_id IS NOT NULL;

-- What is known of each conversation. A row outlasts its turns, so that one which resumes is recognised.
CREATE TABLE conversations (
  -- A hash of the service and the conversation id, then the number of the part: an id may never end.
  name TEXT PRIMARY KEY,
  -- 'open' until it is judged or passed over, 'flushed' if that came before it was idle, else 'closed'.
  -- 'importing' is 'open', for a conversation that only `import` may close.
  state TEXT NOT NULL,
  last_arrival DOUBLE PRECISION NOT NULL,
  turns INTEGER NOT NULL,
  -- Of its rows in `open_turns`.
  bytes BIGINT NOT NULL,
  -- JSON: the highest probabilities that the rules and the pace gave a turn.
  wanted TEXT NOT NULL,
  -- JSON: the highest chance that it has really had in each sample. Empty until it has been closed once.
  probabilities TEXT NOT NULL,
  is_partial INTEGER NOT NULL,
  has_complaint INTEGER NOT NULL
);

CREATE INDEX conversations_by_state ON conversations (state, last_arrival, bytes);

-- Every turn of a conversation that is not idle yet, masked. Most columns are those of `runs`.
CREATE TABLE open_turns (
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  conversation TEXT NOT NULL,
  session_id TEXT,
  user_id TEXT,
  document TEXT NOT NULL,
  at DOUBLE PRECISION NOT NULL,
  service TEXT NOT NULL,
  agent TEXT NOT NULL,
  dimensions TEXT NOT NULL,
  resource TEXT NOT NULL,
  attributes TEXT,
  check_failed INTEGER NOT NULL,
  -- JSON: the results of its checks.
  checks TEXT NOT NULL,
  PRIMARY KEY (trace_id, span_id)
);

CREATE INDEX open_turns_by_conversation ON open_turns (conversation);

CREATE INDEX open_turns_by_session ON open_turns (session_id);

-- The runs that are the turns of a kept conversation.
CREATE TABLE kept_turns (
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  conversation TEXT NOT NULL,
  PRIMARY KEY (trace_id, span_id)
);

CREATE INDEX kept_turns_by_conversation ON kept_turns (conversation);

-- A conversation as it stood when it was kept, under the ids of its last run.
CREATE TABLE kept_conversations (
  trace_id TEXT NOT NULL,
  span_id TEXT NOT NULL,
  conversation TEXT NOT NULL,
  turns INTEGER NOT NULL,
  is_partial INTEGER NOT NULL,
  -- 0 once it has resumed and been kept again.
  is_latest INTEGER NOT NULL,
  -- These two are as in `runs`. Both are NULL where only a thumbs-down kept it.
  sample_probability DOUBLE PRECISION,
  chances TEXT,
  PRIMARY KEY (trace_id, span_id)
);

CREATE INDEX kept_conversations_by_name ON kept_conversations (conversation);

-- Judges' prompts changed with this migration. The first start fills in the message.
INSERT INTO notices SELECT 'upgrade', 0, '' WHERE EXISTS (SELECT 1 FROM versions WHERE is_judge = 1);
