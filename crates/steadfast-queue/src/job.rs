//! A new job, and its way into the table.

use std::collections::BTreeMap;
use std::time::Duration;

use sqlx::Transaction;
use steadfast::Key;
use steadfast_store::internal::{Row, Sql, Store, Value};
use steadfast_store::{Database, args, sql};

use crate::Error;
use crate::Queue;
use crate::address::{header_map, parse_url};
use crate::queue::{NAME_RULE, is_name};

/// The most bytes in a payload.
pub const MAX_PAYLOAD: usize = 10 << 20;
const MAX_LABEL: usize = 255;

const INSERT: Sql = sql!(
    "INSERT INTO steadfast_outbox
       (queue, idempotency_key, payload_bytes, url, destination, content_type, headers, ordering_key, traceparent, trusted, run_at)
     VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10,"
       ["(julianday('now') - 2440587.5) * 86400000 + $11)", "clock_timestamp() + $11 * interval '1 millisecond')"]
    "ON CONFLICT DO NOTHING RETURNING id"
);

const FIRST: Sql = sql!(
    "SELECT id, coalesce(payload_bytes," ["CAST(payload AS BLOB)", "convert_to(payload, 'UTF8')"] ") = $3
                AND coalesce(url, '') = coalesce($4, '') AND coalesce(destination, '') = coalesce($5, '') AS same,
            state = 'dead' AS dead
     FROM steadfast_outbox WHERE queue = $1 AND idempotency_key = $2"
);

/// Work to be added to a queue.
#[derive(Clone)]
#[must_use = "a job does nothing until it is enqueued"]
pub struct Job {
    queue: String,
    payload: Vec<u8>,
    content_type: String,
    url: Option<String>,
    destination: Option<String>,
    headers: BTreeMap<String, String>,
    key: Option<Key>,
    ordering_key: Option<String>,
    delay: Option<Duration>,
    traceparent: Option<String>,
    trusted: bool,
}

/// Adds a job in the application's own transaction, and gives its id. It is delivered if and when that commits.
///
/// A job whose [`key`](Job::key) is in the queue already is not added again, and the first one's id is given.
pub async fn enqueue<DB: Database>(tx: &mut Transaction<'_, DB>, job: Job) -> Result<i64, Error> {
    job.add_on::<DB>(tx).await
}

/// As [`enqueue`], on a connection, such as an idempotency layer's `Tx` or a Kafka handler's.
///
/// ```
/// # #[cfg(not(feature = "sqlite"))] fn main() {}
/// # #[cfg(feature = "sqlite")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # use steadfast_queue::{Job, enqueue_on};
/// # // Connections to one database in memory do not wait for each other's locks.
/// # let pool = sqlx::sqlite::SqlitePoolOptions::new().max_connections(1).connect("sqlite::memory:").await?;
/// # steadfast_queue::migrate(&pool).await?;
/// # let mut tx = pool.begin().await?;
/// enqueue_on(&mut *tx, Job::json("sync", &[42])?).await?;
/// # Ok(()) }
/// ```
pub async fn enqueue_on<C>(connection: &mut C, job: Job) -> Result<i64, Error>
where
    C: sqlx::Connection<Database: Database<Connection = C>>,
{
    job.add_on::<C::Database>(connection).await
}

impl Job {
    /// A job whose payload is sent byte for byte.
    pub fn new(queue: &str, content_type: &str, payload: impl Into<Vec<u8>>) -> Self {
        Self {
            queue: queue.into(),
            payload: payload.into(),
            content_type: content_type.into(),
            url: None,
            destination: None,
            headers: BTreeMap::new(),
            key: None,
            ordering_key: None,
            delay: None,
            traceparent: None,
            trusted: false,
        }
    }

    /// A job whose payload is this value as JSON.
    pub fn json(queue: &str, value: &impl serde::Serialize) -> serde_json::Result<Self> {
        Ok(Self::new(queue, "application/json", serde_json::to_vec(value)?))
    }

