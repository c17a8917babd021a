//! What can go wrong in the queue.

use steadfast::InvalidSetting;

/// A job could not be added, or a worker could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job is wrong, and this says how.
    #[error("{0}")]
    InvalidJob(String),
    /// The payload is over 10 MiB.
    #[error("the payload is over 10 MiB; store it elsewhere and send a reference")]
    TooLarge,
    /// The queue has a job with this idempotency key and another payload or receiver.
    #[error("this key was used for a different job; use a new key for each")]
    KeyReused,
    /// A queue's setting is wrong.
    #[error(transparent)]
    InvalidSetting(#[from] InvalidSetting),
    /// The database failed.
    #[error(transparent)]
    Store(#[from] steadfast_store::Error),
}
