//! The ways into a call. Each says why a repeat is safe, so forgetting to think about that does not compile.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;

use crate::driver::Driver;
use crate::operation::{Ending, Operation, Turn};
use crate::retry::Safety;
use crate::{Error, Key, Policy, Verdict};

impl Policy {
    /// Calls an operation that has the same effect however often it runs, such as a read.
    ///
    /// An error is never assumed to be transient, so this does not compile until `when` says which are:
    ///
    /// ```compile_fail
    /// # async fn stock() -> std::io::Result<u32> { Ok(1) }
    /// # async { steadfast::Policy::default().idempotent(|_| stock()).await };
    /// ```
    #[inline]
    pub fn idempotent<F, Fut>(&self, operation: F) -> Repeatable<'_, F>
    where
        F: FnMut(Attempt) -> Fut,
    {
        Repeatable { policy: self, operation, key: () }
    }

    /// Calls an operation that passes [`Attempt::key`] to a server that deduplicates on it.
    #[inline]
    pub fn keyed<'k, F, Fut>(&self, key: &'k Key, operation: F) -> Repeatable<'_, F, &'k Key>
    where
        F: FnMut(Attempt<&'k Key>) -> Fut,
    {
        Repeatable { policy: self, operation, key }
    }

    /// Calls an operation that may take effect twice, where that is better than not at all.
    #[inline]
    pub fn accepting_duplicates<F, Fut>(&self, operation: F) -> Repeatable<'_, F>
    where
        F: FnMut(Attempt) -> Fut,
    {
        self.idempotent(operation)
    }

    /// Calls an operation that must not take effect twice. It still gets the timeout, the limit and the breaker.
    #[inline]
    pub fn at_most_once<F, Fut>(&self, operation: F) -> AtMostOnce<'_, F>
    where
        F: FnMut(Attempt) -> Fut,
    {
        AtMostOnce { policy: self, operation }
    }
}

/// What an operation is told of one attempt.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<K = ()> {
    turn: Turn,
    key: K,
}

impl<K> Attempt<K> {
    /// The earlier attempts of this call, from 0.
    pub fn retry_count(&self) -> u32 {
        self.turn.retry_count
    }

    /// How long this attempt had when it started.
    pub fn time_left(&self) -> Duration {
        self.turn.time_left
    }
}

impl<'k> Attempt<&'k Key> {
    /// The call's key, which is the same in every attempt.
    pub fn key(&self) -> &'k Key {
        self.key
    }
}

/// A call that is safe to repeat, and has yet to be told which errors are transient.
#[must_use = "call `when`, and await the result"]
pub struct Repeatable<'p, F, K = ()> {
    policy: &'p Policy,
    operation: F,
    key: K,
}

impl<'p, F, K: Copy> Repeatable<'p, F, K> {
    /// Says which errors are transient, with a `bool` or a [`Verdict`]. A timeout always is.
    ///
    /// This gives a future of `Result<T, Error<E>>`. Dropping it cancels the attempt and frees all that the call holds.
    #[inline]
    pub fn when<Fut, T, E, V, W>(self, judge: W) -> Calling<'p, Attempts<F, K, W, Fut>>
    where
        F: FnMut(Attempt<K>) -> Fut,
        Fut: Future<Output = Result<T, E>>,
        W: FnMut(&E) -> V,
        V: Into<Verdict>,
    {
        Calling::new(self.policy, Attempts::new(self.operation, self.key, judge, Safety::Repeatable))
    }
}

/// A call that is not safe to repeat. Awaited as it is, it takes every error for permanent.
#[must_use = "a call does nothing until it is awaited"]
pub struct AtMostOnce<'p, F> {
    policy: &'p Policy,
    operation: F,
}

impl<'p, F> AtMostOnce<'p, F> {
    /// Says which errors are transient, so that the breaker counts them. Only [`Verdict::REFUSED`] and
    /// [`Verdict::UNREACHABLE`] are retried.
    #[inline]
    pub fn when<Fut, T, E, V, W>(self, judge: W) -> Calling<'p, Attempts<F, (), W, Fut>>
    where
        F: FnMut(Attempt) -> Fut,
        Fut: Future<Output = Result<T, E>>,
        W: FnMut(&E) -> V,
        V: Into<Verdict>,
    {
        Calling::new(self.policy, Attempts::new(self.operation, (), judge, Safety::AtMostOnce))
    }
}

