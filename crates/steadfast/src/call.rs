//! The state of one call: its attempts and its clocks.

use std::time::Duration;

use crate::Settings;
use crate::endpoints::EndpointId;
use crate::time::Time;

/// Whether an operation may be attempted again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safety {
    /// It is idempotent or keyed, or the caller accepts duplicates.
    Repeatable,
    /// Only after an attempt that provably did no work.
    AtMostOnce,
    /// Never, as when its input is used up.
    Unrepeatable,
}

/// What a receiver allows itself of the time its caller will wait. It keeps a tenth back, so that its answer arrives
/// before the caller gives up.
pub fn keep_a_tenth(received: Duration) -> Duration {
    received - received / 10
}

/// One call, from admission to its last attempt.
#[derive(Clone, Debug)]
pub struct Call {
    pub(crate) attempts: u32,
    own_deadline: Time,
    /// The deadline handed down from above, which nothing extends.
    caller_deadline: Time,
    pub(crate) last_delay: Duration,
    /// The latest endpoints attempted, the latest first.
    pub(crate) tried: [Option<EndpointId>; 2],
}

/// An attempt in flight. It goes back to the dependency when the attempt ends.
#[derive(Debug)]
pub struct Ticket {
    /// Where the attempt goes.
    pub endpoint: EndpointId,
    pub(crate) started: Time,
    /// When the attempt's timeout began to count.
    pub(crate) waiting_since: Time,
    /// Whether the endpoint counts it as in flight.
    pub(crate) counted: bool,
}

impl Call {
    /// A call that begins now.
    #[inline]
    pub fn new(settings: &Settings, now: Time, caller_deadline: Time) -> Self {
        let own_deadline = now + settings.deadline;
        Self { attempts: 0, own_deadline, caller_deadline, last_delay: Duration::ZERO, tried: [None; 2] }
    }

    /// The attempts started so far.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// When its time is up.
    #[inline]
    pub fn deadline(&self) -> Time {
        self.own_deadline.min(self.caller_deadline)
    }

    #[inline]
    pub(crate) fn start(&mut self, endpoint: EndpointId, now: Time, counted: bool) -> Ticket {
        self.attempts += 1;
        self.tried = [Some(endpoint), self.tried[0]];
        Ticket { endpoint, started: now, waiting_since: now, counted }
    }

    /// When the attempt times out.
    #[inline]
    pub fn expiry(&self, ticket: &Ticket, settings: &Settings) -> Time {
        (ticket.waiting_since + settings.timeout).min(self.deadline())
    }

    /// Whether it is the caller's deadline, and not the policy's own time, that ends the attempt.
    pub(crate) fn is_cut_short(&self, ticket: &Ticket, settings: &Settings) -> bool {
        self.caller_deadline < (ticket.waiting_since + settings.timeout).min(self.own_deadline)
    }

    /// Leaves out of the policy's own clocks the time, up to `until`, in which the caller was still sending.
    pub(crate) fn excuse(&mut self, ticket: &mut Ticket, until: Time) {
        self.own_deadline = self.own_deadline + until.since(ticket.waiting_since);
        ticket.waiting_since = ticket.waiting_since.max(until);
    }
}
