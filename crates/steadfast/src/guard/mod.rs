//! The rules of a guard: which of the requests to a server go on, which wait their turn, and which are rejected.
//!
//! Most servers work on after their caller has left. So a request keeps its slot until the service has answered it,
//! and whoever drives a request reports the caller's leaving and the service's answer apart.

mod retry_counts;
mod sample;
mod sizing;
mod surge;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use self::retry_counts::RetryCounts;
use self::sizing::{Load, Sizing};
use crate::Verdict;
use crate::hold::Place;
use crate::time::Time;
use crate::verdict::Health;

/// The least time between the requests that go in over the limit to find out whether abandoned ones merely hang.
const SHORTEST_PROBE_GAP: Duration = Duration::from_secs(1);

/// A guard's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardSize {
    /// So many requests at once.
    Fixed(u32),
    /// It finds its own.
    Automatic,
}

impl GuardSize {
    /// The most requests that a guard that sizes itself has under way or waiting.
    pub const CEILING: u32 = 1024;
    /// Beyond those, the most that it leaves with the service after their callers have gone.
    const HANGING: u32 = 4096;

    /// The most requests that the service can have from it.
    pub fn most_requests(self) -> u32 {
        match self {
            Self::Fixed(limit) => limit,
            Self::Automatic => Self::CEILING + Self::HANGING,
        }
    }
}

/// Why a request is turned away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// This replica is full, and another may not be.
    Busy,
    /// The other replicas are full too, so the caller should not retry.
    Overloaded,
}

impl Rejection {
    /// What it means to the caller.
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Busy => Verdict::REFUSED.with_health(Health::Declined),
            Self::Overloaded => Verdict::DONT_RETRY,
        }
    }
}

/// Whether a request may go to the service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Yes.
    Admitted,
    /// Not yet. It asks again when it is woken.
    Waiting,
    /// No.
    Rejected(Rejection),
}

/// One request's way through a guard.
#[derive(Debug)]
pub struct Visit {
    place: Place,
    arrived: Time,
    stage: Stage,
    caller_left: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Waiting,
    Working {
        since: Time,
    },
    /// The response's body is on its way.
    Answered,
    Rejected(Rejection),
}

impl Visit {
    /// The name by which it is woken.
    pub fn place(&self) -> Place {
        self.place
    }

    /// Whether it was waiting when it last asked.
    pub fn is_waiting(&self) -> bool {
        self.stage == Stage::Waiting
    }
}

/// The state of one guard.
#[derive(Debug)]
pub struct GuardRules {
    ceiling: u32,
    sizing: Option<Box<Sizing>>,
    /// The requests that the service has yet to answer, apart from those that are known to hang.
    working: u32,
    /// The responses whose bodies are on their way.
    streaming: u32,
    /// Those of `working` whose callers have left, by their time of admission.
    abandoned: BTreeSet<(Time, Place)>,
    /// The abandoned requests that are known to hang. They are no load on the service.
    hanging: u32,
    waiting: BTreeSet<Place>,
    /// What has become of waiting requests, until they come to hear of it.
    decided: BTreeMap<Place, Stage>,
    to_wake: Vec<Place>,
    places: Place,
    /// When the service last answered an abandoned request or was probed, unless it has passed over one since.
    heard_at: Option<Time>,
    retry_counts: RetryCounts,
    /// The requests let through.
    pub admitted: u64,
    /// The requests rejected as [`Rejection::Busy`].
    pub busy: u64,
    /// The requests rejected as [`Rejection::Overloaded`].
    pub overloaded: u64,
}

impl GuardRules {
    /// A guard with every slot free.
    pub fn new(size: GuardSize) -> Self {
        let (ceiling, sizing) = match size {
            GuardSize::Fixed(limit) => (limit, None),
            GuardSize::Automatic => (GuardSize::CEILING, Some(Box::new(Sizing::new()))),
        };
        Self {
            ceiling,
            sizing,
            working: 0,
            streaming: 0,
            abandoned: BTreeSet::new(),
            hanging: 0,
            waiting: BTreeSet::new(),
            decided: BTreeMap::new(),
            to_wake: Vec::new(),
            places: Place::default(),
            heard_at: None,
            retry_counts: RetryCounts::default(),
            admitted: 0,
            busy: 0,
            overloaded: 0,
        }
    }

