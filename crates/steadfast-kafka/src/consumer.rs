//! Writes each batch in one transaction, for as long as that takes.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::Pool;
use steadfast::Policy;
use steadfast::internal::timeout;
use steadfast_store::internal::{Sql, Store};
use steadfast_store::{Database, sql};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use crate::Error;
use crate::assignment::Assignment;
use crate::live::Live;
use crate::live::Tally;
use crate::offsets::{self, Span};
use crate::reader::Reader;
use crate::{Batch, Settings, dead};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The time for one attempt at a batch.
pub(crate) const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// At a shutdown, the time for the batch under way, and then for leaving the group.
const GRACE: Duration = Duration::from_secs(3);

/// A consumer that has frozen must not keep the next one from its partitions' offsets, and a statement that it has given
/// up on must not run on.
const LIMIT_WAITS: Sql =
    sql!(["SELECT 1", "SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL statement_timeout = '61s'"]);

/// A member of a consumer group that writes to a database.
#[derive(Debug)]
#[must_use = "a consumer does nothing until it has a handler and is run"]
pub struct Consumer<DB: Database> {
    settings: Settings,
    pool: Pool<DB>,
    store: Store,
    pub(crate) live: Arc<Mutex<Live>>,
}

/// A [`Consumer`] with its handler.
#[must_use = "a consumer does nothing until it is run"]
pub struct Handling<DB: Database, H> {
    consumer: Consumer<DB>,
    handler: H,
}

impl<DB: Database> Consumer<DB> {
    /// A consumer that writes through this pool.
    pub fn new(settings: Settings, pool: Pool<DB>) -> Self {
        Self { settings, store: DB::store(pool.clone()), pool, live: Arc::default() }
    }

    /// Gives each batch to `handler`, with a connection on which a transaction is open.
    ///
    /// If the handler fails or takes over a minute, the transaction rolls back and the batch is tried again, without
    /// limit, so [reject](Batch::reject) a message that can never be written. The error is logged: keep payloads out of it.
    /// A batch that was too slow comes again in smaller ones.
    pub fn handle<H>(self, handler: H) -> Handling<DB, H>
    where
        H: AsyncFn(&mut DB::Connection, &Batch) -> Result<(), Box<dyn std::error::Error + Send + Sync>>,
    {
        Handling { consumer: self, handler }
    }
}

impl<DB: Database, H> Handling<DB, H>
where
    H: AsyncFn(&mut DB::Connection, &Batch) -> Result<(), Box<dyn std::error::Error + Send + Sync>>,
{
    /// Consumes until `shutdown`, through any outage of the brokers or the database, and then ends within 6 s.
    ///
    /// It fails at the start if a setting is wrong, or if the tables are not current: see [`migrate`](crate::migrate).
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let Consumer { settings, store, .. } = &self.consumer;
        let config = settings.client()?;
        store.require_current().await?;
        let client = config.create_with_context(Assignment::of(settings));
        let ((batches, mut read), (wrote, written)) = (mpsc::channel(1), std::sync::mpsc::sync_channel(1));
        let (reader, (end, ended)) =
            (Reader { client: client.map_err(Error::kafka)?, batches, written }, oneshot::channel());
        std::thread::Builder::new().name("kafka".into()).spawn(|| end.send(reader.run())).map_err(Error::kafka)?;

        self.consumer.live.lock().problem = None;

        let (policy, mut shutdown) = (without_limit(&settings.name), std::pin::pin!(shutdown));
        loop {
            let spans = tokio::select! {
                biased;
                () = &mut shutdown => break,
                spans = read.recv() => match spans { Some(spans) => spans, None => break },
            };
            let (mut stopping, parts) = (false, Mutex::new(vec![spans.clone()]));
            let written = tokio::select! {
                written = policy.idempotent(|_| self.write_parts(&parts)).when(|()| true) => written.is_ok(),
                () = async { shutdown.as_mut().await; stopping = true; sleep(GRACE).await } => false,
            };
            if !written || wrote.try_send(spans).is_err() || stopping {
                break;
            }
        }
        drop(wrote);
        timeout(GRACE, ended).await.map_or(Ok(()), |ended| ended.map_err(Error::kafka)?.map_err(Error::kafka))
    }

    /// Writes the parts of a batch, from the last. One that is too slow is split, or it might never be written.
    async fn write_parts(&self, parts: &Mutex<Vec<Vec<Span>>>) -> Result<(), ()> {
        let next = || parts.lock().pop();
        while let Some(part) = next() {
            let written = timeout(WRITE_TIMEOUT, self.write(&part)).await;
            match &written {
                Ok(Ok(_)) => {}
                Ok(Err(_)) => parts.lock().push(part),
                Err(_) => parts.lock().extend(offsets::split(&part).into_iter().rev()),
            }
            self.report(written.unwrap_or_else(|_| Err("it took over a minute".into())))?;
        }
        Ok(())
    }

    fn report(&self, written: Result<Tally, BoxError>) -> Result<(), ()> {
        let (dependency, mut live) = (&self.consumer.settings.name, self.consumer.live.lock());
        live.problem = written.as_ref().err().map(ToString::to_string);
        let tally = written.map_err(|problem| {
            tracing::warn!(target: "steadfast", dependency, "a batch could not be written, and will be tried again: {problem}");
        })?;
        live.add(dependency, tally);
        Ok(())
    }

    async fn write(&self, spans: &[Span]) -> Result<Tally, BoxError> {
        let Consumer { settings, pool, store, .. } = &self.consumer;
        let (mut tx, _writer) = store.begin_on(pool).await?;
        DB::conn(&mut tx).script(LIMIT_WAITS).await?;
        let advanced = offsets::advance(&mut DB::conn(&mut tx), &settings.name, spans).await;
        let (messages, replayed) = advanced.inspect_err(|error| store.notice(error))?;
        let batch = Batch::of(messages);
        if !batch.messages().is_empty() {
            (self.handler)(&mut tx, &batch).await?;
        }
        let (rejected, mut tally) = (batch.rejected.into_inner(), batch.tally.into_inner());
        dead::save(&mut DB::conn(&mut tx), settings, &rejected).await?;
        // After an error that the handler swallowed, PostgreSQL would answer a commit by rolling back in silence.
        DB::conn(&mut tx).script(sql!("SELECT 1")).await?;
        tx.commit().await.map_err(steadfast_store::Error::of_a_commit).inspect_err(|error| store.notice(error))?;
        tally += Tally { duplicates: replayed, dead: rejected.len() as u64, ..Tally::default() };
        Ok(tally)
    }
}

impl<DB: Database, H> std::fmt::Debug for Handling<DB, H> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Handling").field(&self.consumer.settings).finish()
    }
}

/// For work that holds one batch at most, and that no caller waits for.
fn without_limit(name: &str) -> Policy {
    let policy = Policy::with(|settings| {
        (settings.name, settings.attempts, settings.budget, settings.breaker) = (name.into(), u32::MAX, None, None);
        (settings.timeout, settings.deadline, settings.backoff.cap) =
            (Duration::MAX, Duration::MAX, Duration::from_secs(5));
    });
    policy.unwrap_or_default()
}
