-- Format 1: idempotency keys. Times are Unix milliseconds by the database's clock.
CREATE TABLE steadfast_migrations (version BIGINT PRIMARY KEY);

CREATE TABLE steadfast_keys (
    key         TEXT COLLATE "C" NOT NULL,
    scope       TEXT COLLATE "C" NOT NULL,
    -- The service, so that several can share a store.
    namespace   TEXT COLLATE "C" NOT NULL DEFAULT '',
    -- The method and the path, for an operator.
    request     TEXT,
    fingerprint BYTEA NOT NULL,
    -- Drawn for each claim, so that only its holder can end it.
    owner       BIGINT NOT NULL,
    created_at  BIGINT NOT NULL,
    -- Set while there is no result. Until then the request is running, and after it the outcome is unknown.
    held_until  BIGINT,
    -- Set with the result, so a held key never expires.
    expires_at  BIGINT,
    status      BIGINT,
    headers     BYTEA,
    -- Null if the answer was too large to keep.
    body        BYTEA,
    trailers    BYTEA,
    PRIMARY KEY (key, scope, namespace)
);
CREATE INDEX steadfast_keys_expiry ON steadfast_keys (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX steadfast_keys_held ON steadfast_keys (held_until) WHERE held_until IS NOT NULL;

INSERT INTO steadfast_migrations VALUES (1);
