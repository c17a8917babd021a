//! Keeps nested policies from multiplying their retries.
//!
//! While an attempt is being polled, its thread knows of it. A call that begins inside it finds it through its
//! [`Context`](crate::Context), keeps its deadline, and reports there if it has used its own retries. Nothing is
//! allocated unless such a call looks.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::time::Instant;

use crate::time::Time;

thread_local! {
    static INNERMOST: Cell<Enclosure> = const { Cell::new(Enclosure::NONE) };
}

/// An attempt's side of the calls that are made inside it.
pub(crate) struct Enclosure {
    /// When the attempt times out, as its policy's origin and the time since then.
    expiry: Option<(Instant, Time)>,
    shared: Option<Shared>,
}

/// An attempt, as the calls inside it see it.
#[derive(Debug)]
pub(crate) struct OuterAttempt {
    expiry: Instant,
    has_ended: AtomicBool,
    gave_up: AtomicBool,
    ran_out: AtomicBool,
}

/// What the calls inside an attempt have reported.
#[derive(Clone, Copy, Default)]
pub(crate) struct InnerCalls {
    /// One of them has done what retrying can do, so the attempt must not be retried.
    pub(crate) gave_up: bool,
    /// One of them was stopped by the attempt's timeout, so the attempt has timed out.
    pub(crate) ran_out: bool,
}

/// Ends the attempt for the calls inside it when it is dropped.
struct Shared(Arc<OuterAttempt>);

impl Drop for Shared {
    fn drop(&mut self) {
        self.0.has_ended.store(true, Relaxed);
    }
}

impl Enclosure {
    /// No attempt. Entering it hides the attempts further out.
    pub(crate) const NONE: Self = Self { expiry: None, shared: None };

    #[inline(always)]
    pub(crate) fn begin(&mut self, origin: Instant, expiry: Time) {
        self.expiry = Some((origin, expiry));
    }

    /// Makes it the thread's innermost attempt for as long as the result lives.
    #[inline(always)]
    pub(crate) fn enter(&mut self) -> Entered<'_> {
        self.swap_with_innermost();
        Entered(self)
    }

    pub(crate) fn end(&mut self) -> InnerCalls {
        let Some(shared) = self.shared.take() else { return InnerCalls::default() };
        InnerCalls { gave_up: shared.0.gave_up.load(Relaxed), ran_out: shared.0.ran_out.load(Relaxed) }
    }

    #[inline(always)]
    fn swap_with_innermost(&mut self) {
        let _ = INNERMOST.try_with(|innermost| innermost.swap(Cell::from_mut(self)));
    }
}

pub(crate) struct Entered<'e>(&'e mut Enclosure);

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.swap_with_innermost();
    }
}

impl OuterAttempt {
    /// The attempt that this thread is polling.
    #[inline]
    pub(crate) fn innermost() -> Option<Arc<Self>> {
        let share = |innermost: &Cell<Enclosure>| {
            let mut enclosure = innermost.replace(Enclosure::NONE);
            let attempt = enclosure.expiry.map(|(origin, expiry)| Self::share(&mut enclosure.shared, origin, expiry));
            drop(innermost.replace(enclosure));
            attempt
        };
        INNERMOST.try_with(share).ok().flatten()
    }

    #[cold]
    fn share(shared: &mut Option<Shared>, origin: Instant, expiry: Time) -> Arc<Self> {
        let expiry = origin + expiry.since(Time::ZERO);
        let new =
            || Shared(Arc::new(Self { expiry, has_ended: false.into(), gave_up: false.into(), ran_out: false.into() }));
        shared.get_or_insert_with(new).0.clone()
    }

    /// When it times out. Work that it has spawned is free of that once it has ended.
    pub(crate) fn expiry(&self) -> Option<Instant> {
        (!self.has_ended.load(Relaxed)).then_some(self.expiry)
    }

    pub(crate) fn report(&self, InnerCalls { gave_up, ran_out }: InnerCalls) {
        self.gave_up.fetch_or(gave_up, Relaxed);
        self.ran_out.fetch_or(ran_out, Relaxed);
    }
}
