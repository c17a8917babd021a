//! What becomes of a job after an attempt. The core decides, and this puts its decision in the store's terms.

use std::time::Duration;

use serde::Serialize;
use steadfast::Stop;
use steadfast::internal::{Next, Remaining, Rng, Safety};

use crate::delivery::Report;
use crate::leases::Lease;
use crate::{OnUnknown, Queue};

pub(crate) const TOO_OLD: &str = "it would be older than max_age";

/// A job's next state, as the statement that stores it takes it.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Decision {
    pub(crate) id: i64,
    pub(crate) fence: i64,
    pub(crate) state: &'static str,
    /// In milliseconds, as is `drawn`.
    delay: u64,
    drawn: u64,
    attempts: u32,
    pub(crate) status: Option<u16>,
    /// For the history. A success has none, and nor has a wait that cost no attempt.
    pub(crate) answer: Option<String>,
    pub(crate) reason: Option<String>,
    #[serde(skip)]
    pub(crate) ordered: bool,
}

pub(crate) fn decide(queue: &Queue, lease: &Lease, report: Report, rng: &mut Rng) -> Decision {
    let attempts = lease.attempts.saturating_sub(report.free.into());
    let drawn = queue.backoff.delay(lease.attempts.saturating_sub(1), lease.last_delay, rng);
    let remaining = Remaining {
        attempts: queue.attempts.saturating_sub(attempts),
        time: queue.max_age.saturating_sub(lease.age()),
    };
    let is_unsafe = report.unknown && queue.on_unknown == OnUnknown::Dead;
    let safety = if is_unsafe { Safety::Unrepeatable } else { Safety::Repeatable };
    let why_dead = |stop| match stop {
        Stop::Permanent if report.free => report.answer.as_str(),
        _ if is_unsafe => "its outcome is unknown, and on_unknown is \"dead\"",
        Stop::Attempts => "it is out of attempts",
        Stop::Deadline => TOO_OLD,
        _ => "it was refused for good",
    };
    let (state, delay, reason) = match Next::after(report.verdict, safety, remaining, || drawn) {
        Next::Done => ("done", Duration::ZERO, None),
        Next::Retry(delay) => ("scheduled", delay, None),
        Next::Stop(stop) => ("dead", Duration::ZERO, Some(why_dead(stop))),
    };
    let millis = |time: Duration| time.as_millis().min(1 << 45) as u64;
    Decision {
        id: lease.id,
        fence: lease.fence,
        state,
        delay: millis(delay),
        drawn: millis(drawn),
        attempts,
        status: report.status,
        reason: reason.map(Into::into),
        answer: (state != "done" && !report.free).then_some(report.answer),
        ordered: lease.ordered,
    }
}
