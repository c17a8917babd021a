//! An outbound route: the calls from one service to one dependency.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use http::header::RETRY_AFTER;
use http::{Request, Response};
use steadfast::internal::{Driver, Waits, keep_a_tenth};
use steadfast::{Context, Policy, Stop};
use steadfast_http::internal::{HttpCall, sender_waits};
use steadfast_http::{Answer, Rules};
use tokio::time::Instant;

use crate::UpstreamSettings;
use crate::defer::Deferral;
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
    /// The queue that takes the calls which fail.
    pub defer_to: Option<String>,
}

pub(crate) struct Outbound {
    pub(crate) links: Arc<Links>,
    pub(crate) deferral: Option<Deferral>,
    pub(crate) rules: Rules,
}

impl Outbound {
    pub(crate) fn call(
        &self,
        forwarder: &Arc<Forwarder>,
        request: Request<RequestBody>,
    ) -> impl Future<Output = Response<Answer<Relay>>> {
        match &self.deferral {
            Some(deferral) => Box::pin(self.call_or_defer(deferral, forwarder, request)).left_future(),
            None => {
                let linked = self.links.context(request.headers());
                self.call_in(linked, Waits::IfAwayOrSilent, forwarder, request).right_future()
            }
        }
    }

    async fn call_or_defer(
        &self,
        deferral: &Deferral,
        forwarder: &Arc<Forwarder>,
        mut request: Request<RequestBody>,
    ) -> Response<Answer<Relay>> {
        let (linked, timeout) = (self.links.context(request.headers()), forwarder.upstream.policy.settings().timeout);
        let job = match deferral.prepare(&mut request, self.rules.replay_limit, timeout).await {
            Ok(Some(job)) => job,
            Ok(None) => return self.call_in(linked, Waits::IfAwayOrSilent, forwarder, request).await,
            Err(failure) => return failure.problem().response(false),
        };
        // A call that ends in the queue has not given up, and has no need to wait in a hold.
        let own = Context::new(linked.deadline());
        let response = self.call_in(own.clone(), Waits::Never, forwarder, request).await;
        if own.gave_up()
            && response.status().is_server_error()
            && let Some(accepted) = deferral.accept(job).await
        {
            return accepted;
        }
        if own.gave_up() {
            linked.give_up();
        }
        response
    }

    fn call_in(
        &self,
        context: Context,
        waits: Waits,
        forwarder: &Arc<Forwarder>,
        request: Request<RequestBody>,
    ) -> impl Future<Output = Response<Answer<Relay>>> {
        let deadline = sender_waits(request.headers()).map(|wait| Instant::now() + keep_a_tenth(wait));
        let context = context.within(deadline);
        let deadline = context.deadline();
        let policy = &forwarder.upstream.policy;
        let call = HttpCall::new(&self.rules, request, deadline, Through(forwarder)).waiting(waits);
        Driver::new(policy, Some(context), call).map(|mut concluded| {
            let stop = concluded.unanswered.as_ref().and_then(|ending| ending.stop);
            if matches!(stop, Some(Stop::BreakerOpen | Stop::Unavailable | Stop::HoldFull)) {
                let seconds = policy.admits_in().as_millis().div_ceil(1000).max(1);
                concluded.response.headers_mut().insert(RETRY_AFTER, (seconds as u64).into());
            }
            Relay::conclude(concluded)
        })
    }
}
