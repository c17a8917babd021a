//! The state of one call: its attempts, its clocks and its place in a hold.

use std::time::Duration;

use crate::endpoint_id::EndpointId;
use crate::place::Place;
use crate::time::Time;
use crate::{Settings, Stop};

/// When a call may wait in a hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waits {
    /// Never, because it has something better to do, such as going to a queue.
    Never,
    /// While its dependency is away.
    IfAway,
    /// Also while its dependency is silent, since that may be a hop of a chain in which a lower layer holds.
    IfAwayOrSilent,
}

/// The times that one operation has in place of its policy's, or beside them.
#[derive(Clone, Copy, Debug, Default)]
pub struct OwnTimes {
    /// Replaces the policy's timeout and deadline, for what may be a stream that has nothing to say yet.
    pub may_be_quiet_for: Option<Duration>,
    /// How long the caller will wait, counted from the end of its input.
    pub caller_waits_after_input: Option<Duration>,
}

/// What a receiver allows itself of the time its caller will wait. It keeps a tenth back, so that its answer arrives
/// before the caller gives up.
pub fn keep_a_tenth(received: Duration) -> Duration {
    received - received / 10
}

/// One call, from admission to its last attempt. It keeps the limits that it began with, even if its policy changes.
#[derive(Clone, Debug)]
pub struct Call {
    pub(crate) attempts: u32,
    pub(crate) most_attempts: u32,
    timeout: Duration,
    /// Whether it may be a stream that has nothing to say yet, so that a late answer is no sign of a fault.
    pub(crate) may_be_quiet: bool,
    /// The latest attempt reached nothing, so the next one takes over its number.
    pub(crate) refunded: bool,
    /// The refunds that it has had while its dependency was not known to be away.
    pub(crate) refunds: u32,
    own_deadline: Time,
    /// The deadline handed down from above.
    caller_deadline: Time,
    /// How long the caller waits after the end of its input, and the latest time to which that may move its deadline.
    after_input: Option<(Duration, Time)>,
    pub(crate) last_delay: Duration,
    /// The latest endpoints attempted, the latest first.
    pub(crate) tried: [Option<EndpointId>; 2],
    /// Whether it counts towards `max_in_flight`. A call that waits in a hold does not.
    pub(crate) has_slot: bool,
    /// Whether the latest attempt got an answer that was no fault, such as a 429.
    pub(crate) was_answered_well: bool,
    pub(crate) waits: Waits,
    /// Present once it has waited in a hold.
    pub(crate) held: Option<Box<Held>>,
}

/// What a call remembers of its waits in a hold.
#[derive(Clone, Debug)]
pub(crate) struct Held {
    /// It keeps its place if it has to wait again.
    pub(crate) place: Place,
    /// When its present wait began, if it is waiting.
    pub(crate) since: Option<Time>,
    pub(crate) total: Duration,
    pub(crate) probes: u32,
}

/// An attempt in flight. It goes back to the dependency when the attempt ends.
#[derive(Debug)]
pub struct Ticket {
    /// Where the attempt goes.
    pub endpoint: EndpointId,
    pub(crate) started: Time,
    /// When the attempt's timeout began to count.
    pub(crate) waiting_since: Time,
    /// Its place among the endpoint's attempts, from 1. It is 0 on the fast path, of which the endpoint is not told.
    pub(crate) number: u64,
    /// Whether it is the call's very first.
    pub(crate) is_first: bool,
    /// Whether a hold let it go, as a probe or in the release.
    pub(crate) is_paced: bool,
}

impl Call {
    /// A call that begins now.
    #[inline]
    pub fn new(settings: &Settings, now: Time, caller_deadline: Time, waits: Waits) -> Self {
        Self {
            attempts: 0,
            most_attempts: settings.attempts,
            timeout: settings.timeout,
            may_be_quiet: false,
            refunded: false,
            refunds: 0,
            own_deadline: now + settings.deadline,
            caller_deadline,
            after_input: None,
            last_delay: Duration::ZERO,
            tried: [None; 2],
            has_slot: false,
            was_answered_well: false,
            waits,
            held: None,
        }
    }

    /// Applies the times that one operation has in place of its policy's, or beside them.
    #[inline]
    pub fn set_times(&mut self, times: OwnTimes, now: Time) {
        if let Some(time) = times.may_be_quiet_for {
            (self.timeout, self.own_deadline, self.may_be_quiet) = (time, now + time, true);
        }
        if let Some(time) = times.caller_waits_after_input {
            self.after_input = Some((time, self.caller_deadline));
            self.caller_deadline = self.caller_deadline.min(now + time);
        }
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

    /// Its place in a hold, if it is waiting there.
    #[inline]
    pub fn place(&self) -> Option<Place> {
        self.held.as_ref().filter(|held| held.since.is_some()).map(|held| held.place)
    }

    /// How long it has waited in holds, if it ever has.
    pub fn time_held(&self) -> Option<Duration> {
        self.held.as_ref().map(|held| held.total).filter(|total| !total.is_zero())
    }

    /// Whether stopping for this reason means that no layer above should retry.
    pub fn gives_up(&self, stop: Stop) -> bool {
        // An answer that is no fault and was never retried here, such as a 429, is the caller's to retry.
        let untouched = self.attempts == 1 && self.was_answered_well;
        stop == Stop::ToldNotToRetry || (stop != Stop::Permanent && !untouched)
    }

    /// The attempts that count against its `attempts`.
    pub(crate) fn attempts_spent(&self) -> u32 {
        self.attempts - u32::from(self.refunded)
    }

    #[inline]
    pub(crate) fn start(&mut self, endpoint: EndpointId, now: Time) -> Ticket {
        let is_first = self.attempts == 0;
        self.attempts += u32::from(!std::mem::take(&mut self.refunded));
        self.tried = [Some(endpoint), self.tried[0]];
        Ticket { endpoint, started: now, waiting_since: now, number: 0, is_first, is_paced: false }
    }

    /// When the attempt times out.
    #[inline]
    pub fn expiry(&self, ticket: &Ticket) -> Time {
        (ticket.waiting_since + self.timeout).min(self.deadline())
    }

    /// Whether it is the caller's deadline, and not the policy's own time, that ends the attempt.
    pub(crate) fn is_cut_short(&self, ticket: &Ticket) -> bool {
        self.caller_deadline < (ticket.waiting_since + self.timeout).min(self.own_deadline)
    }

    /// Notes that the caller's input had not ended by `time`, so a wait that counts from that end had not begun.
    pub(crate) fn note_input(&mut self, time: Time) {
        if let Some((wait, latest)) = self.after_input {
            self.caller_deadline = self.caller_deadline.max(time + wait).min(latest);
        }
    }

    /// Leaves out of the policy's own clocks the time, up to `until`, in which the caller was still sending.
    pub(crate) fn excuse(&mut self, ticket: &mut Ticket, until: Time) {
        self.own_deadline = self.own_deadline + until.since(ticket.waiting_since);
        ticket.waiting_since = ticket.waiting_since.max(until);
        self.note_input(until);
    }
}
