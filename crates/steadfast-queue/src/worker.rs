//! Runs the queues of one process.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use sqlx::Pool;
use steadfast::InvalidSetting;
use steadfast_store::Database;
use steadfast_store::internal::Store;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::delivery::Deliver;
use crate::dispatcher::Dispatcher;
use crate::handle::Handle;
use crate::storage::upkeep;
use crate::{Delivery, Error, Outcome, Queue};

/// Delivers the jobs of the queues that it is given, and of no other.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    store: Store,
    queues: Vec<(Arc<Handle>, Result<Deliver, InvalidSetting>)>,
    drain: Duration,
}

impl Worker {
    /// A worker with no queues yet.
    pub fn new<DB: Database>(pool: Pool<DB>) -> Self {
        Self::on(DB::store(pool))
    }

    /// Gives a queue's jobs to `handler`. An attempt that panics or outlasts the queue's timeout has an unknown outcome.
    pub fn handle<F>(self, queue: impl Into<Queue>, handler: impl Fn(Delivery) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        self.deliver(queue.into(), Ok(Arc::new(move |delivery| handler(delivery).map(Into::into).boxed())))
    }

    /// Sends a queue's jobs to their destination, to their URL, or else to the queue's URL.
    pub fn send(self, queue: impl Into<Queue>) -> Self {
        let queue = queue.into();
        let sender = queue.sender();
        self.deliver(queue, sender)
    }

    /// How long a shutdown waits for the attempts under way before it hands their jobs back. Default: 20 s.
    pub fn drain(self, drain: Duration) -> Self {
        Self { drain, ..self }
    }

    /// Works until `shutdown`, and through any outage of the database.
    ///
    /// It fails at the start if a setting is wrong, or if the tables are not current: see [`migrate`](crate::migrate).
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        self.store.require_current().await?;
        self.start(shutdown)?.await;
        Ok(())
    }

    /// As [`run`](Self::run), on a store that is known to be current.
    #[doc(hidden)]
    pub fn start<S: Future<Output = ()>>(
        self,
        shutdown: S,
    ) -> Result<impl Future<Output = ()> + use<S>, InvalidSetting> {
        let (stop, mut running, mut dispatchers) = (CancellationToken::new(), JoinSet::new(), Vec::new());
        for (handle, deliver) in self.queues {
            handle.queue.validate()?;
            dispatchers.push((Dispatcher::new(handle.clone(), deliver?), handle));
        }
        for (dispatcher, handle) in dispatchers {
            let working = dispatcher.run(stop.clone(), self.drain);
            running.spawn(async move {
                tokio::select! {
                    () = working => {}
                    () = upkeep::keep_clean(&handle.store, &handle.queue) => {}
                }
            });
        }
        Ok(async move {
            shutdown.await;
            stop.cancel();
            running.join_all().await;
        })
    }
}

#[doc(hidden)]
impl Worker {
    pub fn on(store: Store) -> Self {
        Self { store, queues: Vec::new(), drain: Duration::from_secs(20) }
    }

    pub fn deliver(mut self, queue: Queue, deliver: Result<Deliver, InvalidSetting>) -> Self {
        let handle = Handle { queue, store: self.store.clone(), wake: Default::default(), live: Default::default() };
        self.queues.push((Arc::new(handle), deliver));
        self
    }

    pub fn handles(&self) -> Vec<Arc<Handle>> {
        self.queues.iter().map(|(handle, _)| handle.clone()).collect()
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.queues.iter().map(|(handle, _)| &handle.queue)).finish()
    }
}
