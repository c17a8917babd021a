//! The components that a config calls for. Making a plan does all that can fail, and changes nothing that is running.
//!
//! A component whose settings have not changed is the very same value as in the plan before.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use steadfast_proxy::Resources;
use steadfast_queue::Queue;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::file_shares::FileShares;
use super::listeners::{AdminPart, ListenerPart, Terms};
use super::routes::{RoutePart, Wanted};
use super::sockets::Sockets;
use super::store::StorePart;
use super::supervisor::Component;
use super::workers::{QueuePart, SinkPart};
use crate::admin::Board;
use crate::check;
use crate::config::{Config, Place, Placed};
use crate::exit::Exit;
use crate::overview::Snapshot;

/// What outlives every plan.
pub(super) struct Fixtures {
    pub(super) resources: Resources,
    pub(super) board: Board,
    /// The connections to inbound routes, and the tasks of the queues and the sinks.
    pub(super) own_work: TaskTracker,
    /// The connections to outbound routes.
    pub(super) outbound_calls: TaskTracker,
    /// Tells the queues that a drain is nearly over.
    pub(super) give_up: CancellationToken,
}

#[derive(Clone, Default)]
pub(crate) struct Plan {
    pub(super) drain: Duration,
    pub(super) warnings: Vec<String>,
    pub(super) files: FileShares,
    store: Option<Arc<StorePart>>,
    queues: Vec<Arc<QueuePart>>,
    sinks: Vec<Arc<SinkPart>>,
    pub(super) routes: Vec<Arc<RoutePart>>,
    pub(super) listeners: Vec<Arc<ListenerPart>>,
    admin: Option<Arc<AdminPart>>,
    pub(super) sockets: Sockets,
}

impl Plan {
    /// What must run for `config`, given that this plan is running.
    pub(super) async fn next(&self, config: &Config, fixtures: &Fixtures) -> Result<Self, Exit> {
        let limit = rlimit::Resource::NOFILE.get_soft()?.try_into().unwrap_or(usize::MAX);
        let files = FileShares::of(config, fixtures.board.overview.workers.threads(), limit);
        let mut new = Self { drain: config.drain, warnings: check::warnings(config), files, ..Self::default() };
        if let Some(wanted) = config.needed_store() {
            let store = StorePart::plan(wanted, self.store.as_ref(), &fixtures.board.overview).await?;
            for queue in &config.queues {
                let queue = new.within_files(queue);
                new.queues.push(QueuePart::plan(&queue, &store, &self.queues, &fixtures.give_up)?);
            }
            new.store = Some(store);
        }
        for sink in &config.sinks {
            new.sinks.push(SinkPart::plan(sink, &self.sinks).await?);
        }
        let mut routes = Vec::new();
        for (wanted, place) in new.wanted_routes(config) {
            let listener = new.listen_for(&wanted, place, self, fixtures)?;
            routes.push(RoutePart::plan(wanted, listener.acceptor.address(), &self.routes, &fixtures.resources));
        }
        if let Some(Placed { value, place }) = &config.admin {
            let acceptor =
                new.sockets.claim((value.listen, place), "admin", &self.sockets, &fixtures.resources.files)?;
            new.admin =
                Some(AdminPart::plan(value, config.file.clone(), acceptor, self.admin.as_ref(), &fixtures.board));
        }
        new.routes = try_join_all(routes).await?;
        Ok(new)
    }

    fn within_files(&mut self, wanted: &Queue) -> Queue {
        let (mut queue, limit) = (wanted.clone(), self.files.limit);
        queue.concurrency = self.files.concurrency(wanted.concurrency);
        if queue.concurrency < wanted.concurrency {
            let Queue { name, concurrency, .. } = &queue;
            self.warnings.push(format!(
                "queue.{name}: a limit of {limit} open files leaves it a concurrency of {concurrency}; raise that limit"
            ));
        }
        queue
    }

    fn wanted_routes<'c>(&self, config: &'c Config) -> Vec<(Wanted, &'c Place)> {
        let outbound = config.outbound.iter().map(|Placed { value, place }| {
            let queue = self.queues.iter().find(|queue| Some(&queue.settings.name) == value.defer_to.as_ref());
            (Wanted::Outbound(value.clone(), queue.map(|queue| queue.handle.clone())), place)
        });
        let inbound = config.inbound.iter().map(|Placed { value, place }| {
            (Wanted::Inbound(value.clone(), self.store.clone().filter(|_| value.idempotency.is_some())), place)
        });
        outbound.chain(inbound).collect()
    }

    /// The listener of a route, which an earlier route of this plan may have already.
    fn listen_for(
        &mut self,
        route: &Wanted,
        place: &Place,
        old: &Self,
        fixtures: &Fixtures,
    ) -> Result<Arc<ListenerPart>, Exit> {
        let acceptor =
            self.sockets.claim((route.listen(), place), &route.name(), &old.sockets, &fixtures.resources.files)?;
        if let Some(shared) = self.listeners.iter().find(|listener| Arc::ptr_eq(&listener.acceptor, &acceptor)) {
            return Ok(shared.clone());
        }
        let (terms, tasks) = match route {
            Wanted::Outbound(..) => (Terms { is_inbound: false, tls: None }, &fixtures.outbound_calls),
            Wanted::Inbound(settings, _) => (Terms { is_inbound: true, tls: settings.tls.clone() }, &fixtures.own_work),
        };
        let listener = ListenerPart::plan(terms, acceptor, &old.listeners, (&fixtures.board.overview.workers, tasks))?;
        self.listeners.push(listener.clone());
        Ok(listener)
    }

    /// A step of a drain: the admin listener alone, or with the outbound routes.
    pub(super) fn reduced(&self, keeps_outbound: bool) -> Self {
        let mut new =
            Self { admin: self.admin.clone(), sockets: self.sockets.clone(), drain: self.drain, ..Self::default() };
        if keeps_outbound {
            new.routes = self.routes.iter().filter(|route| !route.is_inbound()).cloned().collect();
            new.listeners = self.listeners.iter().filter(|listener| !listener.terms.is_inbound).cloned().collect();
        }
        let used: Vec<_> =
            new.listeners.iter().map(|it| &it.acceptor).chain(new.admin.iter().map(|it| &it.acceptor)).collect();
        new.sockets.keep(|acceptor| used.iter().any(|used| Arc::ptr_eq(used, acceptor)));
        new
    }

    /// In the order in which they start.
    pub(super) fn components(&self) -> Vec<Arc<dyn Component>> {
        fn all<'a, C: Component>(parts: impl IntoIterator<Item = &'a Arc<C>>) -> Vec<Arc<dyn Component>> {
            parts.into_iter().map(|part| part.clone() as _).collect()
        }
        [
            all(&self.routes),
            all(&self.store),
            all(&self.queues),
            all(&self.sinks),
            all(&self.listeners),
            all(&self.admin),
        ]
        .concat()
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        Snapshot {
            routes: self.routes.iter().map(|part| (part.route.clone(), part.address)).collect(),
            admin: self.admin.as_ref().map(|part| part.acceptor.address()),
            store: self.store.as_ref().map(|part| part.store.clone()),
            queues: self.queues.iter().map(|part| part.handle.clone()).collect(),
            sinks: self.sinks.iter().map(|part| part.sink.clone()).collect(),
        }
    }
}