    /// Sends it here, and not to the queue's URL.
    pub fn url(self, url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..self }
    }

    /// Sends it to this named destination, and not to the queue's URL.
    pub fn destination(self, name: impl Into<String>) -> Self {
        Self { destination: Some(name.into()), ..self }
    }

    /// Adds a header. It is stored with the job, so credentials belong in the queue's settings.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Makes it unique within its queue, and delivers it under this key in place of a random one.
    pub fn key(self, key: Key) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Delivers it only after every earlier job of the queue that has the same ordering key.
    pub fn ordering_key(self, key: impl Into<String>) -> Self {
        Self { ordering_key: Some(key.into()), ..self }
    }

    /// Delivers it no sooner than this from now.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay: Some(delay), ..self }
    }

    /// Sends this W3C trace context with it.
    pub fn traceparent(self, traceparent: impl Into<String>) -> Self {
        Self { traceparent: Some(traceparent.into()), ..self }
    }

    async fn add_on<DB: Database>(self, connection: &mut DB::Connection) -> Result<i64, Error> {
        self.check(true)?;
        let mut conn = DB::conn(connection);
        match conn.run(INSERT, self.values()).await?.first() {
            Some(row) => Ok(row.get("id")?),
            None => first(conn.run(FIRST, self.identity()).await?),
        }
    }

    /// Says that its URL comes from the operator's own settings.
    #[doc(hidden)]
    pub fn trusted(self) -> Self {
        Self { trusted: true, ..self }
    }

    /// Adds it to a queue whose settings are known, and returns once it is on disk.
    #[doc(hidden)]
    pub async fn add(self, store: &Store, queue: &Queue) -> Result<i64, Error> {
        self.check(queue.allow_private || self.trusted)?;
        let has_receiver = self.url.is_some() || self.destination.is_some();
        let receiver = match &self.destination {
            _ if has_receiver && !queue.sends_http() => Err(crate::sender::ONLY_ITS_OWN.into()),
            Some(name) => match crate::destinations::Destinations(store).get(name).await? {
                Some(found) => {
                    found.parse(queue.allow_private).map(drop).map_err(|why| format!("its destination's {why}"))
                }
                None => Err(format!("there is no destination {name}; add it with `steadfast destinations set`")),
            },
            None if !has_receiver && queue.url.is_none() => Err(crate::sender::NOWHERE.into()),
            None => Ok(()),
        };
        receiver.map_err(Error::InvalidJob)?;
        if let Some(row) = store.write(INSERT, self.values()).await?.first() {
            return Ok(row.get("id")?);
        }
        match store.read(FIRST, self.identity()).await? {
            // A deferred call's 202 would promise a delivery that will not come.
            rows if self.trusted && rows.iter().any(|row| row.flag("dead").unwrap_or(false)) => {
                Err(Error::InvalidJob("the job that has its key is dead".into()))
            }
            rows => first(rows),
        }
    }

    fn check(&self, allow_private: bool) -> Result<(), Error> {
        if self.payload.len() > MAX_PAYLOAD {
            return Err(Error::TooLarge);
        }
        let is_label = |text: &String| (1..=MAX_LABEL).contains(&text.len()) && !text.contains(char::is_control);
        let checks = [
            (is_name(&self.queue), &*format!("queue {NAME_RULE}")),
            (self.destination.as_deref().is_none_or(is_name), &*format!("destination {NAME_RULE}")),
            (self.url.is_none() || self.destination.is_none(), crate::sender::TWO_RECEIVERS),
            (is_label(&self.content_type), "content_type must be 1 to 255 bytes of text"),
            (self.ordering_key.iter().all(is_label), "ordering_key must be 1 to 255 bytes of text"),
            (self.traceparent.iter().all(is_label), "traceparent must be 1 to 255 bytes of text"),
        ];
        if let Some((_, problem)) = checks.into_iter().find(|(ok, _)| !ok) {
            return Err(Error::InvalidJob(problem.into()));
        }
        header_map(&self.headers).map_err(|problem| Error::InvalidJob(format!("headers {problem}")))?;
        self.url.iter().try_for_each(|url| parse_url(url, allow_private).map(drop)).map_err(Error::InvalidJob)
    }

    fn identity(&self) -> Vec<Value> {
        args![
            &self.queue,
            self.key.as_ref().map(Key::as_str),
            &self.payload[..],
            self.url.as_ref(),
            self.destination.as_ref()
        ]
    }

    fn values(&self) -> Vec<Value> {
        let headers = (!self.headers.is_empty()).then(|| serde_json::json!(self.headers).to_string());
        let mut values = self.identity();
        values.extend(args![
            &self.content_type,
            headers,
            self.ordering_key.as_ref(),
            self.traceparent.as_ref(),
            self.trusted
        ]);
        values.push(self.delay.map_or(Value::Int(None), Value::from));
        values
    }
}

/// The job that had the key first. It can have been deleted in the moment since, and the caller may then try again.
fn first(rows: Vec<Row>) -> Result<i64, Error> {
    let row = rows.first().ok_or(steadfast_store::Error::from(sqlx::Error::RowNotFound))?;
    if row.flag("same")? { Ok(row.get("id")?) } else { Err(Error::KeyReused) }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job").field("queue", &self.queue).finish_non_exhaustive()
    }
}
