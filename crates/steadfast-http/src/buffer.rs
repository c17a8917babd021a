//! Reads a body into memory, within limits.

use std::future::poll_fn;
use std::pin::Pin;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Body;
use steadfast::internal::timeout_at;
use tokio::time::Instant;

/// What was read of a body.
pub struct Buffered {
    /// Its bytes so far.
    pub bytes: Bytes,
    /// Its trailers.
    pub trailers: Option<HeaderMap>,
    /// Why the reading ended.
    pub end: End,
}

/// Why the reading of a body ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// The body ended.
    Whole,
    /// It is over the limit.
    TooLarge,
    /// The time ran out.
    TooSlow,
    /// It failed.
    Broken,
}

/// Reads a body until it ends or passes a limit. What was not read is still in it.
pub async fn buffer<B: Body<Data = Bytes> + Unpin>(body: &mut B, limit: usize, until: Instant) -> Buffered {
    let (mut bytes, mut trailers) = (Vec::new(), None);
    let read = async {
        loop {
            if body.size_hint().lower().saturating_add(bytes.len() as u64) > limit as u64 {
                return End::TooLarge;
            }
            match poll_fn(|cx| Pin::new(&mut *body).poll_frame(cx)).await {
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(chunk) => bytes.extend_from_slice(&chunk),
                    Err(frame) => trailers = frame.into_trailers().ok(),
                },
                Some(Err(_)) => return End::Broken,
                None => return End::Whole,
            }
        }
    };
    let end = timeout_at(until, read).await.unwrap_or(End::TooSlow);
    Buffered { bytes: bytes.into(), trailers, end }
}
