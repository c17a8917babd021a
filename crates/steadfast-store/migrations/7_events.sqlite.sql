-- Format 7: events, more for destinations, and DELETE and UPDATE as ways to cancel and move a job.
-- The triggers run in the application's own SQLite, so they use nothing newer than 3.9.

-- An application may write this one. A row that has it, and no url or destination, is an event. Its state is 'event' until
-- it has become jobs, and 'fanned_out' afterwards. Workers of format 3 know neither state, and so leave it alone.
ALTER TABLE steadfast_outbox ADD COLUMN event_type TEXT;
-- The event that this job was made from, which holds its payload.
ALTER TABLE steadfast_outbox ADD COLUMN event_id INTEGER;
-- The fence of the latest claim by a worker that knows where that payload is.
ALTER TABLE steadfast_outbox ADD COLUMN event_fence INTEGER;

CREATE INDEX steadfast_outbox_event ON steadfast_outbox (queue, due_at, id) WHERE state = 'event';
CREATE INDEX steadfast_outbox_fanned_out ON steadfast_outbox (queue, due_at, id) WHERE state = 'fanned_out';
CREATE INDEX steadfast_outbox_of_event ON steadfast_outbox (event_id) WHERE event_id IS NOT NULL;

-- These are no columns of steadfast_destinations, because a running process of format 3 has `SELECT *` on it prepared.
CREATE TABLE steadfast_destination_options (
    -- The columns that an application may write.
    name            TEXT PRIMARY KEY,
    events          TEXT,
    rate_per_second REAL CHECK (rate_per_second > 0 AND typeof(rate_per_second) NOT IN ('text', 'blob')),
    allow_unsigned  BOOLEAN NOT NULL DEFAULT 0,

    -- A JSON object with the time at which each secret that has been rotated out stops signing.
    secret_expiries TEXT,
    -- Why and when a worker paused it.
    disabled_reason TEXT,
    disabled_at     INTEGER
);

-- What workers write of a destination all the time.
CREATE TABLE steadfast_destination_activity (
    name          TEXT PRIMARY KEY,
    -- The Unix microsecond up to which its rate has been spent.
    rate_spent_to INTEGER NOT NULL DEFAULT 0,
    delivered     INTEGER NOT NULL DEFAULT 0,
    failed        INTEGER NOT NULL DEFAULT 0,
    delivered_at  INTEGER,
    failed_at     INTEGER,
    failing_since INTEGER,
    last_error    TEXT
);

-- The ordering keys that have lost a job to a DELETE. A worker passes on their turns, and deletes these rows.
CREATE TABLE steadfast_vacancies (
    id           INTEGER PRIMARY KEY,
    queue        TEXT NOT NULL,
    ordering_key TEXT NOT NULL,
    -- An event that an INSERT OR REPLACE may be deleting.
    event_id     INTEGER
);
CREATE INDEX steadfast_vacancies_queue ON steadfast_vacancies (queue, id);
INSERT INTO steadfast_vacancies (queue, ordering_key)
SELECT DISTINCT queue, ordering_key FROM steadfast_outbox WHERE state = 'blocked' AND ordering_key IS NOT NULL;

-- As in format 4, with events. A row that was made from an event has been prepared already. An ordered event takes its
-- place in each line at once, and its jobs wait there for its run_at.
DROP TRIGGER steadfast_outbox_prepare;
CREATE TRIGGER steadfast_outbox_prepare AFTER INSERT ON steadfast_outbox
WHEN (coalesce(NEW.url, NEW.destination, NEW.idempotency_key, NEW.ordering_key, NEW.run_at, NEW.event_type) IS NOT NULL
        OR typeof(NEW.queue) = 'blob')
    AND NEW.fence = 0 AND NEW.state NOT IN ('new', 'blocked', 'scheduled', 'event') AND NEW.event_id IS NULL
BEGIN
    UPDATE steadfast_outbox SET
        queue = CAST(queue AS TEXT),
        destination = CAST(destination AS TEXT),
        ordering_key = CAST(ordering_key AS TEXT),
        event_type = CAST(event_type AS TEXT),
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
    UPDATE steadfast_outbox SET state = 'event', due_at = CASE WHEN ordering_key IS NULL THEN due_at ELSE created_at END
    WHERE id = NEW.id AND NEW.event_type <> '' AND destination IS NULL AND url IS NULL;
END;

-- A worker of format 3 would send an event's job without its payload, so its claim passes over that job.
CREATE TRIGGER steadfast_outbox_skip_old_claim BEFORE UPDATE OF state ON steadfast_outbox
WHEN NEW.state = 'running' AND NEW.event_id IS NOT NULL AND NEW.event_fence IS NOT NEW.fence
BEGIN
    SELECT RAISE(IGNORE);
END;

