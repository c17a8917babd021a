//! A queue, as the rest of its process sees it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::Serialize;
use steadfast_store::internal::Store;
use tokio::sync::Notify;

use crate::{Job, Queue};

/// What this process has done in a queue.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Live {
    /// Attempts that ended, by the job's next state: `done`, `retry` or `dead`.
    pub attempts: BTreeMap<&'static str, u64>,
    /// The receivers whose breakers are open.
    pub open_breakers: Vec<String>,
}

/// A queue, as the rest of its process sees it.
pub struct Handle {
    /// Its settings.
    pub queue: Queue,
    pub(crate) store: Store,
    pub(crate) wake: Notify,
    pub(crate) live: Mutex<Live>,
}

impl Handle {
    /// Adds a job, and returns once it is on disk.
    pub async fn add(&self, job: Job) -> Result<i64, crate::Error> {
        job.add(&self.store, &self.queue).await.inspect(|_| self.wake.notify_one())
    }

    /// What this process has done.
    pub fn live(&self) -> Live {
        self.live.lock().clone()
    }
}
