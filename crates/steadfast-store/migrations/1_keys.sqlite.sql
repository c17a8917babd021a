-- Format 1: idempotency keys. Times are Unix milliseconds by the database's clock.
CREATE TABLE steadfast_migrations (version INTEGER PRIMARY KEY);

CREATE TABLE steadfast_keys (
    key         TEXT NOT NULL,
    scope       TEXT NOT NULL,
    -- The service, so that several can share a store.
    namespace   TEXT NOT NULL DEFAULT '',
    -- The method and the path, for an operator.
    request     TEXT,
    fingerprint BLOB NOT NULL,
    -- Drawn for each claim, so that only its holder can end it.
    owner       INTEGER NOT NULL,
    created_at  INTEGER NOT NULL,
    -- Set while there is no result. Until then the request is running, and after it the outcome is unknown.
    held_until  INTEGER,
    -- Set with the result, so a held key never expires.
    expires_at  INTEGER,
    status      INTEGER,
    headers     BLOB,
    -- Null if the answer was too large to keep.
    body        BLOB,
    trailers    BLOB,
    PRIMARY KEY (key, scope, namespace)
);
CREATE INDEX steadfast_keys_expiry ON steadfast_keys (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX steadfast_keys_held ON steadfast_keys (held_until) WHERE held_until IS NOT NULL;

INSERT INTO steadfast_migrations VALUES (1);
