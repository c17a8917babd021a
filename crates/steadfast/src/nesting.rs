//! Keeps nested policies from multiplying their retries.
//!
//! While an attempt is being polled, its thread knows of it. A call that begins inside it finds it through its
//! [`Context`](crate::Context), and keeps its timeout. From its first retry on, that call forbids a retry of every
//! attempt around it, until it succeeds. Nothing is allocated unless such a call looks.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use tokio::time::Instant;

use crate::time::Time;

thread_local! {
    static INNERMOST: Cell<Enclosure> = const { Cell::new(Enclosure::NONE) };
}

/// An attempt's side of the calls that are made inside it.
pub(crate) struct Enclosure {
    /// When the attempt times out, as its policy's origin and the time since then.
    expiry: Option<(Instant, Time)>,
    shared: Option<Arc<OuterAttempt>>,
}

/// An attempt, as the calls inside it see it.
#[derive(Debug, Default)]
pub(crate) struct OuterAttempt {
    /// The attempt around this one.
    parent: Option<Arc<OuterAttempt>>,
    /// The calls inside it, at any depth, that forbid its retry.
    vetoes: AtomicU32,
    ran_out: AtomicBool,
}

/// What the calls inside an attempt have reported.
#[derive(Default)]
pub(crate) struct InnerCalls {
    /// One of them has done the retrying, so the attempt must not be retried.
    pub(crate) forbid_retry: bool,
    /// One of them was stopped by the attempt's timeout, so the attempt has timed out.
    pub(crate) ran_out: bool,
}

impl Enclosure {
    /// No attempt. Entering it hides the attempts further out.
    pub(crate) const NONE: Self = Self { expiry: None, shared: None };

    #[inline(always)]
    pub(crate) fn begin(&mut self, origin: Instant, expiry: Time, parent: Option<&Arc<OuterAttempt>>) {
        self.expiry = Some((origin, expiry));
        if let Some(parent) = parent {
            self.link_to(parent);
        }
    }

    #[cold]
    fn link_to(&mut self, parent: &Arc<OuterAttempt>) {
        self.shared = Some(Arc::new(OuterAttempt { parent: Some(parent.clone()), ..OuterAttempt::default() }));
    }

    /// Makes it the thread's innermost attempt for as long as the result lives.
    #[inline(always)]
    pub(crate) fn enter(&mut self) -> Entered<'_> {
        self.swap_with_innermost();
        Entered(self)
    }

    pub(crate) fn end(&mut self) -> InnerCalls {
        let Some(shared) = self.shared.take() else { return InnerCalls::default() };
        InnerCalls { forbid_retry: shared.vetoes.load(Relaxed) > 0, ran_out: shared.ran_out.load(Relaxed) }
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
    /// The attempt that this thread is polling, and when it times out.
    #[inline]
    pub(crate) fn innermost() -> Option<(Arc<Self>, Instant)> {
        let share = |innermost: &Cell<Enclosure>| {
            let mut enclosure = innermost.replace(Enclosure::NONE);
            let attempt = enclosure.expiry.map(|(origin, expiry)| {
                (enclosure.shared.get_or_insert_default().clone(), origin + expiry.since(Time::ZERO))
            });
            drop(innermost.replace(enclosure));
            attempt
        };
        INNERMOST.try_with(share).ok().flatten()
    }

    /// Forbids a retry of this attempt and of those around it.
    pub(crate) fn veto_retry(&self) {
        self.and_parents().for_each(|attempt| _ = attempt.vetoes.fetch_add(1, Relaxed));
    }

    pub(crate) fn withdraw_veto(&self) {
        self.and_parents().for_each(|attempt| _ = attempt.vetoes.fetch_sub(1, Relaxed));
    }

    pub(crate) fn note_ran_out(&self) {
        self.ran_out.store(true, Relaxed);
    }

    fn and_parents(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |attempt| attempt.parent.as_deref())
    }
}
