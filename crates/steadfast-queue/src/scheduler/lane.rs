//! What a worker knows of one receiver: its breaker, the probes that close it, and whose fault its refusals are.
//!
//! A job that keeps failing must not speak for its destination. So while the breaker is open, its probes take the job
//! that has failed least, and a job that has never been tried probes on a faster clock of its own.

use std::time::Duration;

use steadfast::internal::{Breaker, Health, Rng, Surroundings, Time};
use steadfast::{BreakerSettings, BreakerState};

use super::plan::Pick;
use super::report::{Ending, Report};

/// The longest wait between the breaker's probes.
pub(crate) const OPEN_MAX: Duration = Duration::from_secs(60);
/// The wait between probes with untried jobs doubles from the first of these to the second.
const UNTRIED_WAIT: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));
/// From this many failures in a row, a lane shares its slots with the other ailing lanes.
const AILING_AFTER: u32 = 3;
/// This many refusals with no delivery between them are the destination's fault.
const LONG_RUN: u32 = 5;
/// For how long a refusal waits for its neighbours' answers.
pub(super) const EVIDENCE_TIME: Duration = Duration::from_secs(1);

/// One attempt, as its lane knows it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Attempt {
    pub(super) pick: Pick,
    pub(super) started: Time,
}

pub(super) struct Lane {
    pub(super) running: u32,
    /// When an attempt last ended, or the first of those running began.
    pub(super) moved_at: Time,
    /// Why the lane's jobs wait, while that is the destination's fault.
    pub(super) problem: Option<String>,
    breaker: Breaker,
    failures_in_a_row: u32,
    probes: Probes,
    refusals: Refusals,
}

#[derive(Default)]
struct Probes {
    /// Every other probe of the breaker takes the oldest job, so that jobs past `max_age` end during an outage too.
    takes_oldest: bool,
    has_no_untried_job: bool,
    untried_at: Time,
    untried_wait: Duration,
}

#[derive(Default)]
struct Refusals {
    in_a_row: u32,
    /// When the present run became long.
    long_since: Option<Time>,
    /// An attempt that started before this belongs to a long run, though it may be answered after the run's end.
    excused_before: Time,
    /// When the latest attempt that succeeded had started.
    delivered_from: Time,
    /// The refusals that wait for a verdict.
    undecided: u32,
}

fn closed_breaker() -> Breaker {
    let mut settings = BreakerSettings::default();
    settings.open_max = OPEN_MAX;
    Breaker::new(settings)
}

impl Lane {
    pub(super) fn new() -> Self {
        let (running, moved_at, problem, failures_in_a_row, probes, refusals) = Default::default();
        Self { running, moved_at, problem, breaker: closed_breaker(), failures_in_a_row, probes, refusals }
    }

    pub(super) fn is_open(&self) -> bool {
        self.breaker.state() != BreakerState::Closed
    }

    pub(super) fn is_ailing(&self) -> bool {
        self.is_open() || self.failures_in_a_row >= AILING_AFTER
    }

    /// An attempt, or a verdict on one, is still to come.
    pub(super) fn is_in_use(&self) -> bool {
        self.running > 0 || self.refusals.undecided > 0
    }

    /// Forgetting the lane would lose something that it has learnt.
    pub(super) fn has_history(&self) -> bool {
        !self.breaker.is_calm() || self.refusals.in_a_row > 0
    }

    /// From when it may start an attempt.
    pub(super) fn admits_at(&self) -> Time {
        match self.is_open() {
            false => Time::ZERO,
            true if self.probes.has_no_untried_job => self.breaker.admits_at(),
            true => self.breaker.admits_at().min(self.probes.untried_at),
        }
    }

    /// Which jobs it would take now, and how many at most.
    pub(super) fn wants(&self, now: Time) -> (Pick, u32) {
        match self.is_open() {
            false => (Pick::Oldest, u32::MAX),
            true if self.breaker.admits_at() > now => (Pick::Untried, 1),
            true if self.probes.takes_oldest => (Pick::Oldest, 1),
            true => (Pick::LeastFailed, 1),
        }
    }

