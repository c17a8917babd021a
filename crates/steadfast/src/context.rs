//! What links a request to the calls made for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::task::futures::TaskLocalFuture;
use tokio::time::Instant;

tokio::task_local! {
    static CURRENT: Context;
}

/// The request that a task is working for: its deadline, and whether a call made for it has given up.
///
/// A server layer sets it, and every [`Policy`](crate::Policy) reads and writes it, so handlers need no code for it. A
/// spawned task starts without one; [`scope`](Self::scope) carries it over.
///
/// ```
/// # use steadfast::Context;
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// # let work = async {};
/// tokio::spawn(Context::current().scope(work));
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Context(Option<Arc<Request>>);

#[derive(Debug)]
struct Request {
    deadline: Mutex<Option<Instant>>,
    /// Shared with the contexts narrowed from this one.
    gave_up: Arc<AtomicBool>,
}

impl Context {
    /// The context of a new request. No call made in it runs past `deadline`.
    pub fn new(deadline: Option<Instant>) -> Self {
        Self(Some(Arc::new(Request { deadline: Mutex::new(deadline), gave_up: Arc::default() })))
    }

    /// The context of the running task, or an empty one.
    #[inline]
    pub fn current() -> Self {
        CURRENT.try_with(Clone::clone).unwrap_or_default()
    }

    /// Runs `work` in this context.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        self.scoped(work)
    }

    /// As [`scope`](Self::scope), with a type that a layer can name.
    #[doc(hidden)]
    pub fn scoped<F: Future>(self, work: F) -> TaskLocalFuture<Context, F> {
        CURRENT.scope(self, work)
    }

    /// When the answer is due.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.0.as_ref().and_then(|request| *request.deadline.lock())
    }

    /// Whether a call made for this request has stopped on a fault, so that the layers above should not retry.
    pub fn gave_up(&self) -> bool {
        self.0.as_ref().is_some_and(|request| request.gave_up.load(Relaxed))
    }

    #[doc(hidden)]
    pub fn give_up(&self) {
        if let Some(request) = &self.0 {
            request.gave_up.store(true, Relaxed);
        }
    }

    /// Runs `work` in this context, now.
    #[doc(hidden)]
    pub fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, work)
    }

    /// The same request, for a call that has a deadline of its own too.
    #[doc(hidden)]
    #[must_use]
    pub fn within(self, deadline: Option<Instant>) -> Self {
        let Some(deadline) = deadline else { return self };
        let deadline = Mutex::new(Some(self.deadline().map_or(deadline, |own| own.min(deadline))));
        Self(Some(Arc::new(Request {
            deadline,
            gave_up: self.0.map(|request| request.gave_up.clone()).unwrap_or_default(),
        })))
    }

    /// Moves the deadline to `later`, if that is later. `None` is the latest of all.
    #[doc(hidden)]
    pub fn extend(&self, later: Option<Instant>) {
        if let Some(request) = &self.0 {
            let mut deadline = request.deadline.lock();
            *deadline = deadline.zip(later).map(|(deadline, later)| deadline.max(later));
        }
    }
}
