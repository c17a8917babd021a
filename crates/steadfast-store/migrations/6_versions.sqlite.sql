-- Format 6: a sink notes the offsets that it could not read, and remembers what its topic last said of each row.

-- The offsets from first_offset up to next_offset were never read.
CREATE TABLE steadfast_gaps (
    sink            TEXT NOT NULL,
    topic           TEXT NOT NULL,
    kafka_partition INTEGER NOT NULL,
    first_offset    INTEGER NOT NULL,
    next_offset     INTEGER NOT NULL,
    reason          TEXT NOT NULL,
    created_at      INTEGER NOT NULL,
    lineage         TEXT NOT NULL,
    PRIMARY KEY (lineage, first_offset)
);

CREATE TABLE steadfast_versions (
    table_name TEXT NOT NULL,
    -- The key's values with commas between them, or # and a digest if that is long or is not ASCII.
    row_key    TEXT NOT NULL,
    -- JSON: the newest version that has come for the key, and the place of its message.
    memory     TEXT NOT NULL,
    -- Set while the row is deleted.
    deleted_at INTEGER,
    PRIMARY KEY (table_name, row_key)
);
CREATE INDEX steadfast_versions_deleted ON steadfast_versions (deleted_at) WHERE deleted_at IS NOT NULL;

INSERT INTO steadfast_migrations VALUES (6);
