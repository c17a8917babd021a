-- Format 7: events, more for destinations, and DELETE and UPDATE as ways to cancel and move a job.

-- Both locks come first, so that this format's indexes are not built only to be rolled back for want of one.
LOCK TABLE steadfast_destinations IN SHARE ROW EXCLUSIVE MODE;
LOCK TABLE steadfast_outbox;

-- An application may write this one. A row that has it, and no url or destination, is an event. Its state is 'event' until
-- it has become jobs, and 'fanned_out' afterwards. Workers of format 3 know neither state, and so leave it alone.
ALTER TABLE steadfast_outbox ADD COLUMN event_type TEXT;
-- The event that this job was made from, which holds its payload.
ALTER TABLE steadfast_outbox ADD COLUMN IF NOT EXISTS event_id BIGINT;
-- The fence of the latest claim by a worker that knows where that payload is.
ALTER TABLE steadfast_outbox ADD COLUMN event_fence BIGINT;

CREATE INDEX IF NOT EXISTS steadfast_outbox_event ON steadfast_outbox (queue, due_at, id) WHERE state = 'event';
CREATE INDEX IF NOT EXISTS steadfast_outbox_fanned_out ON steadfast_outbox (queue, due_at, id) WHERE state = 'fanned_out';
CREATE INDEX IF NOT EXISTS steadfast_outbox_of_event ON steadfast_outbox (event_id) WHERE event_id IS NOT NULL;

-- The functions and the new tables belong beside the others, whose schema need not be the first on the path.
SELECT set_config('steadfast.search_path', current_setting('search_path'), true);
SELECT set_config('search_path', relnamespace::regnamespace::text, true) FROM pg_class WHERE oid = 'steadfast_outbox'::regclass;

-- These are no columns of steadfast_destinations, because a running process of format 3 has `SELECT *` on it prepared.
CREATE TABLE steadfast_destination_options (
    -- The columns that an application may write.
    name            TEXT PRIMARY KEY,
    events          TEXT,
    rate_per_second DOUBLE PRECISION CHECK (rate_per_second > 0),
    allow_unsigned  BOOLEAN NOT NULL DEFAULT false,

    -- A JSON object with the time at which each secret that has been rotated out stops signing.
    secret_expiries TEXT,
    -- Why and when a worker paused it.
    disabled_reason TEXT,
    disabled_at     BIGINT
);

-- What workers write of a destination all the time. It is kept apart, so that they never contend with an application.
CREATE TABLE steadfast_destination_activity (
    name          TEXT PRIMARY KEY,
    -- The Unix microsecond up to which its rate has been spent.
    rate_spent_to BIGINT NOT NULL DEFAULT 0,
    delivered     BIGINT NOT NULL DEFAULT 0,
    failed        BIGINT NOT NULL DEFAULT 0,
    delivered_at  BIGINT,
    failed_at     BIGINT,
    failing_since BIGINT,
    last_error    TEXT
);

-- The ordering keys that have lost a job to a DELETE. A worker passes on their turns, and deletes these rows.
CREATE TABLE steadfast_vacancies (
    id           BIGINT GENERATED ALWAYS AS IDENTITY,
    queue        TEXT COLLATE "C" NOT NULL,
    ordering_key TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (queue, id)
);
INSERT INTO steadfast_vacancies (queue, ordering_key)
SELECT DISTINCT queue, ordering_key FROM steadfast_outbox WHERE state = 'blocked' AND ordering_key IS NOT NULL;

CREATE OR REPLACE FUNCTION steadfast_outbox_prepare() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- A row from a backup or from an event has been prepared already, and keeps its state and its key.
    IF NEW.created_at > 0 AND NEW.since_at > 0 AND NEW.delivery_key IS NOT NULL THEN
        RETURN NEW;
    END IF;
    NEW.created_at := date_part('epoch', clock_timestamp()) * 1000;
    NEW.due_at := least(greatest(date_part('epoch', NEW.run_at) * 1000, NEW.created_at), 253402300799000);
    NEW.since_at := NEW.due_at;
    NEW.delivery_key := coalesce(NEW.idempotency_key, gen_random_uuid()::text);
    NEW.lane := left(coalesce(NEW.destination, lower(substring(NEW.url FROM '^[^/]*//[^/?]*')), ''), 300);
    NEW.state := CASE WHEN NEW.ordering_key IS NOT NULL THEN 'new'
                      WHEN NEW.due_at > NEW.created_at THEN 'scheduled' ELSE 'ready' END;
    IF NEW.event_type <> '' AND NEW.destination IS NULL AND NEW.url IS NULL THEN
        NEW.state := 'event';
        -- An ordered event takes its place in each line at once, and its jobs wait there for its run_at.
        NEW.due_at := CASE WHEN NEW.ordering_key IS NULL THEN NEW.due_at ELSE NEW.created_at END;
    -- It would not fit in an index, and would fail the worker's whole transaction.
    ELSIF octet_length(NEW.queue) + octet_length(NEW.ordering_key) > 2000 THEN
        NEW.state := 'dead';
        NEW.reason := 'its ordering_key was about 2,000 bytes or more, and has been removed';
        NEW.ordering_key := NULL;
    END IF;
    RETURN NEW;
