//! A retry queue and a transactional outbox, on SQLite and PostgreSQL: work that must eventually succeed.
//!
//! A job is a row. Insert it in the transaction that makes it necessary, and it is there exactly when that commits.
//!
//! ```
//! # #[cfg(not(feature = "sqlite"))] fn main() {}
//! # #[cfg(feature = "sqlite")]
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use steadfast_queue::{Job, Outcome, Worker, enqueue};
//!
//! # // Connections to one database in memory do not wait for each other's locks.
//! # let pool = sqlx::sqlite::SqlitePoolOptions::new().max_connections(1).connect("sqlite::memory:").await?;
//! # let (stop, mut stopped) = tokio::sync::mpsc::unbounded_channel();
//! # let shutdown = async move { stopped.recv().await; };
//! steadfast_queue::migrate(&pool).await?;
//!
//! let mut tx = pool.begin().await?;
//! enqueue(&mut tx, Job::json("sync", &[42])?).await?;
//! tx.commit().await?;
//!
//! let worker = Worker::new(pool).handle_json("sync", move |orders: Vec<u32>, _delivery| {
//! #   stop.send(()).unwrap();
//!     async move { Outcome::Done }
//! });
//! worker.run(shutdown).await?;
//! # Ok(()) }
//! ```
//!
//! Delivery is at least once, and every attempt has the same [`Delivery::key`]. Any number of workers may share one
//! database. [`Worker::send`] delivers a queue by HTTP (feature `http`) or SMTP (feature `smtp`) in place of a handler.
//! Either feature turns on rustls with aws-lc, and trusts the system's certificates unless [`Queue::tls`] names others.
//!
//! [`enqueue_all`] adds many jobs at once. An [`Operator`] lists, redrives, pauses and cancels them, and manages the
//! [`Destinations`] that subscribe to [events](Job::event_type). A [`Monitor`] gives a worker's metrics.
//! Each attempt runs in the `tracing` span `job`, with the fields `queue`, `id`, `retry_count`
//! and the job's `traceparent`. [`sqlx`] is the version that these signatures use.
#![cfg_attr(not(all(feature = "http", feature = "smtp")), allow(unused))]

mod activity_log;
mod delivery;
mod destination;
mod dispatcher;
mod enqueue;
mod error;
mod handle;
mod job;
mod listing;
mod operator;
mod queue;
mod scheduler;
#[cfg(test)]
#[cfg(all(feature = "postgres", feature = "sqlite"))]
mod simulation;
mod snapshot;
mod storage;
mod worker;

pub use delivery::{Delivery, Outcome};
pub use destination::change::DestinationChange;
pub use destination::summary::{
    DestinationCounts, DestinationFilter, DestinationState, DestinationSummary, Saved, Tested,
};
pub use enqueue::{enqueue, enqueue_all, enqueue_on};
pub use error::Error;
pub use job::Job;
pub use listing::{Counts, Filter, JobDetails, JobSummary, Page, PastAttempt, State, Wait};
pub use operator::{Changed, Destinations, Operator};
pub use queue::{OnUnknown, Queue};
pub use snapshot::QueueSnapshot;
pub use steadfast::Key;
pub use steadfast_http::TlsFiles;
pub use steadfast_store::{Database, Error as StoreError, migrate, sqlx};
pub use worker::{Monitor, Worker};

/// For the other steadfast crates. Not a promise: it may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::delivery::Deliver;
    pub use crate::delivery::address::redact;
    pub use crate::handle::Handle;
    pub use crate::job::MAX_PAYLOAD;
    pub use crate::queue::{NAME_RULE, is_name};
    pub use crate::scheduler::report::{Ending, Report};
    pub use crate::worker::work;
}
