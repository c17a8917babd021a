-- Format 5: a key also knows its request again when that is spelt in another way.

-- A digest of the request's canonical form and of its fingerprint. NULL if the request has no canonical form.
ALTER TABLE steadfast_keys ADD COLUMN canonical BYTEA;

INSERT INTO steadfast_migrations VALUES (5);