END $$;

-- A worker of format 3 would send an event's job without its payload, so its claim passes over that job.
CREATE FUNCTION steadfast_skip_row() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RETURN NULL;
END $$;
CREATE TRIGGER steadfast_outbox_skip_old_claim BEFORE UPDATE OF state ON steadfast_outbox FOR EACH ROW
    WHEN (NEW.event_id IS NOT NULL AND NEW.state = 'running' AND NEW.event_fence IS DISTINCT FROM NEW.fence)
    EXECUTE FUNCTION steadfast_skip_row();

-- A job that is due at once is scheduled too, since workers look for scheduled jobs wherever they are in the table.
CREATE FUNCTION steadfast_outbox_move() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.since_at := least(date_part('epoch', greatest(NEW.run_at, clock_timestamp())) * 1000, 253402300799000);
    NEW.due_at := CASE WHEN NEW.state = 'event' AND NEW.ordering_key IS NOT NULL THEN NEW.due_at ELSE NEW.since_at END;
    NEW.state := CASE NEW.state WHEN 'ready' THEN 'scheduled' ELSE NEW.state END;
    RETURN NEW;
END $$;
CREATE TRIGGER steadfast_outbox_move BEFORE UPDATE OF run_at ON steadfast_outbox FOR EACH ROW
    WHEN (NEW.run_at IS DISTINCT FROM OLD.run_at AND NEW.state IN ('event', 'new', 'blocked', 'scheduled', 'ready'))
    EXECUTE FUNCTION steadfast_outbox_move();

-- What a change to one row means for others. It has its owner's rights, so an application needs none beyond the outbox.
CREATE FUNCTION steadfast_outbox_follow() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'UPDATE' THEN
        EXECUTE format('UPDATE %s SET run_at = $2 WHERE event_id = $1 AND state IN (''new'', ''blocked'', ''scheduled'', ''ready'')',
                       TG_RELID::regclass) USING NEW.id, NEW.run_at;
    ELSIF OLD.state = 'fanned_out' THEN
        EXECUTE format('DELETE FROM %s WHERE event_id = $1', TG_RELID::regclass) USING OLD.id;
    ELSE
        EXECUTE format('INSERT INTO %I.steadfast_vacancies (queue, ordering_key) VALUES ($1, $2)', TG_TABLE_SCHEMA)
            USING OLD.queue, OLD.ordering_key;
    END IF;
    RETURN NULL;
END $$;
REVOKE EXECUTE ON FUNCTION steadfast_outbox_follow FROM PUBLIC;
CREATE TRIGGER steadfast_outbox_move_jobs AFTER UPDATE OF run_at ON steadfast_outbox FOR EACH ROW
    WHEN (NEW.run_at IS DISTINCT FROM OLD.run_at AND NEW.state = 'fanned_out')
    EXECUTE FUNCTION steadfast_outbox_follow();
CREATE TRIGGER steadfast_outbox_cancel AFTER DELETE ON steadfast_outbox FOR EACH ROW
    WHEN (OLD.state = 'fanned_out'
          OR (OLD.ordering_key IS NOT NULL AND OLD.state IN ('blocked', 'scheduled', 'ready', 'running', 'dead')))
    EXECUTE FUNCTION steadfast_outbox_follow();

-- A destination's options go where it goes, and it is disabled no longer once it is resumed. A foreign key would stop
-- an application from truncating the table.
CREATE FUNCTION steadfast_destinations_follow() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    options TEXT := format('%I.steadfast_destination_options', TG_TABLE_SCHEMA);
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        EXECUTE format('DELETE FROM %s', options);
    ELSIF TG_OP = 'DELETE' THEN
        EXECUTE format('DELETE FROM %s WHERE name = $1', options) USING OLD.name;
    ELSE
        EXECUTE format('UPDATE %s SET name = $2, disabled_reason = CASE WHEN $3 THEN disabled_reason END,
                                      disabled_at = CASE WHEN $3 THEN disabled_at END WHERE name = $1', options)
            USING OLD.name, NEW.name, NEW.paused;
    END IF;
    RETURN NULL;
END $$;
REVOKE EXECUTE ON FUNCTION steadfast_destinations_follow FROM PUBLIC;
CREATE TRIGGER steadfast_destinations_follow AFTER DELETE OR UPDATE OF name, paused ON steadfast_destinations FOR EACH ROW
    EXECUTE FUNCTION steadfast_destinations_follow();
CREATE TRIGGER steadfast_destinations_truncate AFTER TRUNCATE ON steadfast_destinations
    EXECUTE FUNCTION steadfast_destinations_follow();

SELECT set_config('search_path', current_setting('steadfast.search_path'), true);
INSERT INTO steadfast_migrations VALUES (7);
