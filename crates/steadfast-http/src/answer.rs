//! The body of a response that may be steadfast's own.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

pin_project! {
    /// A response body: the inner service's, or one that steadfast made.
    #[derive(Debug)]
    pub struct Answer<B> {
        #[pin]
        passed: Option<B>,
        own: Bytes,
    }
}

#[doc(hidden)]
impl<B> Answer<B> {
    pub fn passed(body: B) -> Self {
        Self { passed: Some(body), own: Bytes::new() }
    }

    pub fn passed_mut(&mut self) -> Option<&mut B> {
        self.passed.as_mut()
    }

    pub fn own(bytes: Bytes) -> Self {
        Self { passed: None, own: bytes }
    }
}

impl<B: Body<Data = Bytes>> Body for Answer<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        match this.passed.as_pin_mut() {
            Some(body) => body.poll_frame(cx),
            None if this.own.is_empty() => Poll::Ready(None),
            None => Poll::Ready(Some(Ok(Frame::data(std::mem::take(this.own))))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.passed.as_ref().map_or(self.own.is_empty(), Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.passed.as_ref().map_or(SizeHint::with_exact(self.own.len() as u64), Body::size_hint)
    }
}
