//! The table sink: a consumer whose handler upserts each message into a user's table.

mod cell;
mod entry;
mod fields;
mod operator;
mod settings;
mod statements;
mod table;
mod write;

use std::sync::Arc;

use parking_lot::Mutex;
use sqlx::Pool;
use steadfast_store::Database;
use steadfast_store::internal::Store;
use tokio_util::sync::CancellationToken;

pub use self::operator::Counts;
pub use self::settings::{Mapping, OnCollision, OnTombstone, Reading, SinkSettings, Source};
use self::table::Table;
use crate::assignment::Assignment;
use crate::consumer::BoxError;
use crate::live::Live;
use crate::{Consumer, Error, lag};

/// One sink, on a database that has steadfast's tables.
pub struct Sink {
    /// Its settings.
    pub settings: SinkSettings,
    store: Store,
    live: Arc<Mutex<Live>>,
}

impl Sink {
    /// A sink that does nothing yet.
    pub fn new(settings: SinkSettings, store: Store) -> Self {
        Self { settings, store, live: Arc::default() }
    }

    /// The same sink, which goes on with the counters of `predecessor`.
    #[must_use]
    pub fn after(self, predecessor: &Self) -> Self {
        Self { live: predecessor.live.clone(), ..self }
    }

    /// Fails unless its table is fit to be written, and its Kafka client can be made. The error says what to change.
    pub async fn check(&self) -> Result<(), BoxError> {
        let mut unconnected = self.settings.consumer.client()?;
        unconnected.remove("bootstrap.servers").remove("group.id");
        drop::<crate::assignment::Client>(unconnected.create_with_context(Assignment::of(&self.settings.consumer))?);
        let checked = async {
            let mut tx = self.store.begin_for(crate::consumer::WRITE_TIMEOUT).await?;
            Table::read(&mut tx.conn(), &self.settings).await?.require_unique_key(&mut tx.conn()).await
        };
        tokio::time::timeout(crate::consumer::WRITE_TIMEOUT, checked).await?
    }

    /// What this process has done.
    pub fn live(&self) -> Live {
        self.live.lock().clone()
    }

    /// Consumes until `stop`, or until its client fails for good. It can then be run again.
    pub async fn run(&self, stop: &CancellationToken) -> Result<(), Error> {
        let consuming = async {
            let _watching = lag::watch(&self.settings.consumer, self.live.clone())?;
            match self.store {
                #[cfg(feature = "sqlite")]
                Store::Sqlite(ref pool, _) => self.consume(pool, stop).await,
                #[cfg(feature = "postgres")]
                Store::Postgres(ref pool) => self.consume(pool, stop).await,
                #[allow(unreachable_patterns)]
                _ => Err(Error::Store(no_such_database().into())),
            }
        };
        consuming.await.inspect_err(|error| {
            let mut live = self.live.lock();
            (live.problem, live.lag) = (Some(error.to_string()), None);
        })
    }

    async fn consume<DB: Database>(&self, pool: &Pool<DB>, stop: &CancellationToken) -> Result<(), Error> {
        let (mut consumer, settings) =
            (Consumer::new(self.settings.consumer.clone(), pool.clone()), self.settings.clone());
        consumer.live = self.live.clone();
        consumer
            .handle(async move |tx, batch| write::batch(&mut DB::conn(tx), &settings, batch).await)
            .run(stop.cancelled())
            .await
    }
}

/// Another crate of the same build can give the store a database that this one lacks.
fn no_such_database() -> sqlx::Error {
    sqlx::Error::Configuration("turn on steadfast-kafka's feature for this database".into())
}
