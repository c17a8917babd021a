//! Finds a guard's limit by itself.
//!
//! Limits that follow latency also turn callers away from a service that is merely slow. A guard knows something
//! better: how long callers wait. So it rejects only when callers are giving up and even the fast answers take over
//! half of their patience. The work is then queueing, and the limit becomes capacity × patience ÷ 4.
//!
//! By the time the first caller gives up, a small service under ten times its capacity has taken on ten times that
//! caller's patience in work. So as soon as a queue is seen to grow in the service, further requests wait in the guard.
//! They lose nothing by that, and those whose callers leave never reach the service.

use std::time::Duration;

use super::sample::{Sample, Sampler};
use super::surge::Surge;
use crate::time::Time;

const SHORTEST_SAMPLE: Duration = Duration::from_millis(100);
/// Callers are giving up when so many of the latest 32 did.
const GIVING_UP_AT: u32 = 20;
const SMALLEST_LIMIT: f64 = 2.0;
/// A limit that has turned nobody away for this long is lifted.
const LIFTED_AFTER: Duration = Duration::from_secs(5);
/// A limit is found afresh this often, in case the service has changed by too little to be noticed.
const RENEWED_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    /// There is no limit but the ceiling.
    Open,
    /// The service has all that it can do, and requests over the limit wait their turn.
    Queueing(Queueing),
    /// The service is overloaded, and requests over the limit are rejected.
    Shedding(Shedding),
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Queueing {
    limit: f64,
    since: Time,
    /// The answers a second that seemed to be all that the service can do.
    capacity: f64,
    answers: f64,
}

impl Queueing {
    /// Whether the service has since answered far more than it seemed able to, and more than chance explains.
    fn was_mistaken(&self, now: Time) -> bool {
        let expected = self.capacity * now.since(self.since).as_secs_f64();
        self.answers > expected * 1.5 + expected.sqrt() * 2.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Shedding {
    limit: f64,
    patience: Duration,
    cut_at: Time,
    latency_before_cut: Duration,
    /// The first latency that was measured under the limit.
    latency_after_cut: Option<Duration>,
    rejected_at: Time,
}

impl Shedding {
    /// The latency that the limit aims at. It is far more than a quarter of the patience only for a service that needs
    /// more, which would otherwise be left idle.
    fn target(&self) -> Duration {
        let needed = self.latency_after_cut.unwrap_or_default().mul_f64(1.2);
        needed.clamp(self.patience / 4, self.patience.mul_f64(0.8))
    }
}

/// How full the guard is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    /// The requests that the service has yet to answer.
    pub(super) working: u32,
    /// The requests that wait in the guard.
    pub(super) waiting: usize,
    pub(super) is_at_ceiling: bool,
}

#[derive(Debug)]
pub(super) struct Sizing {
    mode: Mode,
    sampler: Sampler,
    /// The latest two samples, the older first.
    samples: [Sample; 2],
    surge: Surge,
    /// One bit for each of the latest requests, set if its caller gave up.
    gave_up: u32,
    /// How long the callers that gave up had waited, on average.
    pub(super) patience: Option<Duration>,
    /// The service's latency with no queue, as far as that is known.
    usual_latency: Duration,
}

impl Sizing {
    pub(super) fn new() -> Self {
        Self {
            mode: Mode::Open,
            sampler: Sampler::default(),
            samples: Default::default(),
            surge: Surge::default(),
            gave_up: 0,
            patience: None,
            usual_latency: Duration::MAX,
        }
    }

    /// The most requests that the service may be working on, if there is a limit.
    pub(super) fn limit(&self) -> Option<u32> {
        match self.mode {
            Mode::Open => None,
            Mode::Queueing(Queueing { limit, .. }) | Mode::Shedding(Shedding { limit, .. }) => {
                Some(limit.ceil() as u32)
            }
        }
    }

    pub(super) fn is_shedding(&self) -> bool {
        matches!(self.mode, Mode::Shedding(_))
    }

    /// A request that was admitted before this time, and has no answer yet, is hanging and not in a queue: the
    /// service is answering requests that came well after it.
    pub(super) fn overtaken_before(&self) -> Time {
        let [_, Sample { ended, latency: Some(latency), .. }] = self.samples else { return Time::ZERO };
        Time::ZERO + ended.since(Time::ZERO).saturating_sub(latency.saturating_mul(2).max(SHORTEST_SAMPLE))
    }

    pub(super) fn arrived(&mut self, now: Time) {
        self.sampler.arrived(now);
        if matches!(self.mode, Mode::Shedding(shedding) if now.since(shedding.rejected_at) >= LIFTED_AFTER) {
            self.open();
        }
    }

    pub(super) fn rejected(&mut self, now: Time) {
        if let Mode::Shedding(shedding) = &mut self.mode {
            shedding.rejected_at = now;
        }
    }

    pub(super) fn fell_idle(&mut self, now: Time) {
        self.sampler.fell_idle(now);
    }

    pub(super) fn caller_was_answered(&mut self) {
        self.gave_up <<= 1;
    }