impl<'p, F, Fut, T, E> IntoFuture for AtMostOnce<'p, F>
where
    F: FnMut(Attempt) -> Fut,
    Fut: Future<Output = Result<T, E>>,
{
    type Output = Result<T, Error<E>>;
    type IntoFuture = Calling<'p, Attempts<F, (), Permanent, Fut>>;

    fn into_future(self) -> Self::IntoFuture {
        Calling::new(self.policy, Attempts::new(self.operation, (), Permanent, Safety::AtMostOnce))
    }
}

pin_project! {
    /// A call under way.
    #[must_use = "a call does nothing until it is awaited"]
    pub struct Calling<'p, O, F = <O as Operation>::Future, T = <O as Operation>::Output>
    where
        O: Operation,
    {
        #[pin]
        driver: Driver<&'p Policy, O, F, T>,
    }
}

impl<'p, O: Operation> Calling<'p, O> {
    #[inline]
    fn new(policy: &'p Policy, operation: O) -> Self {
        Self { driver: Driver::new(policy, None, operation) }
    }
}

impl<O: Operation> Future for Calling<'_, O> {
    type Output = O::Result;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<O::Result> {
        self.project().driver.poll(cx)
    }
}

/// Makes the attempts of a call: a closure, or a service with its request.
pub trait Start<K, Fut> {
    /// Starts one.
    fn start(&mut self, attempt: Attempt<K>) -> Fut;
}

impl<K, Fut, F: FnMut(Attempt<K>) -> Fut> Start<K, Fut> for F {
    #[inline]
    fn start(&mut self, attempt: Attempt<K>) -> Fut {
        self(attempt)
    }
}

/// Says what an error means.
pub trait Judge<E> {
    /// The verdict on one.
    fn judge(&mut self, error: &E) -> Verdict;
}

impl<E, V: Into<Verdict>, W: FnMut(&E) -> V> Judge<E> for W {
    fn judge(&mut self, error: &E) -> Verdict {
        self(error).into()
    }
}

/// Takes every error for permanent.
pub struct Permanent;

impl<E> Judge<E> for Permanent {
    fn judge(&mut self, _: &E) -> Verdict {
        Verdict::PERMANENT
    }
}

/// A user's operation and its judge, for the driver.
pub struct Attempts<F, K, W, Fut> {
    start: F,
    key: K,
    judge: W,
    safety: Safety,
    future: std::marker::PhantomData<fn() -> Fut>,
}

impl<F, K, W, Fut> Attempts<F, K, W, Fut> {
    #[inline]
    pub(crate) fn new(start: F, key: K, judge: W, safety: Safety) -> Self {
        Self { start, key, judge, safety, future: std::marker::PhantomData }
    }
}

impl<F, K, W, Fut, T, E> Operation for Attempts<F, K, W, Fut>
where
    F: Start<K, Fut>,
    K: Copy,
    W: Judge<E>,
    Fut: Future<Output = Result<T, E>>,
{
    type Output = Result<T, E>;
    type Future = Fut;
    type Result = Result<T, Error<E>>;

    const KEEPS_OUTPUT: bool = true;

    #[inline]
    fn start(&mut self, turn: Turn) -> Fut {
        self.start.start(Attempt { turn, key: self.key })
    }

    #[inline]
    fn judge(&mut self, output: Option<&Result<T, E>>) -> Verdict {
        match output {
            Some(Ok(_)) => Verdict::SUCCESS,
            Some(Err(error)) => self.judge.judge(error),
            None => Verdict::TRANSIENT,
        }
    }

    fn safety(&self) -> Safety {
        self.safety
    }

    #[inline]
    fn finish(&mut self, mut ending: Ending<Result<T, E>>) -> Self::Result {
        match ending.output.take() {
            Some(Ok(value)) => Ok(value),
            failed => Err(Error::from_ending(ending.with_output(failed.and_then(Result::err)))),
        }
    }
}
