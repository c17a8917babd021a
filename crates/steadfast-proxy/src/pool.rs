//! One thread's open connections for one route.

use std::time::Duration;

use parking_lot::Mutex;
use steadfast::internal::EndpointId;
use tokio::time::Instant;

use crate::connection::{Connection, Http1, Http2, IDLE_LIMIT};
use crate::upstream::{Protocol, Upstream};

const MAX_IDLE: usize = 1024;
const MAX_HTTP2: usize = 64;
pub(crate) const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The lock is never contended. It only lets the futures that use the pool be `Send`.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Vec<Shelf>>);

/// The connections to one endpoint, each with the time at which it expires.
struct Shelf {
    endpoint: EndpointId,
    http1: Vec<(Http1, Instant)>,
    http2: Vec<(Http2, Instant)>,
}

impl Pool {
    pub(crate) fn take(&self, endpoint: EndpointId, protocol: Protocol) -> Option<Connection> {
        self.with_shelf(endpoint, |shelf| {
            let now = Instant::now();
            if protocol != Protocol::Http1
                && let Some((shared, expiry)) = shelf.http2.iter_mut().find(|(it, _)| it.is_usable() && it.has_room())
            {
                *expiry = now + IDLE_LIMIT;
                return Some(Connection::Http2(shared.clone()));
            }
            if protocol == Protocol::Http2 {
                return None;
            }
            // The latest used goes first, so that the surplus of a burst expires.
            let fresh = std::iter::from_fn(|| shelf.http1.pop()).find(|(_, expiry)| *expiry > now);
            fresh.map(|(idle, _)| Connection::Http1(idle))
        })
    }

    pub(crate) fn put(&self, endpoint: EndpointId, idle: Http1) {
        self.with_shelf(endpoint, |shelf| {
            if shelf.http1.len() < MAX_IDLE {
                let expiry = Instant::now() + idle.idle_limit;
                shelf.http1.push((idle, expiry));
            }
        });
    }

    /// Offers a new HTTP/2 connection to later requests, unless one with room came first.
    pub(crate) fn share(&self, endpoint: EndpointId, connection: &Http2) {
        self.with_shelf(endpoint, |shelf| {
            shelf.http2.retain(|(it, _)| it.is_usable());
            if shelf.http2.len() < MAX_HTTP2 && !shelf.http2.iter().any(|(it, _)| it.has_room()) {
                shelf.http2.push((connection.clone(), Instant::now() + IDLE_LIMIT));
            }
        });
    }

    /// Closes the connections that have expired, that the other side has closed, or whose endpoint is gone.
    pub(crate) fn sweep(&self, upstream: &Upstream) {
        let now = Instant::now();
        self.0.lock().retain_mut(|shelf| {
            shelf.http1.retain_mut(|(idle, expiry)| *expiry > now && idle.check());
            shelf.http2.retain(|(it, expiry)| it.is_usable() && (*expiry > now || it.streams() > 0));
            upstream.endpoint(shelf.endpoint).is_some()
        });
    }

    fn with_shelf<T>(&self, endpoint: EndpointId, work: impl FnOnce(&mut Shelf) -> T) -> T {
        let mut shelves = self.0.lock();
        let index = shelves.iter().position(|shelf| shelf.endpoint == endpoint).unwrap_or_else(|| {
            shelves.push(Shelf { endpoint, http1: Vec::new(), http2: Vec::new() });
            shelves.len() - 1
        });
        work(&mut shelves[index])
    }
}
