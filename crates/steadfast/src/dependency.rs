//! The rules of one call, in the order that makes them safe together: admit, attempt, judge, then retry or stop.

use std::time::Duration;

use fastrand::Rng;

use crate::budget::Budget;
use crate::call::{Call, Safety, Ticket};
use crate::endpoints::{Endpoint, EndpointId, Endpoints};
use crate::time::Time;
use crate::verdict::{Health, Kind};
use crate::{BreakerState, Settings, Stop, Verdict};

/// An endpoint that answers nobody for this long is failing, however impatient its callers are.
const SILENCE: Duration = Duration::from_secs(1);

/// What follows an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// It succeeded.
    Done,
    /// Another attempt, after this delay.
    Retry(Duration),
    /// Nothing, for this reason.
    Stop(Stop),
}

/// All that the calls to one dependency share: its budget, and its endpoints with their breakers.
#[derive(Debug)]
pub struct Dependency {
    settings: Settings,
    pub(crate) budget: Option<Budget>,
    pub(crate) endpoints: Endpoints,
    rng: Rng,
}

impl Dependency {
    /// A dependency with the one endpoint 0.
    pub fn new(settings: Settings, rng: Rng) -> Self {
        Self { budget: settings.budget.map(Budget::new), endpoints: Endpoints::new(settings.breaker), settings, rng }
    }

    /// Its settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Makes `ids` the endpoints. Those that stay keep their state.
    pub fn set_endpoints(&mut self, ids: &[EndpointId]) {
        self.endpoints.replace(ids, self.settings.breaker);
    }

    /// Admits the call's next attempt and chooses its endpoint. A retry asks again when it wakes, so a breaker that
    /// opened meanwhile stops it.
    pub fn admit(&mut self, call: &mut Call, now: Time) -> Result<Ticket, Stop> {
        if now >= call.deadline() {
            return Err(Stop::Deadline);
        }
        let chosen = match call.attempts {
            0 => self.endpoints.choose_first(now),
            _ => self.endpoints.choose_retry(&call.tried),
        };
        let endpoint = chosen.ok_or(Stop::BreakerOpen)?;
        if let Some(breaker) = &mut endpoint.breaker {
            breaker.start(now);
        }
        endpoint.in_flight += 1;
        Ok(call.start(endpoint.id, now, true))
    }

    /// Records an attempt's verdict and decides what follows.
    pub fn judge(&mut self, call: &mut Call, ticket: Ticket, verdict: Verdict, safety: Safety, now: Time) -> Next {
        self.record(call, ticket, verdict.health, now);
        match verdict.kind {
            Kind::Success => Next::Done,
            Kind::Permanent => Next::Stop(Stop::Permanent),
            Kind::DontRetry => Next::Stop(Stop::ToldNotToRetry),
            Kind::Transient => self.retry(call, verdict, safety, now).map_or_else(Next::Stop, Next::Retry),
        }
    }

    /// As [`judge`](Self::judge), for an attempt that reached its [expiry](Call::expiry).
    pub fn time_out(&mut self, call: &mut Call, ticket: Ticket, verdict: Verdict, safety: Safety, now: Time) -> Next {
        if verdict.kind == Kind::Transient && call.is_cut_short(&ticket, &self.settings) {
            self.abandon(call, ticket, now);
            return Next::Stop(Stop::Deadline);
        }
        self.judge(call, ticket, verdict, safety, now)
    }

    /// Ends an attempt that its caller cut short. That is a fault only if the endpoint had a fair chance, so that an
    /// impatient caller cannot open the breaker for everyone.
    pub fn abandon(&mut self, call: &Call, ticket: Ticket, now: Time) {
        let answered_at = self.endpoints.get(ticket.endpoint).map_or(now, |endpoint| endpoint.answered_at);
        let slow = now.since(ticket.waiting_since) >= self.settings.longest_attempt() / 2;
        let silent = now.since(ticket.waiting_since.max(answered_at)) >= SILENCE;
        self.record(call, ticket, if slow || silent { Health::Fault } else { Health::Unknown }, now);
    }

    /// How long until some endpoint takes a first attempt.
    pub fn admits_in(&self, now: Time) -> Duration {
        self.endpoints.all.iter().map(Endpoint::admits_at).min().unwrap_or(now).since(now)
    }

    /// The only endpoint, if a success there would change nothing but counters.
    pub(crate) fn calm_endpoint(&self) -> Option<EndpointId> {
        match self.endpoints.all.as_slice() {
            [only] if only.breaker.as_ref().is_none_or(|breaker| breaker.is_calm()) => Some(only.id),
            _ => None,
        }
    }

    /// Records first attempts that succeeded on the [calm endpoint](Self::calm_endpoint) between `from` and `now`.
    pub(crate) fn record_successes(&mut self, id: EndpointId, successes: u64, from: Time, now: Time) {
        if let Some(budget) = &mut self.budget {
            budget.deposit(from, successes);
        }
        if let Some(endpoint) = self.endpoints.get(id) {
            endpoint.attempts += successes;
            endpoint.answered_at = now;
            if let Some(breaker) = &mut endpoint.breaker {
                breaker.count_successes(from, successes);
            }
        }
    }

    pub(crate) fn record(&mut self, call: &Call, ticket: Ticket, health: Health, now: Time) {
        let budget_spent = self.budget.as_mut().is_some_and(|budget| {
            budget.deposit(now, (call.attempts == 1).into());
            budget.left(now) == 0
        });
        let around = self.endpoints.around(ticket.endpoint, budget_spent, now);
        let Some(endpoint) = self.endpoints.get(ticket.endpoint) else { return };
        endpoint.in_flight = endpoint.in_flight.saturating_sub(ticket.counted.into());
        endpoint.attempts += 1;
        match health {
            Health::Good | Health::Declined => endpoint.answered_at = now,
            Health::Fault => endpoint.faults += 1,
            Health::Unknown => {}
        }
        let was_closed = endpoint.is_closed();
        let Some(breaker) = &mut endpoint.breaker else { return };
        breaker.record(ticket.started, health, around, now, &mut self.rng);
        endpoint.openings += u64::from(was_closed && breaker.state() == BreakerState::Open);
    }

    fn retry(&mut self, call: &mut Call, verdict: Verdict, safety: Safety, now: Time) -> Result<Duration, Stop> {
        if !(safety == Safety::Repeatable || (safety == Safety::AtMostOnce && verdict.did_no_work)) {
            return Err(Stop::UnsafeToRepeat);
        }
        if call.attempts >= self.settings.attempts {
            return Err(Stop::Attempts);
        }
        call.last_delay = self.settings.backoff.delay(call.attempts.saturating_sub(1), call.last_delay, &mut self.rng);
        let delay = verdict.least_delay.saturating_add(call.last_delay);
        if now + delay >= call.deadline() {
            return Err(Stop::Deadline);
        }
        if !self.endpoints.all.iter().any(Endpoint::is_closed) {
            return Err(Stop::BreakerOpen);
        }
        // The budget is asked last, so that a retry refused for another reason costs nothing.
        if self.budget.as_mut().is_some_and(|budget| !budget.withdraw(now)) {
            return Err(Stop::Budget);
        }
        Ok(delay)
    }
}
