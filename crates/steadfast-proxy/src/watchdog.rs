//! Ends a caller's connection when it stalls. The request path only bumps counters, and a slow tick reads them, so a
//! request arms no timer and reads no clock for this.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use http::Version;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

/// The time in which a request's head must arrive, once it has begun.
pub(crate) const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than common clients keep an idle connection, so that they close it first.
const KEEP_ALIVE: Duration = Duration::from_secs(620);

/// What has happened on one connection.
#[derive(Default)]
pub(crate) struct Activity {
    reads: AtomicU64,
    writes: AtomicU64,
    begun: AtomicU64,
    ended: AtomicU64,
    /// `reads` when the latest request ended, or `u64::MAX` on HTTP/2, where frames also arrive between requests.
    reads_at_rest: AtomicU64,
    /// The caller speaks HTTP/1.0, in which a close can be the end of a body.
    ends_by_close: AtomicBool,
}

/// A request that has not been answered in full.
pub(crate) struct Busy {
    activity: Arc<Activity>,
    http2: bool,
}

impl Drop for Busy {
    fn drop(&mut self) {
        let reads = if self.http2 { u64::MAX } else { self.activity.reads.load(Relaxed) };
        self.activity.reads_at_rest.store(reads, Relaxed);
        self.activity.ended.fetch_add(1, Relaxed);
    }
}

impl Activity {
    pub(crate) fn begin(self: &Arc<Self>, version: Version) -> Busy {
        self.ends_by_close.store(version == Version::HTTP_10, Relaxed);
        self.begun.fetch_add(1, Relaxed);
        Busy { activity: self.clone(), http2: version == Version::HTTP_2 }
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.begun.load(Relaxed) == 0
    }

    /// Returns when no byte has moved for `limit`.
    pub(crate) async fn silent_for(&self, limit: Duration) {
        unchanged_for(limit, || Some(self.reads.load(Relaxed) + self.writes.load(Relaxed))).await;
    }

    /// Returns when a head has been on its way for too long, or when nothing has moved for `limit` during a request.
    pub(crate) async fn stalled(&self, limit: Duration) {
        let head = unchanged_for(HEAD_TIMEOUT, || {
            let awaited = self.is_unused() || self.reads.load(Relaxed) > self.reads_at_rest.load(Relaxed);
            self.at_rest().filter(|_| awaited)
        });
        let moved = || self.at_rest().is_none().then(|| self.reads.load(Relaxed) + self.writes.load(Relaxed));
        tokio::select! {
            () = head => {}
            () = unchanged_for(limit, moved) => {}
        }
    }

    /// Returns when there has been no request for a long time.
    pub(crate) async fn idle(&self) {
        unchanged_for(KEEP_ALIVE, || self.at_rest()).await;
    }

    /// The number of requests so far, if none is under way.
    fn at_rest(&self) -> Option<u64> {
        Some(self.begun.load(Relaxed)).filter(|&begun| begun == self.ended.load(Relaxed))
    }
}

/// Returns once `reading` has given the same `Some` for `limit`.
async fn unchanged_for(limit: Duration, reading: impl Fn() -> Option<u64>) {
    let tick = (limit / 10).clamp(Duration::from_millis(10), Duration::from_secs(10));
    let (mut last, mut unchanged) = (reading(), Duration::ZERO);
    while unchanged < limit {
        tokio::time::sleep(tick).await;
        let now = reading();
        unchanged = if now.is_some() && now == last { unchanged + tick } else { Duration::ZERO };
        last = now;
    }
}

/// A caller's socket, which reports to its [`Activity`] and holds its place among the listener's connections.
pub(crate) struct Watched {
    socket: TcpStream,
    activity: Arc<Activity>,
    shut_down: bool,
    _place: OwnedSemaphorePermit,
}

impl Watched {
    pub(crate) fn new(socket: TcpStream, activity: Arc<Activity>, place: OwnedSemaphorePermit) -> Self {
        Self { socket, activity, shut_down: false, _place: place }
    }
}

impl Drop for Watched {
    /// A reset, so that an answer that broke off does not look complete.
    fn drop(&mut self) {
        if !self.shut_down && self.activity.ends_by_close.load(Relaxed) {
            let _ = socket2::SockRef::from(&self.socket).set_linger(Some(Duration::ZERO));
        }
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buf).map_ok(|()| {
            self.activity.reads.fetch_add(1, Relaxed);
        })
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, buf).map_ok(|written| {
            self.activity.writes.fetch_add(1, Relaxed);
            written
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.shut_down = true;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
