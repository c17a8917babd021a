//! The one retry loop. It does the waiting, and leaves every decision to the rules.
//!
//! It is a named future so that a call needs no box, borrows from its caller and is `Send` whenever its parts are.

use std::borrow::Borrow;
use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::call::{Call, Safety, Ticket};
use crate::dependency::{Dependency, Next};
use crate::endpoints::EndpointId;
use crate::time::Time;
use crate::verdict::{Health, Kind};
use crate::{Context, Policy, Stop, Verdict};

/// Something that the driver can attempt.
pub trait Operation {
    /// What one attempt gives.
    type Output;
    /// One attempt.
    type Future: Future<Output = Self::Output>;
    /// What the whole call gives.
    type Result;

    /// Whether an attempt's output is kept during the next, in case that one times out.
    const KEEPS_OUTPUT: bool;

    /// Starts an attempt.
    fn start(&mut self, turn: Turn) -> Self::Future;

    /// Judges an attempt, which timed out if it has no output.
    fn judge(&mut self, output: Option<&Self::Output>) -> Verdict;

    /// Whether it may be attempted again.
    fn safety(&self) -> Safety;

    /// Makes the call's result.
    fn finish(&mut self, ending: Ending<Self::Output>) -> Self::Result;

    /// A failed attempt in a few words, for the log. It must hold no secret.
    fn cause(&self, _output: &Self::Output) -> String {
        "error".into()
    }

    /// An endpoint's name, for the log.
    fn endpoint_name(&self, _endpoint: EndpointId) -> Option<String> {
        None
    }

    /// The latest moment at which the attempt was waiting for its own caller's input, if it ever was.
    fn input_at(&self) -> Option<Instant> {
        None
    }

    /// Whether the attempt is waiting for its own caller's input now.
    fn awaits_input(&self) -> bool {
        false
    }
}

/// What an attempt is told.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    /// The earlier attempts of this call.
    pub retry_count: u32,
    /// How long it has.
    pub time_left: Duration,
    /// Where it goes.
    pub endpoint: EndpointId,
}

/// How a call ended.
#[derive(Debug)]
pub struct Ending<T> {
    /// The latest output that was kept.
    pub output: Option<T>,
    /// Whether the last attempt timed out.
    pub timed_out: bool,
    /// The attempts made.
    pub attempts: u32,
    /// Why it stopped, unless it succeeded.
    pub stop: Option<Stop>,
    /// Whether it stopped on a fault, so that no layer above should retry.
    pub gave_up: bool,
}

impl<T> Ending<T> {
    /// The same ending with another output.
    pub fn with_output<U>(&self, output: Option<U>) -> Ending<U> {
        Ending { output, timed_out: self.timed_out, attempts: self.attempts, stop: self.stop, gave_up: self.gave_up }
    }
}

pin_project! {
    /// One call of an operation under a policy.
    // `F` and `T` are parameters because the compiler cannot prove `Send` through a projection that involves a closure.
    pub struct Driver<P, O, F = <O as Operation>::Future, T = <O as Operation>::Output>
    where
        P: Borrow<Policy>,
        O: Operation,
    {
        run: Run<P, O, T>,
        #[pin]
        attempt: Option<F>,
        // Armed only when an attempt is pending: a timer costs more than all the rest of a call.
        #[pin]
        timer: Option<Sleep>,
    }
}

impl<P: Borrow<Policy>, O: Operation> Driver<P, O> {
    /// A call made for the request of `context`. Nothing happens until it is polled.
    #[inline]
    pub fn new(policy: P, context: Option<Context>, operation: O) -> Self {
        let run =
            Run { policy, operation, context, began: false, call: None, ticket: None, output: None, failure: None };
        Self { run, attempt: None, timer: None }
    }
}

impl<P: Borrow<Policy>, O: Operation> Future for Driver<P, O> {
    type Output = O::Result;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<O::Result> {
        let mut this = self.project();
        loop {
            if this.attempt.is_none() {
                if this.run.began && this.run.call.is_none() {
                    // It has ended, and must not run its operation again.
                    return Poll::Pending;
                }
                this.run.began = true;
                if let Some(delay) = this.timer.as_mut().as_pin_mut() {
                    ready!(delay.poll(cx));
                    this.timer.set(None);
                }
                match this.run.admit() {
                    Ok(turn) => this.attempt.set(Some(this.run.operation.start(turn))),
                    Err(stop) => return Poll::Ready(this.run.stop(stop)),
                }
            }
            let output = match this.attempt.as_mut().as_pin_mut().map(|attempt| attempt.poll(cx)) {
                Some(Poll::Ready(output)) => Some(output),
                _ => {
                    ready!(this.run.poll_expiry(this.timer.as_mut(), cx));
                    None
                }
            };
            // Judged before it is dropped, while the operation can still tell what it was waiting for.
            let verdict = this.run.operation.judge(output.as_ref());
            this.attempt.set(None);
            this.timer.set(None);
            if verdict.kind == Kind::Success && this.run.leave_by_fast_path() {
                let ending = Ending { output, timed_out: false, attempts: 1, stop: None, gave_up: false };
                return Poll::Ready(this.run.operation.finish(ending));
            }
            match this.run.judge(output, verdict) {
                Settled::Ended(result) => return Poll::Ready(result),
                Settled::RetryIn(delay) => this.timer.set(Some(tokio::time::sleep(delay))),
            }
        }
    }
}

