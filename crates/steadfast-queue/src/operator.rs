//! What an operator can see of the queues, and do to them.

use std::collections::BTreeMap;

use sqlx::Pool;
use steadfast_store::Database;
use steadfast_store::internal::Store;
use tokio::sync::OnceCell;

use crate::queue::{NAME_RULE, is_name};
use crate::storage::{operator, queue_row};
use crate::{Counts, Error, Filter, JobDetails, Page, State};

const MAX_PAGE: u32 = 100_000;

/// Looks at the queues of a store and changes their jobs, as `steadfast jobs` does. It needs no worker, and what it
/// does holds for every process.
///
/// ```
/// # #[cfg(not(feature = "sqlite"))] fn main() {}
/// # #[cfg(feature = "sqlite")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use steadfast_queue::{Filter, Job, Operator, State, enqueue_on};
/// # // Connections to one database in memory do not wait for each other's locks.
/// # let pool = sqlx::sqlite::SqlitePoolOptions::new().max_connections(1).connect("sqlite::memory:").await?;
/// # steadfast_queue::migrate(&pool).await?;
/// let id = enqueue_on(&mut *pool.acquire().await?, Job::json("sync", &42)?).await?;
///
/// let operator = Operator::new(pool);
/// assert_eq!(operator.list("sync", &State::Waiting.into(), 0, 100).await?.jobs[0].id, id);
/// assert!(operator.cancel("sync", id).await?);
/// operator.redrive("sync", &Filter::with(|filter| filter.status = Some(404))).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Operator {
    store: Store,
    is_checked: OnceCell<()>,
}

/// For a store whose tables are known to be current.
#[doc(hidden)]
impl From<Store> for Operator {
    fn from(store: Store) -> Self {
        Self { store, is_checked: ().into() }
    }
}

impl Operator {
    /// An operator for the queues in this database. It fails while the tables are not current: see
    /// [`migrate`](crate::migrate).
    pub fn new<DB: Database>(pool: Pool<DB>) -> Self {
        Self { store: DB::store(pool), is_checked: OnceCell::new() }
    }

    /// Every queue that has a job or is paused, by name, up to 10,000 pairs of a queue and a state.
    pub async fn counts(&self) -> Result<BTreeMap<String, Counts>, Error> {
        Ok(operator::counts(self.store().await?).await?)
    }

    /// How many of a queue's jobs `filter` takes. To see what a redrive or a purge would do, give it their state.
    pub async fn count(&self, queue: &str, filter: &Filter) -> Result<usize, Error> {
        Ok(operator::count(self.store().await?, queue, filter).await?)
    }

    /// Up to `limit` of the jobs whose ids are above `after`, which is 0 for the first page. A page has room for 1 to
    /// 100,000.
    pub async fn list(&self, queue: &str, filter: &Filter, after: i64, limit: u32) -> Result<Page, Error> {
        Ok(operator::list(self.store().await?, queue, filter, after, limit.clamp(1, MAX_PAGE)).await?)
    }

    /// One job, unless it has been deleted.
    pub async fn job(&self, id: i64) -> Result<Option<JobDetails>, Error> {
        Ok(operator::details(self.store().await?, id).await?)
    }

    /// Makes the dead jobs that `filter` takes wait again, under the same ids and keys, with fresh attempts and age.
    /// Says how many. It works in batches, so after an error some may be waiting already.
    pub async fn redrive(&self, queue: &str, filter: &Filter) -> Result<usize, Error> {
        Ok(operator::redrive(self.store().await?, queue, filter, false).await?)
    }

    /// As [`redrive`](Self::redrive), under new keys, so that a receiver that stored its refusal runs them again.
    pub async fn redrive_with_new_keys(&self, queue: &str, filter: &Filter) -> Result<usize, Error> {
        Ok(operator::redrive(self.store().await?, queue, filter, true).await?)
    }

    /// Deletes jobs for good, and lets those behind them go on. Says how many. A filter with no state takes only dead
    /// jobs, and a running job is never deleted.
    pub async fn purge(&self, queue: &str, filter: &Filter) -> Result<usize, Error> {
        Ok(operator::purge(self.store().await?, queue, filter).await?)
    }

    /// Deletes a job if it is waiting, and says whether it was. If so, no further attempt is made.
    pub async fn cancel(&self, queue: &str, id: i64) -> Result<bool, Error> {
        Ok(self.purge(queue, &Filter { id: Some(id), ..State::Waiting.into() }).await? > 0)
    }

    /// Stops a queue. Attempts under way finish, and jobs can still be added.
    pub async fn pause(&self, queue: &str) -> Result<(), Error> {
        self.set_paused(queue, true).await
    }

    /// Starts a paused queue again.
    pub async fn resume(&self, queue: &str) -> Result<(), Error> {
        self.set_paused(queue, false).await
    }

    async fn store(&self) -> Result<&Store, Error> {
        self.is_checked.get_or_try_init(|| self.store.require_current()).await?;
        Ok(&self.store)
    }

    async fn set_paused(&self, queue: &str, paused: bool) -> Result<(), Error> {
        if paused && !is_name(queue) {
            return Err(steadfast::InvalidSetting::new("queue", NAME_RULE).into());
        }
        Ok(queue_row::pause(self.store().await?, queue, paused).await?)
    }
}
