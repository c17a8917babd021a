//! A listener's view of a route: one request in, one answer out.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use steadfast::Snapshot;
use steadfast_http::internal::{Failure, Holding, Problem, TlsError, TlsWatch, explain, has, is_grpc};
use steadfast_http::{Answer, BoxError, Guard};
use tokio_rustls::TlsAcceptor;

use crate::guarded::GuardedRequest;
use crate::hop::{self, Via};
use crate::inbound::Inbound;
use crate::outbound::Outbound;
use crate::relay::Relay;
use crate::tunnel::tunnel;
use crate::upstream::Upstream;
use crate::worker::Caller;
use crate::{InboundSettings, Links, OutboundSettings};

/// One listener, and what is done with its requests.
pub struct Route {
    pub(crate) listen: SocketAddr,
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) tls: Option<TlsWatch<TlsAcceptor>>,
    via: Via,
    role: Role,
}

enum Role {
    Inbound(Arc<Inbound>),
    Outbound(Outbound),
}

impl Route {
    /// An outbound route.
    pub fn outbound(
        settings: OutboundSettings,
        links: Arc<Links>,
        queues: &[Arc<steadfast_queue::internal::Handle>],
    ) -> Result<Self, TlsError> {
        let OutboundSettings { listen, upstream, policy, rules, defer_to } = settings;
        let queue = queues.iter().find(|handle| Some(&handle.queue.name) == defer_to.as_ref());
        let deferral = queue.map(|queue| crate::defer::Deferral::new(queue.clone(), &upstream.origins));
        let upstream = Arc::new(Upstream::new(upstream, policy)?);
        Ok(Self {
            listen,
            upstream,
            tls: None,
            via: Via::new(),
            role: Role::Outbound(Outbound { rules, links, deferral }),
        })
    }

    /// An inbound route, whose requests are linked to the calls on the outbound routes with the same `links`.
    pub fn inbound(
        settings: InboundSettings,
        links: Arc<Links>,
        store: Option<&steadfast_store::internal::Store>,
    ) -> Result<Self, BoxError> {
        let (policy, role) = (settings.policy()?, Role::Inbound(Inbound::new(&settings, links, store)?.into()));
        let watch = |files| TlsWatch::new(files, |files| files.server().map(|config| Arc::new(config).into()));
        let (upstream, tls) =
            (Arc::new(Upstream::new(settings.upstream, policy)?), settings.tls.map(watch).transpose()?);
        Ok(Self { listen: settings.listen, upstream, tls, via: Via::new(), role })
    }

    /// Its guard, if it is inbound.
    pub fn guard(&self) -> Option<&Guard> {
        match &self.role {
            Role::Inbound(inbound) => Some(&inbound.guard),
            Role::Outbound(_) => None,
        }
    }

    /// What has become of its keyed requests, if it deduplicates.
    pub fn keys(&self) -> Option<steadfast_idempotency::Snapshot> {
        let Role::Inbound(inbound) = &self.role else { return None };
        inbound.keys.as_ref().map(|keys| keys.snapshot())
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.upstream.policy.settings().name
    }

    /// The address that it listens on.
    pub fn listen(&self) -> SocketAddr {
        self.listen
    }

    /// Its counters and state.
    pub fn snapshot(&self) -> Snapshot {
        self.upstream.policy.snapshot()
    }

    /// The name of an endpoint in a snapshot, unless it has just gone.
    pub fn endpoint_name(&self, id: u64) -> Option<String> {
        self.upstream.endpoint(id).map(|endpoint| endpoint.name())
    }

    pub(crate) fn refresh_tls(&self) {
        self.upstream.tls.iter().for_each(TlsWatch::refresh);
        self.tls.iter().for_each(TlsWatch::refresh);
    }

    /// Neither this nor the steps below it is an `async fn`, each of which would keep two more copies of the request.
    pub(crate) fn answer(&self, caller: Arc<Caller>, mut request: Request<Incoming>) -> BoxFuture<'static, Reply> {
        if let Err(problem) = hop::receive(&mut request, &self.via) {
            let mut response = own_answer(&problem, is_grpc(request.headers()));
            if request.version() != http::Version::HTTP_2 {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            return std::future::ready(response).boxed();
        }
        let upgrade = has(request.headers(), &UPGRADE).then(|| hyper::upgrade::on(&mut request));
        Box::pin(async move {
            let Caller { route, forwarder, activity, tasks } = &*caller;
            let (mut response, slot) = match &route.role {
                Role::Inbound(inbound) => inbound.call(tasks, forwarder, request.map(Answer::passed)).boxed().await,
                Role::Outbound(outbound) => (outbound.call(forwarder, request.map(Answer::passed)).await, None),
            };
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                let Some(upgrade) = upgrade else { return own_answer(&Failure::Other.problem(), false) };
                let idle_timeout = route.upstream.settings.idle_timeout;
                tasks.spawn(tunnel(upgrade, hyper::upgrade::on(&mut response), activity.clone(), idle_timeout));
            }
            response.map(|body| Holding::new(body, slot))
        })
    }
}

type Reply = Response<Holding<Answer<Relay>, Option<Arc<GuardedRequest>>>>;

fn own_answer(problem: &Problem, grpc: bool) -> Reply {
    let mut response = problem.response(grpc);
    explain(response.headers_mut(), Some(problem.name));
    response.map(|body| Holding::new(body, None))
}