    /// The present limit.
    pub fn limit(&self) -> u32 {
        self.own_limit().map_or(self.ceiling, |limit| limit.min(self.ceiling))
    }

    /// The requests that have a slot.
    pub fn in_flight(&self) -> u32 {
        self.working + self.streaming
    }

    /// The requests that wait for one.
    pub fn waiting(&self) -> u32 {
        self.waiting.len() as u32
    }

    /// The requests of the last 10 s whose retry count was 0, 1, 2, and more.
    pub fn retry_counts(&mut self, now: Time) -> [u64; 4] {
        self.retry_counts.histogram(now)
    }

    /// Counts a request by its retry count, whatever becomes of it.
    pub fn count(&mut self, retry_count: u64, now: Time) {
        self.retry_counts.record(now, retry_count);
    }

    /// Takes in a request. `extra` raises the limit, for requests that will only wait in a hold behind the guard.
    pub fn arrive(&mut self, extra: u32, now: Time) -> Result<Visit, Rejection> {
        self.sizing.iter_mut().for_each(|sizing| sizing.arrived(now));
        self.decide_waiting(now);
        let is_full = self.in_flight() + self.waiting() >= self.ceiling.saturating_add(extra);
        let is_over_limit = extra == 0 && self.own_limit().is_some_and(|limit| self.working >= limit);
        let place = self.places.take();
        let stage = if !(is_full || is_over_limit) || self.take_probe(now) {
            self.admit(now)
        } else if is_full || self.is_shedding() {
            return Err(self.reject(now));
        } else {
            self.waiting.insert(place);
            Stage::Waiting
        };
        Ok(Visit { place, arrived: now, stage, caller_left: false })
    }

    /// Whether a request may go to the service yet.
    pub fn progress(&mut self, visit: &mut Visit) -> Progress {
        if visit.is_waiting() {
            visit.stage = self.decided.remove(&visit.place).unwrap_or(Stage::Waiting);
        }
        match visit.stage {
            Stage::Waiting => Progress::Waiting,
            Stage::Working { .. } | Stage::Answered => Progress::Admitted,
            Stage::Rejected(rejection) => Progress::Rejected(rejection),
        }
    }

    /// Notes that a request's caller has hung up, or has run out of time, before the service answered.
    pub fn caller_left(&mut self, visit: &mut Visit, now: Time) {
        self.progress(visit);
        let is_unanswered = matches!(visit.stage, Stage::Waiting | Stage::Working { .. });
        if !is_unanswered || std::mem::replace(&mut visit.caller_left, true) {
            return;
        }
        let load = self.load();
        let Some(sizing) = &mut self.sizing else { return };
        sizing.caller_gave_up(now.since(visit.arrived), load, now);
        if let Stage::Working { since } = visit.stage {
            if self.abandoned.is_empty() {
                self.heard_at = Some(now);
            }
            self.abandoned.insert((since, visit.place));
            self.write_off_hanging();
        }
        self.decide_waiting(now);
    }

    /// Whether one more request may stay with the service after its caller has left.
    pub fn can_keep_abandoned(&self) -> bool {
        self.hanging < GuardSize::HANGING - GuardSize::CEILING
    }

    /// Notes the service's answer. The request keeps its slot until it [leaves](Self::leave).
    pub fn answered(&mut self, visit: &mut Visit, now: Time) {
        let Stage::Working { since } = visit.stage else { return };
        self.stop_working(visit, since, now);
        visit.stage = Stage::Answered;
        self.streaming += 1;
        let load = self.load();
        let Some(sizing) = &mut self.sizing else { return };
        if visit.caller_left {
            self.heard_at = Some(now);
        } else {
            sizing.caller_was_answered();
            self.heard_at.take_if(|_| self.abandoned.first().is_some_and(|&(oldest, _)| oldest < since));
        }
        sizing.service_answered(since, load, now);
        self.write_off_hanging();
        self.decide_waiting(now);
    }