/// The parts of a call that need no pinning. Dropping them frees whatever the call holds.
struct Run<P: Borrow<Policy>, O: Operation, T> {
    policy: P,
    operation: O,
    /// The task's own is taken at the first poll if none was given.
    context: Option<Context>,
    began: bool,
    /// Present for as long as the call holds an in-flight slot.
    call: Option<Call>,
    ticket: Option<Ticket>,
    output: Option<T>,
    failure: Option<Failure>,
}

/// The latest attempt that failed.
#[derive(Clone, Copy)]
struct Failure {
    health: Health,
    timed_out: bool,
    endpoint: EndpointId,
}

enum Settled<T> {
    Ended(T),
    RetryIn(Duration),
}

impl<P: Borrow<Policy>, O: Operation> Run<P, O, O::Output> {
    #[inline(always)]
    fn admit(&mut self) -> Result<Turn, Stop> {
        let policy: &Policy = self.policy.borrow();
        let now = policy.now();
        let (call, fast_path) = match &mut self.call {
            Some(_) if self.operation.safety() == Safety::Unrepeatable => return Err(Stop::UnsafeToRepeat),
            Some(call) => (call, None),
            None => {
                let deadline = self.context.get_or_insert_with(Context::current).deadline();
                let deadline = deadline.map_or(Time::NEVER, |deadline| policy.time(deadline));
                if !policy.in_flight().enter() {
                    return Err(Stop::Overloaded);
                }
                let fast_path = policy.fast_path(now).filter(|_| now < deadline);
                (self.call.insert(Call::new(policy.settings(), now, deadline)), fast_path)
            }
        };
        let ticket = match fast_path {
            Some(endpoint) => call.start(endpoint, now, false),
            None => policy.locked(now, |state| state.rules.admit(call, now))?,
        };
        let time_left = call.expiry(&ticket, policy.settings()).since(now);
        let turn = Turn { retry_count: call.attempts - 1, time_left, endpoint: ticket.endpoint };
        self.ticket = Some(ticket);
        if !O::KEEPS_OUTPUT {
            self.output = None;
        }
        Ok(turn)
    }

    fn poll_expiry(&mut self, mut timer: Pin<&mut Option<Sleep>>, cx: &mut task::Context<'_>) -> Poll<()> {
        let policy: &Policy = self.policy.borrow();
        let (Some(call), Some(ticket)) = (&mut self.call, &mut self.ticket) else { return Poll::Ready(()) };
        loop {
            if let Some(mut armed) = timer.as_mut().as_pin_mut() {
                // An attempt that uses up the task's budget on every poll must still time out.
                ready!(Pin::new(&mut tokio::task::unconstrained(armed.as_mut())).poll(cx));
                if let Some(input_at) = self.operation.input_at() {
                    call.excuse(ticket, policy.time(input_at));
                }
                if policy.instant(call.expiry(ticket, policy.settings())) <= armed.deadline() {
                    return Poll::Ready(());
                }
            }
            timer.set(Some(sleep_until(policy.instant(call.expiry(ticket, policy.settings())))));
        }
    }

    #[inline(always)]
    fn leave_by_fast_path(&mut self) -> bool {
        let policy: &Policy = self.policy.borrow();
        let by_fast_path =
            self.ticket.as_ref().is_some_and(|ticket| !ticket.counted) && policy.fast_path_takes_successes();
        if by_fast_path {
            (self.call, self.ticket) = (None, None);
            policy.in_flight().leave_and_tally();
        }
        by_fast_path
    }

