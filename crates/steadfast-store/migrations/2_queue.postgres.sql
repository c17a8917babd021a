-- Format 2: the queue. Times are Unix milliseconds by the database's clock.
CREATE TABLE steadfast_outbox (
    id              BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,

    -- The columns that an application may write.
    queue           TEXT COLLATE "C" NOT NULL,
    payload         TEXT,
    payload_bytes   BYTEA,
    content_type    TEXT DEFAULT 'application/json',
    url             TEXT,
    destination     TEXT,
    headers         TEXT,
    idempotency_key TEXT COLLATE "C",
    ordering_key    TEXT COLLATE "C",
    run_at          TIMESTAMPTZ,
    traceparent     TEXT,

    -- The rest are steadfast's own.
    state           TEXT COLLATE "C" NOT NULL DEFAULT 'ready',
    -- The destination, or the URL's origin. Each lane has its own breaker and share.
    lane            TEXT COLLATE "C" NOT NULL DEFAULT '',
    -- When it is due; while running, when its lease ends; once ended, when it ended.
    due_at          BIGINT NOT NULL,
    created_at      BIGINT NOT NULL,
    -- From when its age counts.
    since_at        BIGINT NOT NULL,
    delivery_key    TEXT NOT NULL,
    attempts        BIGINT NOT NULL DEFAULT 0,
    -- Raised at every claim and every result, and never reset.
    fence           BIGINT NOT NULL DEFAULT 0,
    last_delay      BIGINT NOT NULL DEFAULT 0,
    status          BIGINT,
    reason          TEXT,
    -- 1 if its URL came from a route's settings, and so may be private.
    trusted         BIGINT NOT NULL DEFAULT 0
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_analyze_scale_factor = 0.02);

CREATE FUNCTION steadfast_outbox_prepare() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.created_at := date_part('epoch', clock_timestamp()) * 1000;
    NEW.due_at := least(greatest(date_part('epoch', NEW.run_at) * 1000, NEW.created_at), 253402300799000);
    NEW.since_at := NEW.due_at;
    NEW.delivery_key := coalesce(NEW.idempotency_key, gen_random_uuid()::text);
    NEW.lane := left(coalesce(NEW.destination, lower(substring(NEW.url FROM '^[^/]*//[^/?]*')), ''), 300);
    NEW.state := CASE WHEN NEW.ordering_key IS NOT NULL THEN 'new'
                      WHEN NEW.due_at > NEW.created_at THEN 'scheduled' ELSE 'ready' END;
    -- It would not fit in an index, and would fail the worker's whole transaction.
    IF octet_length(NEW.queue) + octet_length(NEW.ordering_key) > 2000 THEN
        NEW.state := 'dead';
        NEW.reason := 'its ordering_key was about 2,000 bytes or more, and has been removed';
        NEW.ordering_key := NULL;
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER steadfast_outbox_prepare BEFORE INSERT ON steadfast_outbox
    FOR EACH ROW EXECUTE FUNCTION steadfast_outbox_prepare();

-- The attempts that did not succeed.
CREATE TABLE steadfast_attempts (
    job      BIGINT NOT NULL REFERENCES steadfast_outbox ON DELETE CASCADE,
    fence    BIGINT NOT NULL,
    ended_at BIGINT NOT NULL,
    status   BIGINT,
    answer   TEXT NOT NULL,
    PRIMARY KEY (job, fence)
);

-- One index for each state, so that a backlog in one never slows the search of another.
CREATE INDEX steadfast_outbox_ready ON steadfast_outbox (queue, lane, due_at, id) WHERE state = 'ready';
CREATE INDEX steadfast_outbox_scheduled ON steadfast_outbox (queue, due_at) WHERE state = 'scheduled';
CREATE INDEX steadfast_outbox_running ON steadfast_outbox (queue, due_at) WHERE state = 'running';
CREATE INDEX steadfast_outbox_done ON steadfast_outbox (queue, due_at) WHERE state = 'done';
CREATE INDEX steadfast_outbox_dead ON steadfast_outbox (queue, id) WHERE state = 'dead';
CREATE INDEX steadfast_outbox_new ON steadfast_outbox (queue, id) WHERE state = 'new';
CREATE INDEX steadfast_outbox_blocked ON steadfast_outbox (queue, ordering_key, id) WHERE state = 'blocked';
-- Of the jobs with one ordering key, one at a time has its turn.
CREATE UNIQUE INDEX steadfast_outbox_turn ON steadfast_outbox (queue, ordering_key)
    WHERE ordering_key IS NOT NULL AND state IN ('scheduled', 'ready', 'running', 'dead');
CREATE UNIQUE INDEX steadfast_outbox_key ON steadfast_outbox (queue, idempotency_key) WHERE idempotency_key IS NOT NULL;

CREATE TABLE steadfast_queues (
    name          TEXT PRIMARY KEY,
    paused        BOOLEAN NOT NULL DEFAULT false,
    -- The Unix microsecond up to which the queue's rate has been spent.
    rate_spent_to BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE steadfast_destinations (
    name    TEXT PRIMARY KEY,
    url     TEXT NOT NULL,
    secrets TEXT,
    headers TEXT,
    paused  BOOLEAN NOT NULL DEFAULT false
);

INSERT INTO steadfast_migrations VALUES (2);
