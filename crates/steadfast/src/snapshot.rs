//! What a policy has done, for metrics.

use crate::dependency::Dependency;
use crate::time::Time;
use crate::{BreakerState, Stop};

/// A policy's counters and state at one moment. Counters only grow.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Snapshot {
    /// Calls that ended: in success, with a stop, or cancelled.
    pub calls: u64,
    /// The attempts that those calls made.
    pub attempts: u64,
    /// Those of the attempts that were retries.
    pub retries: u64,
    /// The attempts whose retry count was 0, 1, 2, and more.
    pub retry_counts: [u64; 4],
    /// Calls that succeeded.
    pub successes: u64,
    /// Calls that succeeded on a retry.
    pub saved: u64,
    /// Calls that their callers dropped.
    pub cancelled: u64,
    /// Calls under way.
    pub in_flight: u32,
    /// The retries that the budget would grant now, if there is a budget.
    pub budget_left: Option<u64>,
    /// Each endpoint.
    pub endpoints: Vec<EndpointSnapshot>,
    stops: [u64; Stop::ALL.len()],
}

/// One endpoint's counters and state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EndpointSnapshot {
    #[doc(hidden)]
    pub id: u64,
    /// Its breaker's state.
    pub breaker: BreakerState,
    /// Attempts that ended.
    pub attempts: u64,
    /// Attempts that ended in a fault.
    pub faults: u64,
    /// The times its breaker went from closed to open.
    pub openings: u64,
}

impl Snapshot {
    /// The calls that stopped, for each reason.
    pub fn stops(&self) -> impl Iterator<Item = (Stop, u64)> + use<> {
        Stop::ALL.into_iter().zip(self.stops)
    }

    pub(crate) fn count_successes(&mut self, calls: u64, attempts_each: u32) {
        self.count(calls, attempts_each);
        self.successes += calls;
        self.saved += if attempts_each > 1 { calls } else { 0 };
    }

    pub(crate) fn count_stop(&mut self, stop: Stop, attempts: u32) {
        self.count(1, attempts);
        self.stops[stop as usize] += 1;
    }

    pub(crate) fn count_cancelled(&mut self, attempts: u32) {
        self.count(1, attempts);
        self.cancelled += 1;
    }

    fn count(&mut self, calls: u64, attempts_each: u32) {
        self.calls += calls;
        self.attempts += calls * u64::from(attempts_each);
        self.retries += calls * u64::from(attempts_each.saturating_sub(1));
        for (count, earlier) in self.retry_counts.iter_mut().zip(0..) {
            let made = attempts_each.saturating_sub(earlier);
            *count += calls * u64::from(if earlier < 3 { made.min(1) } else { made });
        }
    }

    pub(crate) fn with_state(&self, dependency: &mut Dependency, in_flight: u32, now: Time) -> Snapshot {
        let endpoints = dependency.endpoints.all.iter().map(|endpoint| EndpointSnapshot {
            id: endpoint.id,
            breaker: endpoint.state(),
            attempts: endpoint.attempts,
            faults: endpoint.faults,
            openings: endpoint.openings,
        });
        let budget_left = dependency.budget.as_mut().map(|budget| budget.left(now));
        Snapshot { in_flight, budget_left, endpoints: endpoints.collect(), ..*self }
    }
}
