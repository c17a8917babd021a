//! Binds the listeners, starts the worker threads, and drains them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::Route;
use crate::serve::Door;
use crate::worker::{Accepted, Drain, work};

const BACKLOG: u32 = 4096;
const RESOLVE_IN_HOLD: Duration = Duration::from_millis(250);
const TLS_REFRESH: Duration = Duration::from_secs(1);

/// A route whose port is taken, but not yet served.
pub struct Bound {
    route: Route,
    listener: TcpListener,
}

impl Bound {
    /// Takes the route's port.
    pub fn new(mut route: Route) -> io::Result<Self> {
        let listener = listen(route.listen)?;
        route.listen = listener.local_addr()?;
        Ok(Self { route, listener })
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Routes being served. Dropping it ends them at once.
pub struct Server {
    routes: Vec<Arc<Route>>,
    inbound: Drain,
    outbound: Drain,
    /// The workers run for as long as these are open.
    _workers: Vec<mpsc::Sender<Accepted>>,
    runtimes: Vec<tokio::runtime::Handle>,
    _upkeep: JoinSet<()>,
}

impl Server {
    /// Looks up the routes' names, and serves them on `threads` threads.
    pub async fn start(bound: Vec<Bound>, threads: usize) -> io::Result<Self> {
        let (routes, listeners): (Vec<_>, Vec<_>) =
            bound.into_iter().map(|it| (Arc::new(it.route), it.listener)).unzip();
        let (mut workers, mut runtimes) = (Vec::new(), Vec::new());
        for number in 0..threads.max(1) {
            let (sender, receiver) = mpsc::channel(BACKLOG as usize);
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtimes.push(runtime.handle().clone());
            let worker = work(routes.clone(), receiver);
            std::thread::Builder::new().name(format!("route-{number}")).spawn(move || runtime.block_on(worker))?;
            workers.push(sender);
        }
        let waits = futures_util::future::join_all(routes.iter().map(|route| route.upstream.resolve())).await;
        let (inbound, outbound, mut upkeep) = (Drain::default(), Drain::default(), JoinSet::new());
        for (index, ((route, listener), wait)) in routes.iter().zip(listeners).zip(waits).enumerate() {
            let drain = if route.guard().is_some() { &inbound } else { &outbound };
            upkeep.spawn(drain.tasks.track_future(accept(listener, index, workers.clone(), drain.clone())));
            upkeep.spawn(keep_resolving(route.clone(), wait));
            if route.tls.is_some() || route.upstream.tls.is_some() {
                upkeep.spawn(keep_tls_fresh(route.clone()));
            }
        }
        Ok(Self { routes, inbound, outbound, _workers: workers, runtimes, _upkeep: upkeep })
    }

    /// The routes, in the order given.
    pub fn routes(&self) -> &[Arc<Route>] {
        &self.routes
    }

    /// The tasks alive on its threads.
    pub fn tasks(&self) -> usize {
        self.runtimes.iter().map(|runtime| runtime.metrics().num_alive_tasks()).sum()
    }

    /// Stops the calls that wait for an absent upstream, so that a drain does not wait for a hold to run out.
    pub fn close_holds(&self) {
        self.routes.iter().for_each(|route| route.upstream.policy.close_hold());
    }

    /// Closes the inbound listeners, and waits for the requests under way.
    pub async fn drain_inbound(&self) {
        self.inbound.finish().await;
    }

    /// Closes the outbound listeners, and waits for the calls under way.
    pub async fn drain_outbound(&self) {
        self.outbound.finish().await;
    }
}

impl Drain {
    async fn finish(&self) {
        self.begun.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// Deals connections to the workers in turn. One acceptor spreads them evenly, where the kernel would not.
async fn accept(listener: TcpListener, route: usize, workers: Vec<mpsc::Sender<Accepted>>, drain: Drain) {
    let door = Door::new(listener);
    let dealing = async {
        for worker in workers.iter().cycle() {
            let Some((socket, place)) = door.next().await else { return };
            if let Ok(socket) = socket.into_std() {
                let _ = worker
                    .send(Accepted { socket, route, place, drain: drain.clone(), _pending: drain.tasks.token() })
                    .await;
            }
        }
    };
    drain.begun.run_until_cancelled(dealing).await;
}

/// Names are also looked up all through a hold, since a service may come back at another address.
async fn keep_resolving(route: Arc<Route>, mut wait: Duration) {
    let mut resolved_at = Instant::now();
    loop {
        tokio::time::sleep(wait.saturating_sub(resolved_at.elapsed()).min(RESOLVE_IN_HOLD)).await;
        if resolved_at.elapsed() >= wait || route.upstream.policy.is_holding() {
            wait = route.upstream.resolve().await;
            resolved_at = Instant::now();
        }
    }
}

async fn keep_tls_fresh(route: Arc<Route>) {
    loop {
        tokio::time::sleep(TLS_REFRESH).await;
        let route = route.clone();
        let _ = tokio::task::spawn_blocking(move || route.refresh_tls()).await;
    }
}
