-- Format 6: a sink notes the offsets that it could not read, and remembers what its topic last said of each row.

-- The offsets from first_offset up to next_offset were never read.
CREATE TABLE steadfast_gaps (
    sink            TEXT NOT NULL,
    topic           TEXT NOT NULL,
    kafka_partition BIGINT NOT NULL,
    first_offset    BIGINT NOT NULL,
    next_offset     BIGINT NOT NULL,
    reason          TEXT NOT NULL,
    created_at      BIGINT NOT NULL,
    lineage         TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (lineage, first_offset)
);

CREATE TABLE steadfast_versions (
    table_name TEXT COLLATE "C" NOT NULL,
    -- The key's values with commas between them, or # and a digest if that is long or is not ASCII.
    row_key    TEXT COLLATE "C" NOT NULL,
    -- JSON: the newest version that has come for the key, and the place of its message.
    memory     TEXT NOT NULL,
    -- Set while the row is deleted.
    deleted_at BIGINT,
    PRIMARY KEY (table_name, row_key)
);
CREATE INDEX steadfast_versions_deleted ON steadfast_versions (deleted_at) WHERE deleted_at IS NOT NULL;

INSERT INTO steadfast_migrations VALUES (6);
