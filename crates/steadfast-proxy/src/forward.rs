//! Sends one attempt to one endpoint. Inbound and outbound routes share it.

use std::borrow::Borrow;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{HOST, UPGRADE};
use http::{Response, StatusCode};
use hyper::body::Incoming;
use steadfast::internal::EndpointId;
use steadfast_http::internal::{Failure, Transport, has, is_grpc};

use crate::connect::{SendError, connect};
use crate::connection::{Connection, Outgoing};
use crate::hop::{self, RequestBody};
use crate::pool::Pool;
use crate::relay::Relay;
use crate::upstream::{Endpoint, Protocol, Upstream};

/// One thread's way to a route's upstream.
pub(crate) struct Forwarder {
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) pool: Pool,
    /// Whether the upstream sees the caller's `Host`, and not its own.
    pub(crate) keeps_host: bool,
}

pub(crate) type Attempt<'a> = BoxFuture<'a, Result<Response<Relay>, SendError>>;

/// A forwarder, as the transport of one call.
pub(crate) struct Through<'a>(pub(crate) &'a Arc<Forwarder>);

impl<'a> Transport<RequestBody> for Through<'a> {
    type Body = Relay;
    type Error = SendError;
    type Future = Attempt<'a>;

    fn send(&mut self, request: Outgoing, endpoint: EndpointId) -> Attempt<'a> {
        Forwarder::attempt(self.0, request, endpoint, || ())
    }

    fn failure(&self, error: &SendError) -> Failure {
        error.failure
    }

    fn cause(&self, error: &SendError) -> String {
        error.cause.clone()
    }

    fn endpoint_name(&self, endpoint: EndpointId) -> Option<String> {
        self.0.upstream.endpoint(endpoint).map(|endpoint| endpoint.name())
    }
}

fn unsendable() -> SendError {
    SendError::new(Failure::Other, "the request's target cannot be forwarded")
}

impl Forwarder {
    /// Aims a request at an endpoint, and chooses its protocol.
    fn address(&self, request: &mut Outgoing, id: EndpointId) -> Result<(Arc<Endpoint>, Protocol), SendError> {
        let endpoint = self.upstream.endpoint(id).ok_or_else(|| SendError::new(Failure::Dns, "the address is gone"))?;
        let origin = &endpoint.origin;
        *request.uri_mut() = origin.target(std::mem::take(request.uri_mut())).ok_or_else(unsendable)?;
        if !self.keeps_host || !request.headers().contains_key(HOST) {
            request.headers_mut().insert(HOST, origin.host_header.clone());
            steadfast_http::internal::address_token(request.headers_mut(), origin.authority.as_str());
        }
        let protocol = match self.upstream.settings.protocol {
            _ if has(request.headers(), &UPGRADE) => Protocol::Http1,
            Protocol::Auto if is_grpc(request.headers()) => Protocol::Http2,
            Protocol::Auto if !origin.tls => Protocol::Http1,
            chosen => chosen,
        };

        Ok((endpoint, protocol))
    }

    /// Starts an attempt. `on_sending` is called once there is a connection to send it on.
    pub(crate) fn attempt<'a>(
        forwarder: impl Borrow<Arc<Self>> + Send + 'a,
        mut request: Outgoing,
        id: EndpointId,
        on_sending: impl Fn() + Send + 'a,
    ) -> Attempt<'a> {
        let (endpoint, protocol) = match forwarder.borrow().address(&mut request, id) {
            Ok(addressed) => addressed,
            Err(error) => return std::future::ready(Err(error)).boxed(),
        };
        // A pooled connection that turns out to be closed gives the request back, which costs no attempt.
        Box::pin(async move {
            let forwarder: &Arc<Self> = forwarder.borrow();
            loop {
                let pooled = forwarder.pool.take(id, protocol);
                let reused = pooled.is_some();
                let mut connection = match pooled {
                    Some(connection) => connection,
                    None => connect(&forwarder.upstream, &endpoint, protocol).boxed().await?,
                };
                if let (Connection::Http2(new), false) = (&connection, reused) {
                    forwarder.pool.share(id, new);
                }
                hop::frame(&mut request, &endpoint.origin, matches!(connection, Connection::Http2(_)))
                    .ok_or_else(unsendable)?;
                on_sending();
                let mut failed = match connection.send(request).await {
                    Ok(response) if hop::has_unknown_coding(response.headers()) => {
                        return Err(SendError::new(
                            Failure::Other,
                            "the answer has a Transfer-Encoding other than chunked",
                        ));
                    }
                    Ok(response) => return Ok(forwarder.relay(response, connection, id)),
                    Err(failed) => failed,
                };
                let failure = match failed.take_message() {
                    Some(unsent) if reused => {
                        request = unsent;
                        continue;
                    }
                    Some(_) => Failure::NotSent,
                    None => Failure::Lost,
                };
                let ended_by = if let Connection::Http1(http1) = &connection { http1.error.as_ref() } else { None };
                return Err(SendError::caused_by(failure, ended_by.unwrap_or(failed.error())));
            }
        })
    }

    fn relay(
        self: &Arc<Self>,
        mut response: Response<Incoming>,
        mut connection: Connection,
        id: EndpointId,
    ) -> Response<Relay> {
        if let (Connection::Http1(http1), Some(timeout)) =
            (&mut connection, hop::keep_alive_timeout(response.headers()))
        {
            // The margin keeps a request from crossing the upstream's close on the wire.
            http1.idle_limit = http1.idle_limit.min(timeout - (timeout / 4).min(std::time::Duration::from_secs(1)));
        }
        hop::strip(response.headers_mut());
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            hop::ask_for_websocket(response.headers_mut());
        }
        *response.version_mut() = http::Version::HTTP_11;
        response.map(|body| Relay::new(body, connection, id, self.clone()))
    }
}
