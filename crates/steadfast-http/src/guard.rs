//! A server's side of a chain: an in-flight limit, the caller's deadline, and the "don't retry" mark.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::{HeaderMap, HeaderValue, Request, Response};
use parking_lot::Mutex;
use steadfast::Stop;
use steadfast::internal::{InFlight, RetryCounts, Time, keep_a_tenth};
use tokio::time::Instant;

use crate::exchange::mark_dont_retry;
use crate::headers::{REFUSED, drop_counts_and_times, retry_count, sender_waits, take_token};
use crate::problem::Problem;
use crate::{Answer, grpc};

/// A layer for a server (axum, hyper or tonic) that keeps it working under overload and links it into a chain.
///
/// - Over its limit it rejects at once with a 503, which invites a try at another replica. If 5% of recent requests
///   were retries, the other replicas are rejecting too, and it says "don't retry".
/// - It starts no work on an expired request, and runs the handler in a [`Context`](steadfast::Context), so that every
///   call made for the request keeps its deadline. It never cancels a handler.
/// - If such a call gives up and the handler then answers with any 5xx, it marks that answer "don't retry".
///
/// A request holds its slot until its response body ends. Clones share the slots.
#[derive(Clone, Debug)]
pub struct Guard {
    shared: Arc<Shared>,
    trust_caller: bool,
}

#[derive(Debug)]
struct Shared {
    origin: Instant,
    in_flight: InFlight,
    counts: Mutex<RetryCounts>,
    admitted: AtomicU64,
    busy: AtomicU64,
    overloaded: AtomicU64,
    expired: AtomicU64,
}

/// A guard's counters and state at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GuardSnapshot {
    /// Requests under way.
    pub in_flight: u32,
    /// Requests let through.
    pub admitted: u64,
    /// Requests rejected with a plain 503.
    pub busy: u64,
    /// Requests rejected with "don't retry".
    pub overloaded: u64,
    /// Requests that arrived with no time left.
    pub expired: u64,
    /// The requests of the last 10 s whose retry count was 0, 1, 2, and more.
    pub retry_counts: [u64; 4],
}

/// A request's place under the limit.
#[derive(Debug)]
pub struct Slot(Arc<Shared>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.in_flight.leave();
    }
}

/// A request that may go on.
#[derive(Debug)]
pub struct Admitted {
    /// Its place.
    pub slot: Slot,
    /// When its answer is due.
    pub deadline: Option<Instant>,
    /// Proves to its caller that it did no work.
    pub refusal: NoWork,
}

/// The echo of a request's token.
#[derive(Clone, Debug)]
pub struct NoWork(HeaderValue);

impl NoWork {
    /// Says on an answer that its request did no work.
    pub fn write(self, headers: &mut HeaderMap) {
        headers.insert(REFUSED, self.0);
    }
}

impl Default for Guard {
    /// A limit of 1,024, which bounds memory but is too high to protect most services. See [`Guard::new`].
    fn default() -> Self {
        Self::new(1024)
    }
}

impl Guard {
    /// A guard that admits `max_in_flight` requests at once.
    ///
    /// An admitted request waits for about `max_in_flight` ÷ capacity. To keep that well within the callers' timeout,
    /// take a fifth of capacity × timeout: 100 for 500 requests a second and 1 s.
    pub fn new(max_in_flight: u32) -> Self {
        let [admitted, busy, overloaded, expired] = Default::default();
        let (origin, in_flight) = (Instant::now(), InFlight::new(max_in_flight));
        let shared = Shared { origin, in_flight, counts: Mutex::default(), admitted, busy, overloaded, expired };
        Self { shared: Arc::new(shared), trust_caller: true }
    }

    /// With `false`, for a public edge, the caller's counting and timing headers are dropped. Default: `true`.
    #[must_use]
    pub fn trust_caller(self, trust_caller: bool) -> Self {
        Self { trust_caller, ..self }
    }

    /// Its counters and state, for metrics.
    pub fn snapshot(&self) -> GuardSnapshot {
        let shared = &*self.shared;
        GuardSnapshot {
            in_flight: shared.in_flight.count(),
            admitted: shared.admitted.load(Relaxed),
            busy: shared.busy.load(Relaxed),
            overloaded: shared.overloaded.load(Relaxed),
            expired: shared.expired.load(Relaxed),
            retry_counts: shared.counts.lock().histogram(Time::ZERO + shared.origin.elapsed()),
        }
    }

    #[doc(hidden)]
    pub fn admit<B, A>(&self, request: &mut Request<B>) -> Result<Admitted, Box<Response<Answer<A>>>> {
        let refusal = NoWork(take_token(request).unwrap_or(HeaderValue::from_static("-")));
        if !self.trust_caller {
            drop_counts_and_times(request.headers_mut());
        }
        let (shared, headers, instant) = (&*self.shared, request.headers(), Instant::now());
        let now = Time::ZERO + (instant - shared.origin);
        shared.counts.lock().record(now, retry_count(headers));
        let waits = sender_waits(headers);
        if waits.is_some_and(|waits| waits.is_zero()) {
            shared.expired.fetch_add(1, Relaxed);
            return Err(Problem::not_admitted(Stop::Deadline).response(grpc::is_grpc(headers)).into());
        }
        if shared.in_flight.enter() {
            shared.admitted.fetch_add(1, Relaxed);
            let deadline = waits.map(|waits| instant + keep_a_tenth(waits));
            return Ok(Admitted { slot: Slot(self.shared.clone()), deadline, refusal });
        }
        let mut rejection = Problem::not_admitted(Stop::Overloaded).response(grpc::is_grpc(headers));
        refusal.write(rejection.headers_mut());
        if shared.counts.lock().is_overloaded(now) {
            shared.overloaded.fetch_add(1, Relaxed);
            mark_dont_retry(rejection.headers_mut());
        } else {
            shared.busy.fetch_add(1, Relaxed);
        }
        Err(rejection.into())
    }
}

/// Whether an answer is a 5xx, or gRPC's counterpart of one.
pub fn is_server_error<B>(response: &Response<B>) -> bool {
    response.status().is_server_error() || grpc::error_code(response.headers()).is_some_and(grpc::is_server_error)
}

/// Marks a server's own error "don't retry", if a call made for the request gave up.
pub fn pass_up<B>(gave_up: bool, response: &mut Response<B>) {
    if gave_up && is_server_error(response) {
        mark_dont_retry(response.headers_mut());
    }
}
