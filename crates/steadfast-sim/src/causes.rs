//! Counts why a run's calls stopped or waited, and why its requests were sent. A conclusion takes its causes from here.

use steadfast::Stop;

use crate::trace::{RequestKind, Trace, Wait};

/// The requests that reached the service, by their [`RequestKind`].
pub(crate) type Requests = [u64; RequestKind::ALL.len()];

/// The sums for a group of the clients' calls.
#[derive(Clone, Default)]
pub(crate) struct CallGroup {
    pub(crate) calls: u64,
    /// The calls that failed, by their reason.
    pub(crate) stops: Vec<(Stop, u64)>,
    /// The seconds that the calls spent in each [`Wait`].
    pub(crate) seconds: [f64; Wait::ALL.len()],
    /// The calls that spent any time in each [`Wait`].
    pub(crate) waited: [u64; Wait::ALL.len()],
}

impl CallGroup {
    pub(crate) fn add(&mut self, trace: &Trace, stop: Option<Stop>) {
        self.calls += 1;
        for (wait, &seconds) in trace.seconds.iter().enumerate().filter(|(_, seconds)| **seconds > 0.0) {
            self.seconds[wait] += f64::from(seconds);
            self.waited[wait] += 1;
        }
        let Some(stop) = stop.map(|stop| trace.root_cause(stop)) else { return };
        match self.stops.iter_mut().find(|(known, _)| *known == stop) {
            Some((_, count)) => *count += 1,
            None => self.stops.push((stop, 1)),
        }
    }

    pub(crate) fn failures(&self) -> u64 {
        self.stops.iter().map(|(_, count)| count).sum()
    }
}

/// What the guard did with the requests that reached it.
#[derive(Clone, Copy, Default)]
pub(crate) struct GuardCounts {
    pub(crate) queued: u64,
    pub(crate) rejected: u64,
}

/// The counts behind each of a run's figures.
#[derive(Clone, Default)]
pub(crate) struct Causes {
    pub(crate) all_calls: CallGroup,
    /// The calls that took about as long as the median.
    pub(crate) near_p50: CallGroup,
    /// The calls that took about as long as the 99th percentile.
    pub(crate) near_p99: CallGroup,
    /// The calls that failed, were retried or waited, and that ended after the last fault.
    pub(crate) after_fault: CallGroup,
    pub(crate) requests: Requests,
    pub(crate) requests_at_peak: Requests,
    /// The attempts that timed out, on every hop.
    pub(crate) timeouts: u64,
    pub(crate) guard: GuardCounts,
}
