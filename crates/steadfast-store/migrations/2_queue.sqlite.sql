-- Format 2: the queue. Times are Unix milliseconds by the database's clock.
CREATE TABLE steadfast_outbox (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,

    -- The columns that an application may write.
    queue           TEXT NOT NULL,
    content_type    TEXT DEFAULT 'application/json',
    url             TEXT,
    destination     TEXT,
    headers         TEXT,
    idempotency_key TEXT,
    ordering_key    TEXT,
    run_at          NUMERIC,
    traceparent     TEXT,

    -- These are steadfast's own.
    state           TEXT NOT NULL DEFAULT 'ready',
    -- The destination, or the URL's origin. Each lane has its own breaker and share.
    lane            TEXT NOT NULL DEFAULT '',
    -- When it is due; while running, when its lease ends; once ended, when it ended.
    due_at          INTEGER NOT NULL DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)),
    created_at      INTEGER NOT NULL DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)),
    -- From when its age counts. Null if run_at could not be read.
    since_at        INTEGER DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)),
    delivery_key    TEXT NOT NULL DEFAULT (lower(hex(randomblob(16)))),
    attempts        INTEGER NOT NULL DEFAULT 0,
    -- Raised at every claim and every result, and never reset.
    fence           INTEGER NOT NULL DEFAULT 0,
    last_delay      INTEGER NOT NULL DEFAULT 0,
    status          INTEGER,
    reason          TEXT,
    -- 1 if its URL came from a route's settings, and so may be private.
    trusted         INTEGER NOT NULL DEFAULT 0,

    -- An application writes these too. They come last so that the others can be read without them.
    payload         TEXT,
    payload_bytes   BLOB
);

-- This runs in the application's own SQLite, so it uses nothing newer than 3.9.
CREATE TRIGGER steadfast_outbox_prepare AFTER INSERT ON steadfast_outbox
WHEN coalesce(NEW.url, NEW.destination, NEW.idempotency_key, NEW.ordering_key, NEW.run_at) IS NOT NULL
    OR typeof(NEW.queue) = 'blob'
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

-- The attempts that did not succeed.
CREATE TABLE steadfast_attempts (
    job      INTEGER NOT NULL,
    fence    INTEGER NOT NULL,
    ended_at INTEGER NOT NULL,
    status   INTEGER,
    answer   TEXT NOT NULL,
    PRIMARY KEY (job, fence)
);
CREATE TRIGGER steadfast_outbox_forget AFTER DELETE ON steadfast_outbox
BEGIN
    DELETE FROM steadfast_attempts WHERE job = OLD.id;
END;

-- One index for each state, so that a backlog in one never slows the search of another.
CREATE INDEX steadfast_outbox_ready ON steadfast_outbox (queue, lane, due_at, id) WHERE state = 'ready';
CREATE INDEX steadfast_outbox_scheduled ON steadfast_outbox (queue, due_at) WHERE state = 'scheduled';
CREATE INDEX steadfast_outbox_running ON steadfast_outbox (queue, due_at) WHERE state = 'running';
CREATE INDEX steadfast_outbox_done ON steadfast_outbox (queue, due_at) WHERE state = 'done';
CREATE INDEX steadfast_outbox_dead ON steadfast_outbox (queue, id) WHERE state = 'dead';
CREATE INDEX steadfast_outbox_new ON steadfast_outbox (queue, id) WHERE state = 'new';
CREATE INDEX steadfast_outbox_blocked ON steadfast_outbox (queue, ordering_key, id) WHERE state = 'blocked';
-- Of the jobs with one ordering key, one at a time has its turn. It is not unique, since a row is 'ready' until its trigger has run.
CREATE INDEX steadfast_outbox_turn ON steadfast_outbox (queue, ordering_key)
    WHERE ordering_key IS NOT NULL AND state IN ('scheduled', 'ready', 'running', 'dead');
CREATE UNIQUE INDEX steadfast_outbox_key ON steadfast_outbox (queue, idempotency_key) WHERE idempotency_key IS NOT NULL;

CREATE TABLE steadfast_queues (
    name          TEXT PRIMARY KEY,
    paused        BOOLEAN NOT NULL DEFAULT false,
    -- The Unix microsecond up to which the queue's rate has been spent.
    rate_spent_to INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE steadfast_destinations (
    name    TEXT PRIMARY KEY,
    url     TEXT NOT NULL,
    secrets TEXT,
    headers TEXT,
    paused  BOOLEAN NOT NULL DEFAULT false
);

INSERT INTO steadfast_migrations VALUES (2);
