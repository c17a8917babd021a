-- Format 4: restores, and what the queue needs to recover from a destination's faults.

-- A counter in the row with the empty name. It is raised when jobs become sendable in a way that workers do not poll for.
ALTER TABLE steadfast_queues ADD COLUMN wakeups INTEGER NOT NULL DEFAULT 0;
-- The part of a job that its earlier attempts have done, such as the recipients that have its mail.
ALTER TABLE steadfast_outbox ADD COLUMN progress BLOB;

-- Finds the job that has failed least, to probe a destination.
-- The second condition always holds, and keeps other statements off this index.
CREATE INDEX IF NOT EXISTS steadfast_outbox_probe
    ON steadfast_outbox (queue, lane, (CASE last_delay WHEN 0 THEN 0 ELSE fence END), id DESC)
    WHERE state = 'ready' AND attempts >= 0;

-- As in format 2, but a row from a backup that has been attempted or put in line keeps its state and its key.
-- This runs in the application's own SQLite, so it uses nothing newer than 3.9.
DROP TRIGGER steadfast_outbox_prepare;
CREATE TRIGGER steadfast_outbox_prepare AFTER INSERT ON steadfast_outbox
WHEN (coalesce(NEW.url, NEW.destination, NEW.idempotency_key, NEW.ordering_key, NEW.run_at) IS NOT NULL
        OR typeof(NEW.queue) = 'blob')
    AND NEW.fence = 0 AND NEW.state NOT IN ('new', 'blocked', 'scheduled')
BEGIN
    UPDATE steadfast_outbox SET
        queue = CAST(queue AS TEXT),
        destination = CAST(destination AS TEXT),
        ordering_key = CAST(ordering_key AS TEXT),
        delivery_key = coalesce(idempotency_key, delivery_key),
        lane = substr(coalesce(CAST(destination AS TEXT),
            CASE WHEN url LIKE '%//%' THEN lower(substr(url, 1, 7 + instr(replace(substr(url, 9), '?', '/') || '/', '/'))) END,
            ''), 1, 300),
        since_at = max(created_at, CAST(min(253402300799000, CASE
            WHEN run_at IS NULL THEN 0
            WHEN typeof(run_at) IN ('text', 'blob') THEN round((julianday(run_at) - 2440587.5) * 86400000)
            WHEN run_at < 100000000000 THEN run_at * 1000
            ELSE run_at END) AS INTEGER))
    WHERE id = NEW.id;
    UPDATE steadfast_outbox SET
        due_at = coalesce(since_at, created_at),
        state = CASE WHEN ordering_key IS NOT NULL THEN 'new' WHEN since_at > created_at THEN 'scheduled' ELSE 'ready' END
    WHERE id = NEW.id AND coalesce(ordering_key, run_at) IS NOT NULL;
END;

-- A backup of the data holds the formats that a migrated database has already.
CREATE TRIGGER steadfast_migrations_once BEFORE INSERT ON steadfast_migrations
WHEN EXISTS (SELECT 1 FROM steadfast_migrations WHERE version = NEW.version)
BEGIN
    SELECT RAISE(IGNORE);
END;

INSERT INTO steadfast_migrations VALUES (4);
