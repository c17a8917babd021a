//! A listener's view of a route: one request in, one answer out.

use std::net::SocketAddr;
use std::sync::Arc;

use http::header::{CONNECTION, UPGRADE};
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use steadfast::Snapshot;
use steadfast_http::Answer;
use steadfast_http::internal::{Failure, Problem, TlsError, explain, is_grpc};

use crate::forward::Forwarder;
use crate::hop::{self, Via};
use crate::relay::Relay;
use crate::tunnel::tunnel;
use crate::upstream::Upstream;
use crate::worker::Caller;
use crate::{Outbound, OutboundSettings};

/// One listener, and what is done with its requests.
pub struct Route {
    pub(crate) listen: SocketAddr,
    pub(crate) upstream: Arc<Upstream>,
    via: Via,
    outbound: Outbound,
}

impl Route {
    /// An outbound route.
    pub fn outbound(settings: OutboundSettings) -> Result<Self, TlsError> {
        let OutboundSettings { listen, upstream, policy, rules } = settings;
        let upstream = Arc::new(Upstream::new(upstream, policy)?);
        Ok(Self { listen, upstream, via: Via::new(), outbound: Outbound { rules } })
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
        self.upstream.tls.iter().for_each(|tls| tls.refresh());
    }

    pub(crate) async fn answer(
        &self,
        forwarder: &Arc<Forwarder>,
        caller: &Caller,
        mut request: Request<Incoming>,
    ) -> Response<Answer<Relay>> {
        if let Err(problem) = hop::receive(&mut request, &self.via) {
            let mut response = own_answer(&problem, is_grpc(request.headers()));
            if request.version() != http::Version::HTTP_2 {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            return response;
        }
        let upgrade = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
        let mut response = self.outbound.call(forwarder, request.map(Answer::passed)).await;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let Some(upgrade) = upgrade else { return own_answer(&Failure::Other.problem(), false) };
            let idle_timeout = self.upstream.settings.idle_timeout;
            caller.tasks.spawn(tunnel(
                upgrade,
                hyper::upgrade::on(&mut response),
                caller.activity.clone(),
                idle_timeout,
            ));
        }
        response
    }
}

fn own_answer(problem: &Problem, grpc: bool) -> Response<Answer<Relay>> {
    let mut response = problem.response(grpc);
    explain(response.headers_mut(), Some(problem.name), None);
    response
}
