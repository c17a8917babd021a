-- Format 4: restores, text in any encoding, and what the queue needs to recover from a destination's faults.

-- A counter in the row with the empty name. It is raised when jobs become sendable in a way that workers do not poll for.
ALTER TABLE steadfast_queues ADD COLUMN wakeups BIGINT NOT NULL DEFAULT 0;
-- The part of a job that its earlier attempts have done, such as the recipients that have its mail.
ALTER TABLE steadfast_outbox ADD COLUMN progress BYTEA;

-- Finds the job that has failed least, to probe a destination.
-- The second condition always holds, and keeps other statements off this index.
CREATE INDEX IF NOT EXISTS steadfast_outbox_probe
    ON steadfast_outbox (queue, lane, (CASE last_delay WHEN 0 THEN 0 ELSE fence END), id DESC)
    WHERE state = 'ready' AND attempts >= 0;

-- The functions belong beside the tables, whose schema need not be the first on the path.
SELECT set_config('steadfast.search_path', current_setting('search_path'), true);
SELECT set_config('search_path', relnamespace::regnamespace::text, true) FROM pg_class WHERE oid = 'steadfast_outbox'::regclass;

CREATE OR REPLACE FUNCTION steadfast_outbox_prepare() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- A row from a backup has been prepared already, and keeps its state and its key.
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
    -- It would not fit in an index, and would fail the worker's whole transaction.
    IF octet_length(NEW.queue) + octet_length(NEW.ordering_key) > 2000 THEN
        NEW.state := 'dead';
        NEW.reason := 'its ordering_key was about 2,000 bytes or more, and has been removed';
        NEW.ordering_key := NULL;
    END IF;
    RETURN NEW;
END $$;

-- A backup of the data holds the formats that a migrated database has already.
CREATE FUNCTION steadfast_migrations_once() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    is_known BOOLEAN;
BEGIN
    EXECUTE format('SELECT true FROM %s WHERE version = $1', TG_RELID::regclass) INTO is_known USING NEW.version;
    RETURN CASE WHEN is_known THEN NULL ELSE NEW END;
END $$;
CREATE TRIGGER steadfast_migrations_once BEFORE INSERT ON steadfast_migrations
    FOR EACH ROW EXECUTE FUNCTION steadfast_migrations_once();

-- For a database whose encoding is not UTF8. Text that has no UTF-8 form is given as the bytes that it is stored as.
CREATE FUNCTION steadfast_to_utf8(given TEXT) RETURNS BYTEA LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN convert_to(given, 'UTF8');
EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN
    RETURN convert_to(given, 'SQL_ASCII');
END $$;

-- Text that the database's encoding cannot hold is stored with octal escapes.
CREATE FUNCTION steadfast_from_utf8(given BYTEA) RETURNS TEXT LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN convert_from(given, 'UTF8');
EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN
    RETURN encode(given, 'escape');
END $$;

-- They read no table, and a role that has rights on the tables alone needs them.
GRANT EXECUTE ON FUNCTION steadfast_to_utf8, steadfast_from_utf8 TO PUBLIC;

SELECT set_config('search_path', current_setting('steadfast.search_path'), true);
INSERT INTO steadfast_migrations VALUES (4);
