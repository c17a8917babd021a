//! Describes a worker's lease on a running job, and the fence that protects the job once that lease is lost.

use std::time::Duration;

/// A worker's hold on a job. Every write by a worker names the fence that its claim set, so a worker that has lost its
/// lease changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Hold {
    pub(crate) id: i64,
    pub(crate) fence: i64,
}

/// A running job, with what is needed to decide its next state.
#[derive(Clone, Debug)]
pub(crate) struct Lease {
    pub(crate) hold: Hold,
    /// The present one included.
    pub(crate) attempts: u32,
    pub(crate) last_delay: Duration,
    pub(crate) is_ordered: bool,
    /// When the lease was read, by the database's clock.
    pub(crate) age: Duration,
}