    /// Frees whatever a request has. `now` is asked only if the time matters.
    pub fn leave(&mut self, visit: &mut Visit, now: impl FnOnce() -> Time) {
        self.progress(visit);
        match std::mem::replace(&mut visit.stage, Stage::Rejected(Rejection::Busy)) {
            Stage::Answered => self.streaming -= 1,
            Stage::Waiting => drop(self.waiting.remove(&visit.place)),
            Stage::Working { since } => {
                let now = now();
                self.stop_working(visit, since, now);
                self.decide_waiting(now);
            }
            Stage::Rejected(_) => {}
        }
    }

    /// The waiting requests that should ask again now.
    pub fn woken(&mut self) -> Vec<Place> {
        std::mem::take(&mut self.to_wake)
    }

    fn own_limit(&self) -> Option<u32> {
        self.sizing.as_ref()?.limit()
    }

    fn is_shedding(&self) -> bool {
        self.sizing.as_ref().is_some_and(|sizing| sizing.is_shedding())
    }

    fn load(&self) -> Load {
        let is_at_ceiling = self.in_flight() + self.waiting() >= self.ceiling - self.ceiling / 10;
        Load { working: self.working, waiting: self.waiting.len(), is_at_ceiling }
    }

    fn admit(&mut self, now: Time) -> Stage {
        self.working += 1;
        self.admitted += 1;
        Stage::Working { since: now }
    }

    fn reject(&mut self, now: Time) -> Rejection {
        self.sizing.iter_mut().for_each(|sizing| sizing.rejected(now));
        if self.retry_counts.is_overloaded(now) {
            self.overloaded += 1;
            return Rejection::Overloaded;
        }
        self.busy += 1;
        Rejection::Busy
    }

    /// When abandoned requests fill the slots and none is being answered, one more goes in now and then. Its answer
    /// shows that they hang, and that the service is free.
    fn take_probe(&mut self, now: Time) -> bool {
        let gap = self.sizing.as_ref().and_then(|sizing| sizing.patience).unwrap_or_default().max(SHORTEST_PROBE_GAP);
        let is_due = self.abandoned.len() > self.working as usize / 2
            && self.working + self.hanging < GuardSize::Automatic.most_requests()
            && self.heard_at.is_none_or(|heard_at| now.since(heard_at) >= gap);
        if is_due {
            self.heard_at = Some(now);
        }
        is_due
    }

    fn stop_working(&mut self, visit: &Visit, since: Time, now: Time) {
        if visit.caller_left && self.sizing.is_some() && !self.abandoned.remove(&(since, visit.place)) {
            self.hanging -= 1;
            return;
        }
        self.working -= 1;
        if let (0, Some(sizing)) = (self.working + self.waiting(), &mut self.sizing) {
            sizing.fell_idle(now);
        }
    }

    /// Stops counting the abandoned requests that the service has passed over, or a tenth of requests that hang would
    /// soon take every slot.
    fn write_off_hanging(&mut self) {
        while let (Some(&(since, _)), Some(sizing)) = (self.abandoned.first(), &self.sizing)
            && since < sizing.overtaken_before()
        {
            self.abandoned.pop_first();
            self.working -= 1;
            self.hanging += 1;
        }
    }

    /// Admits the waiting requests for which there is room, oldest first. Under overload, it rejects the rest.
    fn decide_waiting(&mut self, now: Time) {
        while let Some(&place) = self.waiting.first() {
            let stage = match self.is_shedding() {
                true => Stage::Rejected(self.reject(now)),
                false if self.working < self.limit() => self.admit(now),
                false => return,
            };
            self.waiting.remove(&place);
            self.decided.insert(place, stage);
            self.to_wake.push(place);
        }
    }
}