    pub(super) fn set_may_have_untried_job(&mut self, may_have: bool) {
        self.probes.has_no_untried_job = !may_have;
    }

    pub(super) fn start(&mut self, Attempt { pick, started }: Attempt) {
        if self.running == 0 {
            self.moved_at = started;
        }
        self.running += 1;
        match pick {
            Pick::Untried => self.probes.untried_at = Time::NEVER,
            Pick::Oldest | Pick::LeastFailed => {
                self.probes.takes_oldest = pick == Pick::LeastFailed;
                self.breaker.start(started);
            }
        }
    }

    pub(super) fn end(&mut self, attempt: Attempt, report: &Report, now: Time, rng: &mut Rng) {
        (self.running, self.moved_at) = (self.running.saturating_sub(1), now);
        self.refusals.count(attempt.started, report.ending, now);
        let problem = match report.ending {
            Ending::Unavailable => Some(report.answer.clone()),
            Ending::Refused if self.refusals.long_since.is_some() => {
                Some(format!("it answers {} to every job", report.status.unwrap_or_default()))
            }
            _ => None,
        };
        let health = if problem.is_some() { Health::Fault } else { report.ending.health() };
        match health {
            Health::Fault => self.failures_in_a_row = self.failures_in_a_row.saturating_add(1),
            Health::Good => self.failures_in_a_row = 0,
            _ => {}
        }
        // No retry mends what is known to be the destination's fault, so the breaker need not wait for a blip to pass.
        let surroundings = Surroundings { budget_spent: problem.is_some(), ..Surroundings::default() };
        if health != Health::Unknown {
            self.problem = problem;
        }
        if attempt.pick == Pick::Untried {
            self.end_untried_probe(health, now);
        } else {
            self.breaker.record(attempt.started, health, surroundings, now, rng);
            // A job that was too old is likely to have others behind it.
            self.probes.takes_oldest |= attempt.pick == Pick::Oldest && report.ending == Ending::Unsendable;
        }
        if !self.is_open() {
            self.probes = Probes::default();
        }
    }

    fn end_untried_probe(&mut self, health: Health, now: Time) {
        let (least, most) = UNTRIED_WAIT;
        match health {
            Health::Good => self.breaker = closed_breaker(),
            Health::Fault => self.probes.untried_wait = (self.probes.untried_wait * 2).clamp(least, most),
            _ => {}
        }
        self.probes.untried_at = now + self.probes.untried_wait;
    }

    /// Whose fault a refusal is: `Rejected` for the job's and `Unavailable` for the destination's. It is `None` while
    /// the neighbours' answers may still tell, unless the verdict `is_due`.
    pub(super) fn judge_refusal(&mut self, started: Time, ended: Time, is_due: bool) -> Option<Ending> {
        let Refusals { long_since, excused_before, delivered_from, .. } = self.refusals;
        let verdict = if started < excused_before || (long_since.is_some() && (is_due || self.running == 0)) {
            Ending::Unavailable
        } else if is_due || delivered_from >= ended {
            Ending::Rejected
        } else {
            return None;
        };
        self.refusals.undecided = self.refusals.undecided.saturating_sub(1);
        Some(verdict)
    }
}

impl Refusals {
    fn count(&mut self, started: Time, ending: Ending, now: Time) {
        match ending {
            Ending::Refused => {
                (self.in_a_row, self.undecided) = (self.in_a_row.saturating_add(1), self.undecided + 1);
                self.long_since = self.long_since.or((self.in_a_row >= LONG_RUN).then_some(now));
            }
            Ending::Delivered => {
                // A delivery that ran beside the refusals shows that they were only answered sooner.
                if self.long_since.take().is_some_and(|long_since| started >= long_since) {
                    self.excused_before = now;
                }
                (self.in_a_row, self.delivered_from) = (0, self.delivered_from.max(started));
            }
            _ => {}
        }
    }
}
