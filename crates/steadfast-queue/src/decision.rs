//! What becomes of a job after an attempt.

use std::time::Duration;

use serde::Serialize;
use steadfast::internal::{Kind, Rng};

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
    let delay = report.verdict.least_delay.saturating_add(drawn);
    let life_left = queue.max_age.saturating_sub(lease.age());
    let reason = match report.verdict.kind {
        Kind::Success => None,
        Kind::Permanent if report.free => Some(report.answer.as_str()),
        _ if report.unknown && queue.on_unknown == OnUnknown::Dead => {
            Some("its outcome is unknown, and on_unknown is \"dead\"")
        }
        Kind::Permanent => Some("it was refused for good"),
        _ if attempts >= queue.attempts => Some("it is out of attempts"),
        _ if delay >= life_left => Some(TOO_OLD),
        _ => None,
    };
    let (state, delay) = match (report.verdict.kind, reason) {
        (Kind::Success, _) => ("done", Duration::ZERO),
        (_, Some(_)) => ("dead", Duration::ZERO),
        (_, None) => ("scheduled", delay),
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