    pub(super) fn caller_gave_up(&mut self, waited: Duration, load: Load, now: Time) {
        self.gave_up = self.gave_up << 1 | 1;
        self.patience = Some(self.patience.map_or(waited, |patience| patience / 8 * 7 + waited / 8));
        self.shed_if_overloaded(load, now);
    }

    /// Notes the service's answer to a request that it was given at `admitted`, whether or not the caller still waits.
    pub(super) fn service_answered(&mut self, admitted: Time, load: Load, now: Time) {
        let (counts_from, shortest) = match &mut self.mode {
            Mode::Shedding(shedding) => (shedding.cut_at, shedding.target().max(SHORTEST_SAMPLE)),
            Mode::Queueing(queueing) => {
                // The limit grows by half in each round, in case the service can do more at once.
                queueing.limit += if f64::from(load.working) <= queueing.limit { 0.5 } else { 0.0 };
                queueing.answers += 1.0;
                (Time::ZERO, SHORTEST_SAMPLE)
            }
            Mode::Open => (Time::ZERO, SHORTEST_SAMPLE),
        };
        let latency = (admitted >= counts_from).then(|| now.since(admitted));
        let Some(sample) = self.sampler.answered(latency, shortest, now) else { return };
        self.samples = [self.samples[1], sample];
        self.usual_latency = self.usual_latency.min(sample.latency.unwrap_or(Duration::MAX));
        let has_a_queue = self.surge.shows_a_queue(self.samples);
        match self.mode {
            Mode::Open if has_a_queue => {
                let limit = self.limit_for(sample.latency.unwrap_or_default());
                self.mode = Mode::Queueing(Queueing { limit, since: now, capacity: self.capacity(), answers: 0.0 });
            }
            Mode::Queueing(queueing) if load.waiting == 0 && f64::from(load.working) < queueing.limit => self.open(),
            Mode::Queueing(queueing) if queueing.was_mistaken(now) => self.open(),
            Mode::Shedding(shedding) => self.adjust(shedding, sample, now),
            Mode::Open | Mode::Queueing(_) => {}
        }
        self.shed_if_overloaded(load, now);
    }

    fn open(&mut self) {
        (self.mode, self.surge) = (Mode::Open, Surge::default());
    }

    /// Answers a second, over the latest two samples.
    fn capacity(&self) -> f64 {
        let [older, newer] = self.samples;
        Sample { answers: older.answers + newer.answers, length: older.length + newer.length, ..newer }.throughput()
    }

    /// The limit at which an answer takes this long, by Little's law.
    fn limit_for(&self, latency: Duration) -> f64 {
        (self.capacity() * latency.as_secs_f64()).max(SMALLEST_LIMIT)
    }

    fn are_callers_giving_up(&self) -> bool {
        self.gave_up.count_ones() >= GIVING_UP_AT
    }

    fn shed_if_overloaded(&mut self, load: Load, now: Time) {
        let Some((patience, latency)) = self.patience.zip(self.samples[1].latency) else { return };
        let is_overloaded = match self.mode {
            Mode::Shedding(_) => false,
            _ if !self.are_callers_giving_up() => false,
            Mode::Queueing(_) => true,
            Mode::Open => {
                let is_recent = now.since(self.samples[1].ended) <= patience.max(latency);
                let is_unusual = load.is_at_ceiling || latency > self.usual_latency.saturating_mul(3) / 2;
                // One slow sample may only be the end of a pause, in which nobody could be anything but impatient.
                let is_slow = self.samples.iter().all(|sample| sample.latency > Some(patience / 2));
                is_recent && is_unusual && is_slow
            }
        };
        if is_overloaded {
            self.cut(patience, latency, now);
        }
    }

    fn cut(&mut self, patience: Duration, latency_before_cut: Duration, now: Time) {
        let limit = self.limit_for(patience / 4);
        self.mode = Mode::Shedding(Shedding {
            limit,
            patience,
            cut_at: now,
            latency_before_cut,
            latency_after_cut: None,
            rejected_at: now,
        });
        self.sampler.forget_latencies();
    }

    fn adjust(&mut self, mut shedding: Shedding, sample: Sample, now: Time) {
        if let Some(latency) = sample.latency {
            let is_first = shedding.latency_after_cut.is_none();
            let latency_after_cut = *shedding.latency_after_cut.get_or_insert(latency);
            let is_too_slow = latency > shedding.target().mul_f64(1.5).min(shedding.patience.mul_f64(0.9));
            if is_too_slow && is_first && latency >= shedding.latency_before_cut.mul_f64(0.8) {
                // Less work made it no faster, so it is slow and not overloaded.
                (self.usual_latency, self.gave_up) = (latency, 0);
                return self.open();
            }
            if is_too_slow || now.since(shedding.cut_at) >= RENEWED_AFTER {
                let patience = self.patience.filter(|_| self.are_callers_giving_up()).unwrap_or(shedding.patience);
                return self.cut(patience, latency, now);
            }
            // While more work has not made it slower, it can do more.
            if latency <= latency_after_cut.mul_f64(1.1) {
                shedding.limit *= 1.15;
            }
        }
        shedding.limit = shedding.limit.max(self.limit_for(shedding.patience / 4));
        self.mode = Mode::Shedding(shedding);
    }
}
