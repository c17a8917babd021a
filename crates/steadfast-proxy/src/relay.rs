//! An upstream's response body on its way to the caller. It carries the connection, and pools it when the body ends.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use steadfast::internal::EndpointId;
use steadfast_http::internal::{Concluded, Upload};
use steadfast_http::{Answer, BoxError};
use tokio::time::{Instant, Sleep};

use crate::connect::SendError;
use crate::connection::Connection;
use crate::forward::Forwarder;
use crate::hop::RequestBody;

pub(crate) struct Relay {
    /// `None` once it has ended.
    body: Option<Incoming>,
    connection: Option<Connection>,
    endpoint: EndpointId,
    forwarder: Arc<Forwarder>,
    /// The request's body, if that was still flowing when the answer began.
    upload: Upload<RequestBody>,
    /// Armed only while the upstream is silent.
    silence: Option<Pin<Box<Sleep>>>,
}

impl Relay {
    pub(crate) fn new(body: Incoming, connection: Connection, endpoint: EndpointId, forwarder: Arc<Forwarder>) -> Self {
        Self {
            body: Some(body),
            connection: Some(connection),
            endpoint,
            forwarder,
            upload: Upload::default(),
            silence: None,
        }
    }

    /// The answer of a call, which goes on watching the request's body if that is still flowing.
    pub(crate) fn conclude(concluded: Concluded<RequestBody, Relay, SendError>) -> Response<Answer<Relay>> {
        let Concluded { mut response, upload, .. } = concluded;
        if let Some(relay) = response.body_mut().passed_mut().filter(|_| upload.is_under_way()) {
            relay.upload = upload;
        }
        response
    }

    /// Ready when nothing has flowed either way for the idle timeout.
    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let limit = self.forwarder.upstream.settings.idle_timeout;
        let timer = self.silence.get_or_insert_with(|| Box::pin(tokio::time::sleep(limit)));
        loop {
            ready!(timer.as_mut().poll(cx));
            match self.upload.read_at().map(|read_at| read_at + limit).filter(|&until| until > Instant::now()) {
                Some(until) => timer.as_mut().reset(until),
                None => return Poll::Ready(()),
            }
        }
    }
}

impl Body for Relay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let Some(body) = &mut this.body else { return Poll::Ready(None) };
        let mut polled = Pin::new(&mut *body).poll_frame(cx);
        if let (Poll::Pending, Some(Connection::Http1(connection))) = (&polled, &mut this.connection) {
            connection.drive(cx);
            polled = Pin::new(body).poll_frame(cx);
        }
        let Poll::Ready(frame) = polled else {
            return this.poll_silence(cx).map(|()| Some(Err("the upstream was silent for idle_timeout".into())));
        };
        this.silence = None;
        if frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_trailers)) {
            this.body = None;
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let ended = self.is_end_stream();
        // With the body gone, hyper discards what has arrived of it, which saves the connection of a retried 503.
        self.body = None;
        let Some(Connection::Http1(mut connection)) = self.connection.take() else { return };
        if connection.is_ready() || connection.check() {
            self.forwarder.pool.put(self.endpoint, connection);
        } else if ended
            && connection.is_open()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(tokio::time::timeout(self.forwarder.upstream.settings.idle_timeout, connection.finish()));
        }
    }
}
