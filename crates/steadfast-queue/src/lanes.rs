//! Each receiver's breaker, and its share of a queue's concurrency. Pure: time and randomness come in as arguments.
//!
//! A lane may take a slot only while it holds fewer than are free. So one that hangs holds half at most, a second holds
//! half of the rest, and there is room for the others long before any timeout tells a breaker.
//!
//! A lane that has the queue to itself may take every slot. If it then hangs, what it holds beyond half is not counted
//! against a newcomer.

use std::collections::HashMap;
use std::time::Duration;

use steadfast::internal::{Breaker, Health, Rng, Surroundings, Time};
use steadfast::{BreakerSettings, BreakerState};

const MAX_LANES: usize = 16_384;
/// A lane has the queue to itself when no other has had work for this long.
const ALONE_AFTER: Duration = Duration::from_secs(60);
const HANGING_AFTER: Duration = Duration::from_millis(500);

struct Lane {
    breaker: Breaker,
    running: u32,
    /// When an attempt last ended, or the first of those running began.
    moved_at: Time,
}

pub(crate) struct Lanes {
    concurrency: u32,
    lanes: HashMap<String, Lane>,
    latest: Option<String>,
    shared_until: Time,
}

impl Lanes {
    pub(crate) fn new(concurrency: u32) -> Self {
        Self { concurrency, lanes: HashMap::new(), latest: None, shared_until: Time::ZERO }
    }

    /// How many jobs each of the lanes that have work may start, `allowance` at most in all.
    pub(crate) fn share(&mut self, wanting: &[&str], mut allowance: u32, now: Time) -> Vec<u32> {
        for &name in wanting {
            if self.latest.replace(name.into()).is_some_and(|latest| latest != name) {
                self.shared_until = now + ALONE_AFTER;
            }
        }
        let (alone, half) = (now >= self.shared_until, self.concurrency / 2);
        let counted = |lane: &Lane| {
            if !alone && half > 0 && now.since(lane.moved_at) >= HANGING_AFTER {
                lane.running.min(self.concurrency - half)
            } else {
                lane.running
            }
        };
        let running: u32 = self.lanes.values().map(|lane| lane.running).sum();
        let mut free = self.concurrency.saturating_sub(self.lanes.values().map(counted).sum());
        allowance = allowance.min((self.concurrency + half).saturating_sub(running));
        let limits = wanting.iter().map(|&name| match self.lanes.get(name) {
            None => (0, u32::MAX),
            Some(lane) if lane.breaker.state() == BreakerState::Closed => (lane.running, u32::MAX),
            Some(lane) => (lane.running, (lane.breaker.admits_at() <= now).into()),
        });
        let (limits, mut grants): (Vec<_>, _) = (limits.collect(), vec![0; wanting.len()]);
        loop {
            let before = free;
            for (grant, &(running, most)) in grants.iter_mut().zip(&limits) {
                if free > 0 && allowance > 0 && *grant < most && (alone || running + *grant < free) {
                    (*grant, free, allowance) = (*grant + 1, free - 1, allowance - 1);
                }
            }
            if free == before {
                return grants;
            }
        }
    }

    pub(crate) fn start(&mut self, name: &str, now: Time) {
        if self.lanes.len() >= MAX_LANES && !self.lanes.contains_key(name) {
            self.lanes.retain(|_, lane| lane.running > 0);
        }
        let lane = self.lanes.entry(name.into()).or_insert_with(|| {
            let mut settings = BreakerSettings::default();
            settings.open_max = Duration::from_secs(60);
            Lane { breaker: Breaker::new(settings), running: 0, moved_at: now }
        });
        if lane.running == 0 {
            lane.moved_at = now;
        }
        lane.running += 1;
        lane.breaker.start(now);
    }

    pub(crate) fn end(&mut self, name: &str, started: Time, health: Health, now: Time, rng: &mut Rng) {
        let Some(lane) = self.lanes.get_mut(name) else { return };
        (lane.running, lane.moved_at) = (lane.running.saturating_sub(1), now);
        lane.breaker.record(started, health, Surroundings::default(), now, rng);
        if lane.running == 0 && lane.breaker.is_calm() {
            self.lanes.remove(name);
        }
    }

    /// The lanes whose breakers are not closed.
    pub(crate) fn open(&self) -> impl Iterator<Item = &str> {
        self.lanes
            .iter()
            .filter(|(_, lane)| lane.breaker.state() != BreakerState::Closed)
            .map(|(name, _)| name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(lanes: &mut Lanes, wanting: &[&str], millis: u64) -> Vec<u32> {
        let now = Time::ZERO + Duration::from_millis(millis);
        let grants = lanes.share(wanting, u32::MAX, now);
        wanting.iter().zip(&grants).for_each(|(name, &grant)| (0..grant).for_each(|_| lanes.start(name, now)));
        grants
    }

    #[test]
    fn lanes_that_hang_leave_room_for_the_next() {
        let mut lanes = Lanes::new(32);
        assert_eq!((fill(&mut lanes, &["a"], 0), fill(&mut lanes, &["a", "b"], 499)), (vec![32], vec![0, 0]));
        assert_eq!(
            (fill(&mut lanes, &["a", "b"], 500), fill(&mut lanes, &["a", "b", "c"], 2000)),
            (vec![0, 8], vec![0, 0, 4])
        );
    }

    #[test]
    fn lanes_with_work_together_share_evenly_within_the_concurrency() {
        assert_eq!(fill(&mut Lanes::new(32), &["a", "b", "c"], 0), [8, 8, 8]);
        assert_eq!(fill(&mut Lanes::new(1), &["a", "b"], 0), [1, 0]);
    }
}
