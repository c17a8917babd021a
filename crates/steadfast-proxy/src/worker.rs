//! One thread that serves connections.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Route;
use crate::forward::Forwarder;
use crate::pool::{Pool, SWEEP_INTERVAL};
use crate::serve::serve;
use crate::watchdog::{Activity, HEAD_TIMEOUT, Watched};

/// Tells a set of listeners to close, and waits for their connections.
#[derive(Clone, Default)]
pub(crate) struct Drain {
    pub(crate) begun: CancellationToken,
    pub(crate) tasks: TaskTracker,
}

/// A connection on its way from a listener to a worker.
pub(crate) struct Accepted {
    pub(crate) socket: std::net::TcpStream,
    pub(crate) route: usize,
    pub(crate) place: OwnedSemaphorePermit,
    pub(crate) drain: Drain,
    /// Holds the drain open until the connection has a task.
    pub(crate) _pending: tokio_util::task::task_tracker::TaskTrackerToken,
}

/// One caller's connection.
pub(crate) struct Caller {
    pub(crate) route: Arc<Route>,
    pub(crate) forwarder: Arc<Forwarder>,
    pub(crate) activity: Arc<Activity>,
    pub(crate) tasks: TaskTracker,
}

/// Serves what it is handed, until the channel closes.
pub(crate) async fn work(routes: Vec<Arc<Route>>, mut accepted: mpsc::Receiver<Accepted>) {
    let forwarder = |route: &Arc<Route>| Forwarder {
        upstream: route.upstream.clone(),
        pool: Pool::default(),
        keeps_host: route.guard().is_some(),
    };
    let forwarders: Vec<_> = routes.iter().map(forwarder).map(Arc::new).collect();
    let mut sweep = tokio::time::interval(SWEEP_INTERVAL);
    loop {
        let Accepted { socket, route, place, drain, _pending } = tokio::select! {
            next = accepted.recv() => match next {
                Some(next) => next,
                None => return,
            },
            _ = sweep.tick() => {
                forwarders.iter().for_each(|forwarder| forwarder.pool.sweep(&forwarder.upstream));
                continue;
            }
        };
        let Ok(socket) = TcpStream::from_std(socket) else { continue };
        let (route, forwarder) = (routes[route].clone(), forwarders[route].clone());
        let caller = Caller { route, forwarder, activity: Arc::default(), tasks: drain.tasks.clone() };
        drain.tasks.spawn(Arc::new(caller).greet(socket, place, drain.begun.child_token()));
    }
}

impl Caller {
    async fn greet(self: Arc<Self>, socket: TcpStream, place: OwnedSemaphorePermit, draining: CancellationToken) {
        let socket = Watched::new(socket, self.activity.clone(), place);
        // Boxed apart, so that a connection holds the memory of its own kind only.
        let Some(tls) = &self.route.tls else { return self.serve(socket, draining).boxed().await };
        let handshake = tokio::time::timeout(HEAD_TIMEOUT, tls.current().accept(socket).boxed());
        if let Some(Ok(Ok(stream))) = draining.run_until_cancelled(handshake).await {
            self.serve(Box::new(stream), draining).boxed().await;
        }
    }

    async fn serve<S>(self: Arc<Self>, socket: S, draining: CancellationToken)
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let upstream = &self.route.upstream;
        let patience = upstream.settings.idle_timeout.saturating_add(upstream.policy.settings().deadline);
        let activity = self.activity.clone();
        let answer = move |request| self.route.answer(self.clone(), request);
        serve(socket, activity, answer, patience, draining).await;
    }
}
