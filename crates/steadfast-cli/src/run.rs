//! Starts everything in a config, and drains it on a signal.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use steadfast_kafka::internal::Sink;
use steadfast_proxy::{Bound, Links, Route, Server};
use steadfast_queue::Worker;
use steadfast_queue::internal::Handle;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::check::outbound::{origins, what_is_done};
use crate::config::{Config, Place, Placed};
use crate::exit::Exit;
use crate::output::spell;
use crate::runtime::{StopSignals, block_on};
use crate::{admin, check, log};

/// Events with this target come once each, and are not rate-limited.
const ONCE: &str = "steadfast::run";

pub(crate) fn serve(config: Config) -> Result<(), Exit> {
    let _logging = log::start()?;
    block_on(async {
        let mut stop = StopSignals::listen()?;
        let running = Running::start(&config).await?;
        stop.next().await;
        tracing::info!(target: ONCE, "draining for up to {}", spell(config.drain));
        tokio::select! {
            () = running.drain() => tracing::info!(target: ONCE, "drained"),
            () = tokio::time::sleep(config.drain) => tracing::warn!(target: ONCE, "the drain time is over; ending what is left"),
            () = stop.next() => tracing::warn!(target: ONCE, "signalled again; ending what is left"),
        }
        Ok(())
    })
}

/// All that a config has started.
pub(crate) struct Running {
    pub(crate) server: Server,
    pub(crate) admin: Option<SocketAddr>,
    pub(crate) store: Option<steadfast_store::internal::Store>,
    pub(crate) queues: Vec<Arc<Handle>>,
    pub(crate) sinks: Vec<Arc<Sink>>,
    pub(crate) draining: CancellationToken,
    pub(crate) status: admin::Latest,
    workers: TaskTracker,
}

impl Running {
    /// Nothing is served until every port is bound.
    pub(crate) async fn start(config: &Config) -> Result<Arc<Self>, Exit> {
        let store = match config.needed_store() {
            Some(store) => Some(store.open().await?),
            None => None,
        };
        // What is still running near the end of the drain is handed back, which takes a moment too.
        let worker =
            store.clone().map(|store| Worker::on(store).drain(config.drain.saturating_sub(Duration::from_secs(2))));
        let worker = worker.map(|worker| config.queues.iter().cloned().fold(worker, steadfast_kafka::publish));
        let mut sinks = Vec::new();
        for sink in &config.sinks {
            sinks.push(Arc::new(sink.open().await?));
        }
        let queues = worker.as_ref().map(Worker::handles).unwrap_or_default();
        let (links, mut bound, mut summaries) = (Arc::<Links>::default(), Vec::new(), Vec::new());
        for Placed { value, place } in &config.outbound {
            let route = Route::outbound(value.clone(), links.clone(), &queues)?;
            bound.push(Bound::new(route).map_err(|error| cannot_listen(place, value.listen, &error))?);
            summaries.push(("outbound", origins(&value.upstream), what_is_done(value)));
        }
        for Placed { value, place } in &config.inbound {
            let route = Route::inbound(value.clone(), links.clone(), store.as_ref()).map_err(Exit::failure)?;
            bound.push(Bound::new(route).map_err(|error| cannot_listen(place, value.listen, &error))?);
            summaries.push(("inbound", origins(&value.upstream), check::inbound::what_is_done(value)));
        }
        let admin = match &config.admin {
            Some(admin) => {
                let listener = TcpListener::bind(admin.value.listen).await;
                Some((listener.map_err(|error| cannot_listen(&admin.place, admin.value.listen, &error))?, &admin.value))
            }
            None => None,
        };
        let threads = match config.threads {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            threads => threads.into(),
        };
        let running = Arc::new(Self {
            server: Server::start(bound, threads).await?,
            admin: admin.as_ref().map(|(listener, _)| listener.local_addr()).transpose()?,
            store,
            queues,
            sinks,
            draining: CancellationToken::new(),
            status: admin::Latest::default(),
            workers: TaskTracker::new(),
        });
        if let Some(worker) = worker {
            running.workers.spawn(worker.start(running.draining.clone().cancelled_owned())?);
            tokio::spawn(report_undeclared(Arc::downgrade(&running)));
        }

        check::warnings(config).iter().for_each(|warning| tracing::warn!(target: ONCE, "{warning}"));
        for (route, (way, upstream, summary)) in running.server.routes().iter().zip(summaries) {
            let (name, listen, upstream) = (route.name(), route.listen(), upstream.join(", "));
            tracing::info!(target: ONCE, "{way}.{name} listening on {listen} -> {upstream}: {summary}");
        }
        for queue in &config.queues {
            tracing::info!(target: ONCE, "queue.{} {}", queue.name, check::queue::what_is_done(queue));
        }
        for sink in &running.sinks {
            running.workers.spawn(sink.clone().run(running.draining.clone()));
            tracing::info!(target: ONCE, "sink.{} {}", sink.settings.consumer.name, check::sink::what_is_done(&sink.settings));
        }
        if let Some((listener, settings)) = admin {
            tracing::info!(target: ONCE, "admin listening on {}", listener.local_addr()?);
            tokio::spawn(admin::serve(listener, settings, running.clone()));
        }
        tracing::info!(target: ONCE, "ready");
        Ok(running)
    }

    async fn drain(&self) {
        self.draining.cancel();
        self.workers.close();
        self.server.close_holds();
        tokio::join!(self.server.drain_inbound(), self.workers.wait());
        // Last, since the requests under way may have needed them.
        self.server.drain_outbound().await;
    }
}

/// A job in a queue that this process does not work may have a misspelt name, and would wait for ever.
async fn report_undeclared(running: Weak<Running>) {
    while let Some(running) = running.upgrade() {
        for (queue, waiting) in admin::undeclared(&running).await {
            tracing::warn!(target: "steadfast", queue, waiting, "jobs wait in a queue that this process does not declare");
        }
        drop(running);
        tokio::time::sleep(Duration::from_secs(300)).await;
    }
}

fn cannot_listen(place: &Place, address: SocketAddr, error: &io::Error) -> Exit {
    Exit::failure(match error.kind() {
        ErrorKind::AddrInUse => {
            format!("{place} is {address}, which is in use; stop what listens there, or choose another port")
        }
        _ => format!("{place} is {address}, where this process cannot listen ({error}); choose another address"),
    })
}
