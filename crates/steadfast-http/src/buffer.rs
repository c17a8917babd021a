//! Reads a body into memory, within limits.

use std::future::poll_fn;
use std::pin::Pin;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Body;
use tokio::time::{Instant, timeout_at};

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
    let end = loop {
        if body.size_hint().lower().saturating_add(bytes.len() as u64) > limit as u64 {
            break End::TooLarge;
        }
        match timeout_at(until, poll_fn(|cx| Pin::new(&mut *body).poll_frame(cx))).await {
            Ok(Some(Ok(frame))) => match frame.into_data() {
                Ok(chunk) => bytes.extend_from_slice(&chunk),
                Err(frame) => trailers = frame.into_trailers().ok(),
            },
            Ok(Some(Err(_))) => break End::Broken,
            Ok(None) => break End::Whole,
            Err(_) => break End::TooSlow,
        }
    };
    Buffered { bytes: bytes.into(), trailers, end }
}
