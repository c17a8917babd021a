//! Inserts a job, or finds the one that has its key.

use steadfast::Key;
use steadfast_store::internal::{Conn, Row, Sql, Store, Value};
use steadfast_store::{args, sql};

use crate::{Error, Job};

const INSERT: Sql = sql!(
    "INSERT INTO steadfast_outbox
       (queue, idempotency_key, payload_bytes, url, destination, content_type, headers, ordering_key, traceparent, trusted, run_at)
     VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10,"
       ["(julianday('now') - 2440587.5) * 86400000 + $11)", "clock_timestamp() + $11 * interval '1 millisecond')"]
    "ON CONFLICT DO NOTHING RETURNING id"
);

const FIRST: Sql = sql!(
    "SELECT id, coalesce(payload_bytes," (to_utf8 "payload") ") = $3
                AND coalesce(url, '') = coalesce($4, '') AND coalesce(destination, '') = coalesce($5, '') AS same,
            state = 'dead' AS dead
     FROM steadfast_outbox WHERE queue = $1 AND idempotency_key = $2"
);

/// Inserts it in an application's transaction, and gives its id.
pub(crate) async fn insert_on(conn: &mut Conn<'_>, job: &Job) -> Result<i64, Error> {
    match conn.run(INSERT, values(job)).await?.first() {
        Some(row) => Ok(row.get("id")?),
        None => first(conn.run(FIRST, identity(job)).await?),
    }
}

/// Inserts it, and gives its id once it is on disk.
pub(crate) async fn insert(store: &Store, job: &Job) -> Result<i64, Error> {
    let inserted = store.write(INSERT, values(job)).await.map_err(|error| match error.is_about_the_data() {
        true => Error::InvalidJob(format!("the database cannot store this job: {error}")),
        false => error.into(),
    })?;
    if let Some(row) = inserted.first() {
        return Ok(row.get("id")?);
    }
    match store.read(FIRST, identity(job)).await? {
        // A deferred call's 202 would promise a delivery that will not come.
        rows if job.trusted && rows.iter().any(|row| row.flag("dead").unwrap_or(false)) => {
            Err(Error::InvalidJob("the job that has its key is dead".into()))
        }
        rows => first(rows),
    }
}

fn identity(job: &Job) -> Vec<Value> {
    args![&job.queue, job.key.as_ref().map(Key::as_str), &job.payload[..], job.url.as_ref(), job.destination.as_ref()]
}

fn values(job: &Job) -> Vec<Value> {
    let headers = (!job.headers.is_empty()).then(|| serde_json::json!(job.headers).to_string());
    let mut values = identity(job);
    values.extend(args![&job.content_type, headers, job.ordering_key.as_ref(), job.traceparent.as_ref(), job.trusted]);
    values.push(job.delay.map_or(Value::Int(None), Value::from));
    values
}

/// The job that had the key first. It can have been deleted in the moment since, and the caller may then try again.
fn first(rows: Vec<Row>) -> Result<i64, Error> {
    let row = rows.first().ok_or(steadfast_store::Error::from(sqlx::Error::RowNotFound))?;
    if row.flag("same")? { Ok(row.get("id")?) } else { Err(Error::KeyReused) }
}
