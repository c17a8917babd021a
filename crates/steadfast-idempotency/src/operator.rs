//! What an operator can see of the keys, and do to them. No answer's headers or body are shown.

use serde::Serialize;
use steadfast_store::internal::{Row, Sql, Store};
use steadfast_store::{Error, args, sql};

macro_rules! listing {
    ($($condition:tt)+) => {
        sql!(
            "SELECT key, scope, namespace, request, status, created_at, expires_at, CAST(length(body) AS BIGINT) AS bytes,
                    CASE WHEN held_until IS NULL THEN 'done' WHEN held_until >" now "THEN 'running' ELSE 'unknown' END AS state
             FROM steadfast_keys WHERE" $($condition)+ "AND ($1 IS NULL OR scope = $1) AND (key, scope, namespace) > ($2, $3, $4)
             ORDER BY key, scope, namespace LIMIT $5"
        )
    };
}

const ALL: Sql = listing!("(expires_at IS NULL OR expires_at >" now ")");
// The `+` keeps SQLite off the index of expiry, and the upper bound on `held_until` draws it to that column's.
const DONE: Sql = listing!(["+", ""] "expires_at >" now);
const RUNNING: Sql = listing!("held_until >" now "AND held_until <" now "* 100");
const UNKNOWN: Sql = listing!("held_until >= 0 AND held_until <=" now);
const NAMED: Sql = listing!("key = $2 AND (expires_at IS NULL OR expires_at >" now ")");

const HELD: Sql = sql!(
    "SELECT count(*) AS held, count(CASE WHEN held_until <=" now "THEN 1 END) AS unknown
     FROM steadfast_keys WHERE held_until IS NOT NULL"
);
const RELEASE: Sql = sql!("DELETE FROM steadfast_keys WHERE key = $1 AND scope = $2 AND namespace = $3 AND ($4 = 1 OR held_until <=" now ") RETURNING 1");

/// Which keys to list.
#[derive(Clone, Copy, Debug)]
pub enum Filter<'a> {
    /// All that have not expired.
    All,
    /// Those with a result.
    Done,
    /// Those whose request is under way.
    Running,
    /// Those whose outcome is unknown.
    Unknown,
    /// This key, in any scope.
    Named(&'a str),
}

/// One key.
#[derive(Debug, Serialize)]
pub struct Summary {
    /// The caller's key.
    pub key: String,
    /// Whose it is.
    pub scope: String,
    /// The service that it was sent to.
    pub namespace: String,
    /// The method and the path.
    pub request: Option<String>,
    /// `running`, `done` or `unknown`.
    pub state: String,
    /// The stored answer's status.
    pub status: Option<i64>,
    /// The stored answer's size.
    pub bytes: Option<i64>,
    /// In Unix milliseconds.
    pub created_at: i64,
    /// In Unix milliseconds.
    pub expires_at: Option<i64>,
}

/// The keys that have no result.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Held {
    /// Those whose request is under way.
    pub running: i64,
    /// Those whose outcome is unknown.
    pub unknown: i64,
}

/// Keys in order, after the given key, scope and namespace.
pub async fn list(
    store: &Store,
    filter: Filter<'_>,
    scope: Option<&str>,
    after: [&str; 3],
    limit: u32,
) -> Result<Vec<Summary>, Error> {
    let (sql, after) = match filter {
        Filter::All => (ALL, after),
        Filter::Done => (DONE, after),
        Filter::Running => (RUNNING, after),
        Filter::Unknown => (UNKNOWN, after),
        Filter::Named(key) => (NAMED, [key, "", ""]),
    };
    let summary = |row: &Row| {
        Ok(Summary {
            key: row.get("key")?,
            scope: row.get("scope")?,
            namespace: row.get("namespace")?,
            request: row.get("request")?,
            state: row.get("state")?,
            status: row.get("status")?,
            bytes: row.get("bytes")?,
            created_at: row.get("created_at")?,
            expires_at: row.get("expires_at")?,
        })
    };
    store.read(sql, args![scope, after[0], after[1], after[2], limit]).await?.iter().map(summary).collect()
}

/// Counts the keys that have no result.
pub async fn held(store: &Store) -> Result<Held, Error> {
    let rows = store.read(HELD, args![]).await?;
    let count = |name| rows.first().map_or(Ok(0), |row| row.get::<i64>(name));
    Ok(Held { running: count("held")? - count("unknown")?, unknown: count("unknown")? })
}

/// Frees a key whose outcome is unknown, or with `force` any key. Says whether it did.
pub async fn release(store: &Store, [key, scope, namespace]: [&str; 3], force: bool) -> Result<bool, Error> {
    Ok(!store.write(RELEASE, args![key, scope, namespace, force]).await?.is_empty())
}
