//! An inbound route: the calls into one service. They are guarded here, and never retried.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use steadfast::internal::{Driver, keep_a_tenth};
use steadfast::{Context, InvalidSetting, Policy};
use steadfast_http::internal::{Admitted, Failure, HttpCall, NoWork, Slot, TlsFiles, drop_times, is_grpc, pass_up};
use steadfast_http::{Answer, BoxError, Guard, Rules};
use steadfast_idempotency::Scope;
use steadfast_idempotency::internal::{Front, Reading};
use steadfast_store::internal::Store;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use crate::UpstreamSettings;
use crate::forward::{Forwarder, Through};
use crate::hop::RequestBody;
use crate::link::Links;
use crate::relay::Relay;

/// An `[inbound]` table.
#[derive(Clone, Debug)]
pub struct InboundSettings {
    /// The route's name.
    pub name: String,
    /// Where callers connect.
    pub listen: SocketAddr,
    /// The listener's certificates, if it takes TLS.
    pub tls: Option<TlsFiles>,
    /// The service.
    pub upstream: UpstreamSettings,
    /// The service's time to answer.
    pub timeout: Duration,
    /// The guard's limit.
    pub max_in_flight: u32,
    /// Whether the caller's counting and timing headers are used.
    pub trust_caller: bool,
    /// Whose a key is and how it is kept, if writes are deduplicated.
    pub idempotency: Option<(Scope, steadfast_idempotency::Settings)>,
}

impl InboundSettings {
    /// The defaults for a route with these addresses.
    pub fn new(name: String, listen: SocketAddr, upstream: UpstreamSettings) -> Self {
        Self {
            name,
            listen,
            tls: None,
            upstream,
            timeout: Duration::from_secs(30),
            max_in_flight: 1024,
            trust_caller: true,
            idempotency: None,
        }
    }

    /// Checks the values, and that the TLS files can be used.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        self.upstream.validate()?;
        self.policy()?;
        let tls = self.tls.as_ref().map(TlsFiles::server).transpose();
        tls.map(drop).map_err(|error| InvalidSetting::new("tls", format!("cannot serve: {error}")))
    }

    /// One attempt under a timeout. The guard in front of it has the same limit, and reaches it first.
    pub(crate) fn policy(&self) -> Result<Policy, InvalidSetting> {
        Policy::with(|settings| {
            (settings.name, settings.max_in_flight) = (self.name.clone(), self.max_in_flight);
            (settings.timeout, settings.deadline) = (self.timeout, self.timeout);
            (settings.attempts, settings.budget, settings.breaker) = (1, None, None);
        })
    }
}

pub(crate) struct Inbound {
    pub(crate) guard: Guard,
    pub(crate) keys: Option<Front>,
    rules: Rules,
    links: Arc<Links>,
}

/// The service's answer or the route's own, and why the service gave none.
pub(crate) type Forwarded = (Response<Answer<Relay>>, Option<Failure>);

impl Inbound {
    pub(crate) fn new(settings: &InboundSettings, links: Arc<Links>, store: Option<&Store>) -> Result<Self, BoxError> {
        let keys = match settings.idempotency.clone() {
            Some((scope, keys)) => {
                Some(Front::new(store.ok_or("idempotency needs a store")?.clone(), scope, keys, settings.timeout)?)
            }
            None => None,
        };
        Ok(Self {
            keys,
            guard: Guard::new(settings.max_in_flight).trust_caller(settings.trust_caller),
            rules: Rules::default(),
            links,
        })
    }

    pub(crate) async fn call(
        self: &Arc<Self>,
        tasks: &TaskTracker,
        forwarder: &Arc<Forwarder>,
        mut request: Request<RequestBody>,
    ) -> (Response<Answer<Relay>>, Option<Slot>) {
        let Admitted { slot, deadline, refusal } = match self.guard.admit(&mut request) {
            Ok(admitted) => admitted,
            Err(rejection) => return (*rejection, None),
        };
        let reading = match &self.keys {
            Some(keys) => keys.read(request).await,
            None => Reading::Unkeyed(request),
        };
        let (claim, mut request) = match reading {
            Reading::Unkeyed(request) => {
                return (self.forward(forwarder, request, deadline, refusal).await.0, Some(slot));
            }
            Reading::Refused(response) => return (response, None),
            Reading::Keyed(claim, request) => (claim, request),
        };

        // Once claimed, a request runs under the route's timeout even if its caller leaves, so that a retry finds the answer.
        drop_times(request.headers_mut());
        let (route, forwarder, tracker, grpc) =
            (self.clone(), forwarder.clone(), tasks.clone(), is_grpc(request.headers()));
        let running = tasks.spawn(async move {
            let forward =
                |request: Request<_>| route.forward(&forwarder, request.map(Answer::own), None, refusal.clone());
            let response =
                route.keys.as_ref()?.run((claim, request), (deadline, refusal.clone()), &tracker, forward).await;
            Some((response.map(Answer::flatten), Some(slot)))
        });
        let ended = match deadline {
            Some(deadline) => tokio::time::timeout_at(deadline, running).await.ok(),
            None => Some(running.await),
        };
        ended.and_then(Result::ok).flatten().unwrap_or_else(|| (Failure::Timeout.problem().response(grpc), None))
    }

    async fn forward(
        &self,
        forwarder: &Arc<Forwarder>,
        mut request: Request<RequestBody>,
        deadline: Option<Instant>,
        refusal: NoWork,
    ) -> Forwarded {
        let (policy, timeout) = (&forwarder.upstream.policy, forwarder.upstream.policy.settings().timeout);
        // The service's calls end a little before its own time does, so that it can still answer.
        let due =
            |from: Instant| from + keep_a_tenth(deadline.map_or(timeout, |deadline| timeout.min(deadline - from)));
        let link = self.links.open(request.headers_mut(), Some(due(Instant::now())));
        let call = HttpCall::forwarding(&self.rules, request, deadline, Through(forwarder));
        let upload = call.upload();
        // The timeout counts from the end of the upload, and so does the time of the calls made for it.
        let follow_upload = async {
            while upload.is_under_way() {
                tokio::time::sleep(timeout / 20).await;
                upload.read_at().into_iter().for_each(|read_at| link.extend(due(read_at)));
            }
            std::future::pending().await
        };
        let concluded = tokio::select! {
            biased;
            concluded = Driver::new(policy, Some(Context::default().within(deadline)), call) => concluded,
            never = follow_upload => never,
        };

        let failure = concluded.failure;
        let mut response = Relay::conclude(concluded);
        pass_up(link.gave_up(), &mut response);
        if failure.is_some_and(|failure| failure.verdict().did_no_work) {
            refusal.write(response.headers_mut());
        }
        if failure != Some(Failure::Timeout) {
            link.answered();
        }
        (response, failure)
    }
}
