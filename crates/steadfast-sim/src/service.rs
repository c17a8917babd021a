//! The service at the bottom: it takes requests in order, at its capacity, and fails as the timeline says.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use steadfast::Verdict;
use steadfast::internal::{EndpointId, Health, InFlight, RetryCounts, Rng, Time};

use crate::{Fault, Scenario};

/// A rejection is quick, but a retry at once must still move the clock.
const REJECTION: Duration = Duration::from_millis(1);

pub(crate) struct Service<'a> {
    scenario: &'a Scenario,
    rng: Rng,
    /// When it will have got through the requests that it holds.
    free_at: Time,
    /// When each of those is answered.
    held: BinaryHeap<Reverse<Time>>,
    guard: Option<(InFlight, RetryCounts)>,
}

impl<'a> Service<'a> {
    pub(crate) fn new(scenario: &'a Scenario, guard: Option<u32>, rng: Rng) -> Self {
        let guard = guard.map(|limit| (InFlight::new(limit), RetryCounts::default()));
        Self { scenario, rng, free_at: Time::ZERO, held: BinaryHeap::new(), guard }
    }

    /// When a request that arrives now is answered, and how.
    pub(crate) fn request(&mut self, now: Time, endpoint: EndpointId, retry_count: u32) -> (Time, Verdict) {
        while self.held.peek().is_some_and(|&Reverse(answered)| answered <= now) {
            self.held.pop();
            self.guard.iter().for_each(|(in_flight, _)| in_flight.leave());
        }
        let fault = self.faults(now).find(|fault| fault.endpoints.is_none_or(|hit| endpoint < hit.into()));
        let latency = fault.and_then(|fault| fault.latency).unwrap_or(self.scenario.latency);
        if fault.is_some_and(|fault| self.rng.f64() < fault.errors) {
            return (now + latency, Verdict::TRANSIENT);
        }
        if self.held.len() >= self.scenario.backlog as usize {
            return (now + REJECTION, Verdict::TRANSIENT);
        }
        if let Some((in_flight, counts)) = &mut self.guard {
            counts.record(now, retry_count.into());
            if !in_flight.enter() {
                let busy = Verdict::REFUSED.with_health(Health::Declined);
                return (now + REJECTION, if counts.is_overloaded(now) { Verdict::DONT_RETRY } else { busy });
            }
        }
        self.free_at = self.work_from(self.free_at.max(now));
        self.held.push(Reverse(self.free_at + latency));
        (self.free_at + latency, Verdict::SUCCESS)
    }

    fn faults(&self, now: Time) -> impl Iterator<Item = &'a Fault> + use<'a> {
        self.scenario.faults.iter().rev().filter(move |it| Time::ZERO + it.from <= now && now < Time::ZERO + it.to)
    }

    /// When one request's work ends, at whatever capacity holds from moment to moment.
    fn work_from(&self, mut start: Time) -> Time {
        let mut left = 1.0;
        loop {
            let fault = self.faults(start).find(|it| it.endpoints.is_none());
            let capacity = fault.and_then(|it| it.capacity).unwrap_or(self.scenario.capacity);
            let end = start + Duration::try_from_secs_f64(left / capacity).unwrap_or(Duration::MAX);
            let changes = self.scenario.faults.iter().flat_map(|it| [it.from, it.to]).map(|at| Time::ZERO + at);
            let Some(change) = changes.filter(|&at| start < at && at < end).min() else { return end };
            (left, start) = ((left - capacity * change.since(start).as_secs_f64()).max(f64::MIN_POSITIVE), change);
        }
    }
}
