-- These are kept for minutes, so compressing them would cost more than it saves.
ALTER TABLE spool_parts ALTER body SET STORAGE EXTERNAL;

ALTER TABLE spool_held ALTER body SET STORAGE EXTERNAL;

ALTER TABLE outbox ALTER body SET STORAGE EXTERNAL;
