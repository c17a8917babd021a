//! Serves one caller's connection, within the limits that every listener shares.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use steadfast_http::BoxError;
use steadfast_http::internal::Holding;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::hop::{CONNECTION_WINDOW, MAX_HEAD, MAX_HEADERS, STREAM_WINDOW};
use crate::watchdog::{Activity, Watched};

/// Per listener. Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 32_768;
const MAX_STREAMS: u32 = 256;

/// A listener that holds a bounded number of connections.
pub(crate) struct Door {
    listener: TcpListener,
    places: Arc<Semaphore>,
}

impl Door {
    pub(crate) fn new(listener: TcpListener) -> Self {
        Self { listener, places: Arc::new(Semaphore::new(MAX_CONNECTIONS)) }
    }

    pub(crate) async fn next(&self) -> Option<(TcpStream, OwnedSemaphorePermit)> {
        let place = self.places.clone().acquire_owned().await.ok()?;
        loop {
            match self.listener.accept().await {
                Ok((socket, _)) => {
                    crate::connect::tune(&socket);
                    return Some((socket, place));
                }
                Err(error) => tracing::warn!(target: "steadfast", "cannot accept a connection: {error}"),
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// Serves a service of this process, such as the admin API, on the current runtime.
pub async fn serve_local<S, B>(listener: TcpListener, service: S)
where
    S: tower::Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let door = Door::new(listener);
    while let Some((socket, place)) = door.next().await {
        let service = service.clone();
        let answer = move |request| tower::ServiceExt::oneshot(service.clone(), request).map(|Ok(response)| response);
        let activity = Arc::<Activity>::default();
        tokio::spawn(serve(
            Watched::new(socket, activity.clone(), place),
            activity,
            answer,
            Duration::from_secs(60),
            CancellationToken::new(),
        ));
    }
}

/// Serves until the caller leaves or stalls. `patience` is the longest that nothing may move during a request.
pub(crate) async fn serve<S, F, B>(
    socket: S,
    activity: Arc<Activity>,
    answer: impl Fn(Request<Incoming>) -> F,
    patience: Duration,
    draining: CancellationToken,
) where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let counted = activity.clone();
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let busy = counted.begin(request.version());
        answer(request).map(|response| Ok::<_, Infallible>(response.map(|body| Holding::new(body, busy))))
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(MAX_HEAD).max_headers(MAX_HEADERS).header_read_timeout(None);
    builder.http2().max_header_list_size(MAX_HEAD as u32).max_concurrent_streams(MAX_STREAMS);
    builder.http2().initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(socket), service));

    // On a task of its own, the watch is not polled each time that the connection is.
    let watched = activity.clone();
    let watch = AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::select! {
            () = watched.stalled(patience) => false,
            () = watched.idle() => true,
            () = draining.cancelled() => true,
        }
    }));
    let gracefully = tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        gracefully = watch => gracefully.unwrap_or(false),
    };
    if gracefully {
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            _ = connection => {}
            () = activity.stalled(patience) => {}
            () = activity.idle() => {}
        }
    }
}
