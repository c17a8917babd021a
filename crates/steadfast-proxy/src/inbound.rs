//! An inbound route: the calls into one service. They are guarded here, and never retried.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use steadfast::internal::{Driver, GuardSize, keep_a_tenth, timeout_at};
use steadfast::{Context, HoldSettings, InvalidSetting, Policy, Stop};
use steadfast_http::internal::{
    Admitted, Failure, HttpCall, NoWork, PROXY_STATUS, Problem, TlsFiles, drop_times, is_grpc, pass_up,
};
use steadfast_http::{Answer, BoxError, Guard, Rules};
use steadfast_idempotency::Scope;
use steadfast_idempotency::internal::{Front, Reading};
use steadfast_store::internal::Store;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use crate::UpstreamSettings;
use crate::forward::{Forwarder, Through};
use crate::guarded::{CallerWatch, GuardedRequest, GuardedThrough};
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
    pub max_in_flight: GuardSize,
    /// How requests wait while the service is away, if they do.
    pub hold: Option<HoldSettings>,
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
            max_in_flight: GuardSize::Automatic,
            hold: None,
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

    /// One attempt under a timeout. The guard in front of it reaches its limit first, except in a hold's release.
    pub(crate) fn policy(&self) -> Result<Policy, InvalidSetting> {
        Policy::with(|settings| {
            (settings.name, settings.max_in_flight) = (self.name.clone(), self.max_in_flight.most_requests());
            (settings.timeout, settings.deadline) = (self.timeout, self.timeout);
            (settings.budget, settings.breaker, settings.hold) = (None, None, self.hold);
            // One attempt would turn the hold off. A forwarded request is never retried, whatever this says.
            settings.attempts = 2;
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
            guard: Guard::sized(settings.max_in_flight).trust_caller(settings.trust_caller),
            rules: Rules::default(),
            links,
        })
    }

    pub(crate) async fn call(
        self: &Arc<Self>,
        tasks: &TaskTracker,
        forwarder: &Arc<Forwarder>,
        mut request: Request<RequestBody>,
    ) -> (Response<Answer<Relay>>, Option<Arc<GuardedRequest>>) {
        let policy = &forwarder.upstream.policy;
        let hold_capacity = policy.settings().hold.filter(|_| policy.is_holding()).map_or(0, |hold| hold.calls);
        let Admitted { slot, deadline, refusal } = match self.guard.admit(&mut request, hold_capacity) {
            Ok(admitted) => admitted,
            Err(rejection) => return (*rejection, None),
        };
        let guarded = GuardedRequest::new(slot);
        let watch = CallerWatch(&guarded.slot);
        if guarded.slot.had_to_wait() {
            let (longest, grpc) = (Instant::now() + policy.settings().timeout, is_grpc(request.headers()));
            let turn = std::future::poll_fn(|cx| guarded.slot.poll_turn(cx));
            match Box::pin(timeout_at(deadline.map_or(longest, |deadline| deadline.min(longest)), turn)).await {
                Ok(Ok(())) => {}
                Ok(Err(rejection)) => return (refusal.reject(rejection, grpc), None),
                Err(_) => {
                    guarded.slot.expired();
                    let mut response = Problem::not_admitted(Stop::Deadline).response(grpc);
                    refusal.write(response.headers_mut());
                    return (response, None);
                }
            }
        }
        let reading = match &self.keys {
            Some(keys) => keys.read(request).await,
            None => Reading::Unkeyed(request),
        };
        let (response, failure) = match reading {
            Reading::Unkeyed(request) => self.forward(forwarder, &guarded, request, deadline, refusal).await,
            Reading::Refused(response) => (response, None),
            Reading::Keyed(claim, mut request) => {
                // Once claimed, a request runs under the route's timeout even if its caller leaves, so that a retry
                // finds the answer.
                drop_times(request.headers_mut());
                let grpc = is_grpc(request.headers());
                let (route, forwarder, guarded, tracker) =
                    (self.clone(), forwarder.clone(), guarded.clone(), tasks.clone());
                let running = tasks.spawn(async move {
                    let forward = |request: Request<_>| {
                        route.forward(&forwarder, &guarded, request.map(Answer::own), None, refusal.clone())
                    };
                    let keys = route.keys.as_ref()?;
                    Some(keys.run((claim, request), (deadline, refusal.clone()), &tracker, forward).await)
                });
                let ended = match deadline {
                    Some(deadline) => timeout_at(deadline, running).await.ok(),
                    None => Some(running.await),
                };
                match ended.and_then(Result::ok).flatten() {
                    Some(response) => (response.map(Answer::flatten), None),
                    None => (Failure::Timeout.problem().response(grpc), Some(Failure::Timeout)),
                }
            }
        };
        if failure == Some(Failure::Timeout) {
            return (response, None);
        }
        watch.stayed();
        (response, Some(guarded))
    }

    async fn forward(
        &self,
        forwarder: &Arc<Forwarder>,
        guarded: &Arc<GuardedRequest>,
        mut request: Request<RequestBody>,
        deadline: Option<Instant>,
        refusal: NoWork,
    ) -> Forwarded {
        let (policy, timeout) = (&forwarder.upstream.policy, forwarder.upstream.policy.settings().timeout);
        // The service's calls end a little before its own time does, so that it can still answer.
        let due =
            |from: Instant| from + keep_a_tenth(deadline.map_or(timeout, |deadline| timeout.min(deadline - from)));
        let link = self.links.open(request.headers_mut(), Some(due(Instant::now())));
        let call = HttpCall::forwarding(&self.rules, request, deadline, GuardedThrough(Through(forwarder), guarded));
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

        // A request that was stopped before its attempt, as in a hold, was never sent.
        let failure = concluded.failure.or(concluded.unanswered.as_ref().map(|_| Failure::NotSent));
        let had_no_turn = concluded.failure.is_none()
            && (concluded.unanswered.as_ref()).is_some_and(|ending| {
                ending.held.is_none() && matches!(ending.stop, Some(Stop::Deadline | Stop::Overloaded))
            });
        let mut response = Relay::conclude(concluded);
        if had_no_turn {
            // A refusal with this header would tell the caller that the service is away.
            response.headers_mut().remove(PROXY_STATUS);
        }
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
