//! The endpoints of one dependency, and the choice between them.

use crate::breaker::{Breaker, BreakerSettings, BreakerState, Surroundings};
use crate::time::Time;

/// Names an endpoint to whoever knows how to reach it. A dependency starts with the one endpoint 0.
pub type EndpointId = u64;

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) id: EndpointId,
    pub(crate) breaker: Option<Breaker>,
    pub(crate) in_flight: u32,
    pub(crate) answered_at: Time,
    pub(crate) attempts: u64,
    pub(crate) faults: u64,
    pub(crate) openings: u64,
}

impl Endpoint {
    fn new(id: EndpointId, breaker: Option<BreakerSettings>) -> Self {
        let breaker = breaker.map(Breaker::new);
        Self { id, breaker, in_flight: 0, answered_at: Time::ZERO, attempts: 0, faults: 0, openings: 0 }
    }

    pub(crate) fn state(&self) -> BreakerState {
        self.breaker.as_ref().map_or(BreakerState::Closed, Breaker::state)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state() == BreakerState::Closed
    }

    pub(crate) fn admits_at(&self) -> Time {
        self.breaker.as_ref().map_or(Time::ZERO, Breaker::admits_at)
    }
}

#[derive(Debug)]
pub(crate) struct Endpoints {
    pub(crate) all: Vec<Endpoint>,
    /// Retries take turns apart from first attempts. Otherwise a failing endpoint's retry would use up a good
    /// endpoint's turn, and the failing one would get more than its share of calls.
    next_first: usize,
    next_retry: usize,
}

impl Endpoints {
    pub(crate) fn new(breaker: Option<BreakerSettings>) -> Self {
        Self { all: vec![Endpoint::new(0, breaker)], next_first: 0, next_retry: 0 }
    }

    /// Makes `ids` the endpoints. Those that stay keep their state.
    pub(crate) fn replace(&mut self, ids: &[EndpointId], breaker: Option<BreakerSettings>) {
        self.all.retain(|endpoint| ids.contains(&endpoint.id));
        for &id in ids {
            if self.get(id).is_none() {
                self.all.push(Endpoint::new(id, breaker));
            }
        }
    }

    pub(crate) fn get(&mut self, id: EndpointId) -> Option<&mut Endpoint> {
        self.all.iter_mut().find(|endpoint| endpoint.id == id)
    }

    pub(crate) fn choose_first(&mut self, now: Time) -> Option<&mut Endpoint> {
        let index = take_turn(&self.all, &mut self.next_first, |endpoint| endpoint.admits_at() <= now)?;
        self.all.get_mut(index)
    }

    /// A retry is never a probe. It avoids the endpoints in `tried`, the latest first, if it can.
    pub(crate) fn choose_retry(&mut self, tried: &[Option<EndpointId>]) -> Option<&mut Endpoint> {
        let index = (0..=tried.len()).rev().find_map(|avoided| {
            let fits = |endpoint: &Endpoint| endpoint.is_closed() && !tried[..avoided].contains(&Some(endpoint.id));
            take_turn(&self.all, &mut self.next_retry, fits)
        })?;
        self.all.get_mut(index)
    }

    pub(crate) fn around(&mut self, id: EndpointId, budget_spent: bool, now: Time) -> Surroundings {
        let mut around = Surroundings { budget_spent, ..Surroundings::default() };
        for peer in self.all.iter_mut().filter(|peer| peer.id != id).filter_map(|peer| peer.breaker.as_mut()) {
            if peer.is_healthy(now) {
                around.healthy_peer = true;
                around.answering_peer |= peer.is_calm();
            }
        }
        around
    }
}

/// Round robin that skips an endpoint on which attempts pile up, long before their timeouts tell its breaker.
fn take_turn(all: &[Endpoint], next: &mut usize, fits: impl Fn(&Endpoint) -> bool) -> Option<usize> {
    let least_busy = all.iter().filter(|endpoint| fits(endpoint)).map(|endpoint| endpoint.in_flight).min()?;
    let most = least_busy.saturating_mul(2).saturating_add(4);
    let index = (0..all.len()).map(|i| (*next + i) % all.len()).find(|&i| fits(&all[i]) && all[i].in_flight <= most)?;
    *next = index + 1;
    Some(index)
}
