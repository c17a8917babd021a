//! A new job, and its way into the table.

use std::collections::BTreeMap;
use std::time::Duration;

use sqlx::Transaction;
use steadfast::Key;
use steadfast_store::Database;
use steadfast_store::internal::Store;

use crate::delivery::address::{header_map, parse_url};
use crate::delivery::sender::{NOWHERE, ONLY_ITS_OWN, TWO_RECEIVERS};
use crate::queue::{NAME_RULE, is_name};
use crate::storage::destinations::Destinations;
use crate::storage::jobs;
use crate::{Error, Queue};

/// The most bytes in a payload.
pub const MAX_PAYLOAD: usize = 10 << 20;
const MAX_LABEL: usize = 255;

/// Work to be added to a queue.
#[derive(Clone)]
#[must_use = "a job does nothing until it is enqueued"]
pub struct Job {
    pub(crate) queue: String,
    pub(crate) payload: Vec<u8>,
    pub(crate) content_type: String,
    pub(crate) url: Option<String>,
    pub(crate) destination: Option<String>,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) key: Option<Key>,
    pub(crate) ordering_key: Option<String>,
    pub(crate) delay: Option<Duration>,
    pub(crate) traceparent: Option<String>,
    pub(crate) trusted: bool,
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
        jobs::insert_on(&mut DB::conn(connection), &self).await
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
            _ if has_receiver && !queue.sends_http() => Err(ONLY_ITS_OWN.into()),
            Some(name) => match Destinations(store).get(name).await? {
                Some(found) => {
                    found.parse(queue.allow_private).map(drop).map_err(|why| format!("its destination's {why}"))
                }
                None => Err(format!("there is no destination {name}; add it with `steadfast destinations set`")),
            },
            None if !has_receiver && queue.url.is_none() => Err(NOWHERE.into()),
            None => Ok(()),
        };
        receiver.map_err(Error::InvalidJob)?;
        jobs::insert(store, &self).await
    }

    fn check(&self, allow_private: bool) -> Result<(), Error> {
        if self.payload.len() > MAX_PAYLOAD {
            return Err(Error::TooLarge);
        }
        let is_label = |text: &String| (1..=MAX_LABEL).contains(&text.len()) && !text.contains(char::is_control);
        let checks = [
            (is_name(&self.queue), &*format!("queue {NAME_RULE}")),
            (self.destination.as_deref().is_none_or(is_name), &*format!("destination {NAME_RULE}")),
            (self.url.is_none() || self.destination.is_none(), TWO_RECEIVERS),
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
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job").field("queue", &self.queue).finish_non_exhaustive()
    }
}
