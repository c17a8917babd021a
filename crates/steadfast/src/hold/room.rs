//! The waiting room: the calls in a hold, in their order of arrival and of fitness to be a probe.

use std::collections::{BTreeMap, BTreeSet};

use crate::Stop;
use crate::place::Place;
use crate::time::Time;

/// What a call stands to lose as a probe that gets an "unavailable" answer. The least comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stake {
    /// One of several attempts.
    SpareAttempt,
    /// The call, which is not safe to repeat. It would fail as it would have with no hold.
    WholeCall,
    /// The call, which has failed before and needs its last attempt for the dependency's return.
    LastChance,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiter {
    pub(crate) stake: Stake,
    /// How often it has been a probe, so that waiters take turns.
    pub(crate) probes: u32,
    pub(crate) deadline: Time,
}

/// Why a call's wait is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Summons {
    /// It asks on behalf of all. An in-flight slot has been taken for it.
    Probe,
    /// The dependency is back and it is this call's turn. An in-flight slot has been taken for it.
    Released,
    /// The hold is over, and the ordinary rules apply to it.
    Resumed,
    Dismissed(Stop),
}

#[derive(Debug, Default)]
pub(super) struct Room {
    waiting: BTreeMap<Place, Waiter>,
    by_fitness: BTreeSet<(Stake, u32, Place)>,
    /// The calls whose wait is over, until they come to hear of it.
    summoned: BTreeMap<Place, Summons>,
    to_wake: Vec<Place>,
    /// The oldest waiter keeps time for all, so a hold needs no task. This is when it has been told to wake.
    alarm: Option<(Place, Time)>,
}

impl Room {
    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn is_deserted(&self) -> bool {
        self.waiting.is_empty() && self.summoned.is_empty()
    }

    pub(super) fn enter(&mut self, place: Place, waiter: Waiter) {
        self.waiting.insert(place, waiter);
        self.by_fitness.insert((waiter.stake, waiter.probes, place));
    }

    /// Takes a call out, and gives its summons if it had one.
    pub(super) fn leave(&mut self, place: Place) -> Option<Summons> {
        if let Some(waiter) = self.waiting.remove(&place) {
            self.by_fitness.remove(&(waiter.stake, waiter.probes, place));
        }
        self.alarm.take_if(|(keeper, _)| *keeper == place);
        self.summoned.remove(&place)
    }

    pub(super) fn is_summoned(&self, place: Place) -> bool {
        self.summoned.contains_key(&place)
    }

    pub(super) fn oldest(&self) -> Option<Place> {
        self.waiting.keys().next().copied()
    }

    pub(super) fn oldest_deadline(&self) -> Option<Time> {
        self.waiting.values().next().map(|waiter| waiter.deadline)
    }

    pub(super) fn fittest(&self) -> Option<(Place, Waiter)> {
        let &(_, _, place) = self.by_fitness.first()?;
        Some((place, *self.waiting.get(&place)?))
    }

    pub(super) fn summon(&mut self, place: Place, summons: Summons) {
        self.leave(place);
        self.summoned.insert(place, summons);
        self.to_wake.push(place);
    }

    pub(super) fn summon_all(&mut self, summons: Summons) {
        while let Some(place) = self.oldest() {
            self.summon(place, summons);
        }
    }

    /// Makes sure that the oldest waiter wakes by `due`.
    pub(super) fn set_alarm(&mut self, due: Time, now: Time) {
        let Some(oldest) = self.oldest() else { return };
        if !self.alarm.is_some_and(|(keeper, at)| keeper == oldest && now < at && at <= due) {
            self.alarm = Some((oldest, due));
            self.to_wake.push(oldest);
        }
    }

    /// When this waiter must wake for the sake of all, if it keeps time.
    pub(super) fn alarm_of(&self, place: Place) -> Option<Time> {
        self.alarm.filter(|&(keeper, _)| keeper == place).map(|(_, at)| at)
    }

    pub(super) fn take_woken(&mut self) -> Vec<Place> {
        std::mem::take(&mut self.to_wake)
    }
}