-- A job that is due at once is scheduled too, since workers look for scheduled jobs wherever they are in the table.
CREATE TRIGGER steadfast_outbox_move AFTER UPDATE OF run_at ON steadfast_outbox
WHEN NEW.run_at IS NOT OLD.run_at AND NEW.state IN ('event', 'new', 'blocked', 'scheduled', 'ready')
BEGIN
    SELECT RAISE(ABORT, 'run_at is not a time; write it as 2026-03-01T09:00:00Z, or in Unix seconds')
    WHERE typeof(NEW.run_at) IN ('text', 'blob') AND julianday(NEW.run_at) IS NULL;
    UPDATE steadfast_outbox SET
        since_at = CAST(max(round((julianday('now') - 2440587.5) * 86400000), min(253402300799000, CASE
            WHEN run_at IS NULL THEN 0
            WHEN typeof(run_at) IN ('text', 'blob') THEN round((julianday(run_at) - 2440587.5) * 86400000)
            WHEN run_at < 100000000000 THEN run_at * 1000
            ELSE run_at END)) AS INTEGER)
    WHERE id = NEW.id;
    UPDATE steadfast_outbox SET due_at = since_at, state = CASE state WHEN 'ready' THEN 'scheduled' ELSE state END
    WHERE id = NEW.id AND (state <> 'event' OR ordering_key IS NULL);
END;

CREATE TRIGGER steadfast_outbox_move_jobs AFTER UPDATE OF run_at ON steadfast_outbox
WHEN NEW.run_at IS NOT OLD.run_at AND NEW.state = 'fanned_out'
BEGIN
    UPDATE steadfast_outbox SET run_at = NEW.run_at
    WHERE event_id = NEW.id AND state IN ('new', 'blocked', 'scheduled', 'ready');
END;

CREATE TRIGGER steadfast_outbox_cancel_jobs AFTER DELETE ON steadfast_outbox WHEN OLD.state = 'fanned_out'
BEGIN
    DELETE FROM steadfast_outbox WHERE event_id = OLD.id;
END;

CREATE TRIGGER steadfast_outbox_vacate AFTER DELETE ON steadfast_outbox
WHEN OLD.ordering_key IS NOT NULL AND OLD.state IN ('blocked', 'scheduled', 'ready', 'running', 'dead')
BEGIN
    INSERT INTO steadfast_vacancies (queue, ordering_key) VALUES (OLD.queue, OLD.ordering_key);
END;

-- An INSERT OR REPLACE fires no trigger for the row that it deletes. So the row with a new row's key is noted first, which does
-- no harm if it stays. If it is an event and has gone, its jobs follow.
CREATE TRIGGER steadfast_outbox_may_replace BEFORE INSERT ON steadfast_outbox WHEN NEW.idempotency_key IS NOT NULL
BEGIN
    INSERT INTO steadfast_vacancies (queue, ordering_key, event_id)
    SELECT queue, coalesce(ordering_key, ''), CASE state WHEN 'fanned_out' THEN id END FROM steadfast_outbox
    WHERE queue = NEW.queue AND idempotency_key = NEW.idempotency_key
      AND (state = 'fanned_out' OR (ordering_key IS NOT NULL AND state <> 'done'));
END;

CREATE TRIGGER steadfast_outbox_replaced AFTER INSERT ON steadfast_outbox
WHEN NEW.idempotency_key IS NOT NULL AND (SELECT event_id FROM steadfast_vacancies ORDER BY id DESC LIMIT 1) IS NOT NULL
BEGIN
    DELETE FROM steadfast_outbox WHERE event_id = (
        SELECT event_id FROM (SELECT event_id FROM steadfast_vacancies ORDER BY id DESC LIMIT 1) AS noted
        WHERE NOT EXISTS (SELECT 1 FROM steadfast_outbox WHERE id = noted.event_id));
END;

-- A destination's options go where it goes, and it is disabled no longer once it is resumed.
CREATE TRIGGER steadfast_destinations_change AFTER UPDATE OF name, paused ON steadfast_destinations
BEGIN
    UPDATE steadfast_destination_options SET name = NEW.name,
        disabled_reason = CASE WHEN NEW.paused THEN disabled_reason END, disabled_at = CASE WHEN NEW.paused THEN disabled_at END
    WHERE name = OLD.name;
END;

CREATE TRIGGER steadfast_destinations_replace AFTER INSERT ON steadfast_destinations WHEN NOT NEW.paused
BEGIN
    UPDATE steadfast_destination_options SET disabled_reason = NULL, disabled_at = NULL WHERE name = NEW.name;
END;

CREATE TRIGGER steadfast_destinations_forget AFTER DELETE ON steadfast_destinations
BEGIN
    DELETE FROM steadfast_destination_options WHERE name = OLD.name;
END;

INSERT INTO steadfast_migrations VALUES (7);