    #[inline(never)]
    fn judge(&mut self, output: Option<O::Output>, verdict: Verdict) -> Settled<O::Result> {
        let policy: &Policy = self.policy.borrow();
        let (Some(call), Some(mut ticket)) = (&mut self.call, self.ticket.take()) else {
            return Settled::Ended(self.stop(Stop::Permanent));
        };
        if let Some(input_at) = self.operation.input_at() {
            call.excuse(&mut ticket, policy.time(input_at));
        }
        let (now, safety, endpoint) = (policy.now(), self.operation.safety(), ticket.endpoint);
        let timed_out = output.is_none();
        let next = watch_breaker(policy, &self.operation, endpoint, now, |rules| match timed_out {
            true => rules.time_out(call, ticket, verdict, safety, now),
            false => rules.judge(call, ticket, verdict, safety, now),
        });
        let attempts = call.attempts;
        self.output = output.or(self.output.take());
        self.failure = Some(Failure { health: verdict.health, timed_out, endpoint });
        match next {
            Next::Done => {
                policy.locked(now, |state| state.counters.count_successes(1, attempts));
                Settled::Ended(self.finish(None, false))
            }
            Next::Stop(stop) => Settled::Ended(self.stop(stop)),
            Next::Retry(delay) => {
                tracing::info!(
                    target: "steadfast",
                    dependency = policy.settings().name,
                    endpoint = self.operation.endpoint_name(endpoint),
                    cause = self.cause(),
                    attempts,
                    delay_ms = delay.as_millis(),
                    "retrying"
                );
                Settled::RetryIn(delay)
            }
        }
    }

    #[cold]
    fn stop(&mut self, stop: Stop) -> O::Result {
        let policy: &Policy = self.policy.borrow();
        let attempts = self.call.as_ref().map_or(0, Call::attempts);
        policy.locked(policy.now(), |state| state.counters.count_stop(stop, attempts));
        if stop != Stop::Permanent {
            tracing::warn!(
                target: "steadfast",
                dependency = policy.settings().name,
                endpoint = self.failure.and_then(|failure| self.operation.endpoint_name(failure.endpoint)),
                cause = self.cause(),
                attempts,
                reason = stop.as_str(),
                "stopped"
            );
        }
        // An answer that is no fault and was never retried here, such as a 429, is the caller's to retry.
        let untouched = attempts == 1 && self.failure.is_some_and(|failure| failure.health == Health::Good);
        self.finish(Some(stop), stop == Stop::ToldNotToRetry || (stop != Stop::Permanent && !untouched))
    }

    fn finish(&mut self, stop: Option<Stop>, gave_up: bool) -> O::Result {
        let attempts = self.call.take().map_or(0, |call| {
            self.policy.borrow().in_flight().leave();
            call.attempts
        });
        if gave_up && let Some(context) = &self.context {
            context.give_up();
        }
        let timed_out = self.failure.is_some_and(|failure| failure.timed_out);
        self.operation.finish(Ending { output: self.output.take(), timed_out, attempts, stop, gave_up })
    }

    fn cause(&self) -> Option<String> {
        match self.failure?.timed_out {
            true => Some("timeout".into()),
            false => self.output.as_ref().map(|output| self.operation.cause(output)),
        }
    }
}

impl<P: Borrow<Policy>, O: Operation, T> Run<P, O, T> {
    #[cold]
    fn cancel(&mut self, mut call: Call) {
        let policy: &Policy = self.policy.borrow();
        let now = policy.now();
        if let Some(mut ticket) = self.ticket.take() {
            let input_at = self.operation.input_at().map(|input_at| policy.time(input_at));
            if let Some(until) = if self.operation.awaits_input() { Some(now) } else { input_at } {
                call.excuse(&mut ticket, until);
            }
            watch_breaker(policy, &self.operation, ticket.endpoint, now, |rules| rules.abandon(&call, ticket, now));
        }
        policy.locked(now, |state| state.counters.count_cancelled(call.attempts));
        policy.in_flight().leave();
    }
}

impl<P: Borrow<Policy>, O: Operation, T> Drop for Run<P, O, T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(call) = self.call.take() {
            self.cancel(call);
        }
    }
}

/// Runs `work` on the rules, and logs it if that opens or closes the endpoint's breaker.
fn watch_breaker<T>(
    policy: &Policy,
    operation: &impl Operation,
    id: EndpointId,
    now: Time,
    work: impl FnOnce(&mut Dependency) -> T,
) -> T {
    let closed = |rules: &mut Dependency| rules.endpoints.get(id).map(|endpoint| endpoint.is_closed());
    let (before, result, after) =
        policy.locked(now, |state| (closed(&mut state.rules), work(&mut state.rules), closed(&mut state.rules)));
    let dependency = &policy.settings().name;
    match (before, after) {
        (Some(true), Some(false)) => {
            tracing::warn!(target: "steadfast", dependency, endpoint = operation.endpoint_name(id), "breaker opened");
        }
        (Some(false), Some(true)) => {
            tracing::info!(target: "steadfast", dependency, endpoint = operation.endpoint_name(id), "breaker closed");
        }
        _ => {}
    }
    result
}
