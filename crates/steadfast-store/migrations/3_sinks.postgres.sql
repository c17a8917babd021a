-- Format 3: Kafka consumers. Times are Unix milliseconds by the database's clock.

-- How far each partition has been written. A lineage ends when its group's offsets are reset or lost.
CREATE TABLE steadfast_offsets (
    lineage         TEXT COLLATE "C" PRIMARY KEY,
    sink            TEXT NOT NULL,
    kafka_partition BIGINT NOT NULL,
    next_offset     BIGINT NOT NULL,
    previous_offset BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE steadfast_dead_messages (
    id              BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sink            TEXT NOT NULL,
    topic           TEXT NOT NULL,
    kafka_partition BIGINT NOT NULL,
    kafka_offset    BIGINT NOT NULL,
    kafka_timestamp BIGINT,
    key             BYTEA,
    value           BYTEA,
    -- A JSON list of [name, value in base64].
    headers         TEXT NOT NULL,
    reason          TEXT NOT NULL,
    created_at      BIGINT NOT NULL,
    digest          TEXT COLLATE "C" NOT NULL UNIQUE
);
CREATE INDEX steadfast_dead_messages_sink ON steadfast_dead_messages (sink, id);

-- Each version of a row that is not the one in the table. The position is that of the message that met the row.
CREATE TABLE steadfast_collisions (
    id              BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sink            TEXT NOT NULL,
    table_name      TEXT NOT NULL,
    row_key         TEXT NOT NULL,
    displaced       TEXT NOT NULL,
    topic           TEXT NOT NULL,
    kafka_partition BIGINT NOT NULL,
    kafka_offset    BIGINT NOT NULL,
    created_at      BIGINT NOT NULL,
    digest          TEXT COLLATE "C" NOT NULL UNIQUE
);
CREATE INDEX steadfast_collisions_sink ON steadfast_collisions (sink, id);

INSERT INTO steadfast_migrations VALUES (3);
