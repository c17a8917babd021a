//! An outbound route: the calls from one service to one dependency.

use std::net::SocketAddr;
use std::sync::Arc;

use http::header::RETRY_AFTER;
use http::{Request, Response};
use steadfast::internal::{Driver, keep_a_tenth};
use steadfast::{Policy, Stop};
use steadfast_http::internal::{HttpCall, sender_waits};
use steadfast_http::{Answer, Rules};
use tokio::time::Instant;

use crate::UpstreamSettings;
use crate::forward::{Forwarder, Through};
use crate::hop::RequestBody;
use crate::link::Links;
use crate::relay::Relay;

/// An `[outbound]` table.
#[derive(Clone, Debug)]
pub struct OutboundSettings {
    /// Where callers connect.
    pub listen: SocketAddr,
    /// Where calls go.
    pub upstream: UpstreamSettings,
    /// How often and how soon to retry. Its name is the route's.
    pub policy: Policy,
    /// What to retry.
    pub rules: Rules,
}

pub(crate) struct Outbound {
    pub(crate) links: Arc<Links>,
    pub(crate) rules: Rules,
}

impl Outbound {
    pub(crate) async fn call(
        &self,
        forwarder: &Arc<Forwarder>,
        request: Request<RequestBody>,
    ) -> Response<Answer<Relay>> {
        let deadline = sender_waits(request.headers()).map(|wait| Instant::now() + keep_a_tenth(wait));
        let context = self.links.context(request.headers()).within(deadline);
        let deadline = context.deadline();
        let policy = &forwarder.upstream.policy;
        let mut concluded =
            Driver::new(policy, Some(context), HttpCall::new(&self.rules, request, deadline, Through(forwarder))).await;
        if concluded.unanswered.as_ref().is_some_and(|ending| ending.stop == Some(Stop::BreakerOpen)) {
            let seconds = policy.admits_in().as_millis().div_ceil(1000).max(1);
            concluded.response.headers_mut().insert(RETRY_AFTER, (seconds as u64).into());
        }
        Relay::conclude(concluded)
    }
}
