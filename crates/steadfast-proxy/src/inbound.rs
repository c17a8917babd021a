//! An inbound route: the calls into one service. They are guarded here, and never retried.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use http_body::Body;
use steadfast::internal::{Driver, keep_a_tenth};
use steadfast::{Context, InvalidSetting, Policy};
use steadfast_http::internal::{Admitted, Failure, HttpCall, Refusal, Slot, TlsFiles, is_short, pass_up};
use steadfast_http::{Answer, Guard, Rules};
use tokio::time::Instant;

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
    rules: Rules,
    links: Arc<Links>,
}

/// The service's answer or the route's own, and why the service gave none.
pub(crate) type Forwarded = (Response<Answer<Relay>>, Option<Failure>);

impl Inbound {
    pub(crate) fn new(settings: &InboundSettings, links: Arc<Links>) -> Self {
        Self {
            guard: Guard::new(settings.max_in_flight).trust_caller(settings.trust_caller),
            rules: Rules::default(),
            links,
        }
    }

    pub(crate) async fn call(
        &self,
        forwarder: &Arc<Forwarder>,
        mut request: Request<RequestBody>,
    ) -> (Response<Answer<Relay>>, Option<Slot>) {
        match self.guard.admit(&mut request) {
            Ok(Admitted { slot, deadline, refusal }) => {
                (self.forward(forwarder, request, deadline, refusal).await.0, Some(slot))
            }
            Err(rejection) => (*rejection, None),
        }
    }

    pub(crate) async fn forward(
        &self,
        forwarder: &Arc<Forwarder>,
        mut request: Request<RequestBody>,
        deadline: Option<Instant>,
        refusal: Refusal,
    ) -> Forwarded {
        let (policy, now) = (&forwarder.upstream.policy, Instant::now());
        let own_time = is_short(request.body().size_hint().exact()).then_some(policy.settings().timeout);
        let time = deadline.map(|deadline| deadline - now).into_iter().chain(own_time).min();
        // The service's calls end a little before its own time does, so that it can still answer.
        let link = self.links.open(request.headers_mut(), time.map(|time| now + keep_a_tenth(time)));
        let call = HttpCall::forwarding(&self.rules, request, deadline, Through(forwarder));
        let concluded = Driver::new(policy, Some(Context::default().within(deadline)), call).await;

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
