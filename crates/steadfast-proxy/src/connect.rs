//! Opens a connection to an endpoint: TCP, then TLS, then HTTP.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use steadfast_http::internal::{Failure, causes, is_bad_certificate, is_unprocessed};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::connection::Connection;
use crate::upstream::{Endpoint, Protocol, Upstream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The head start of an endpoint's own address over its fallback, from RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);

/// Why an attempt got no answer.
#[derive(Debug)]
pub(crate) struct SendError {
    pub(crate) failure: Failure,
    pub(crate) cause: String,
}

impl SendError {
    pub(crate) fn new(failure: Failure, cause: &str) -> Self {
        Self { failure, cause: cause.into() }
    }

    /// Takes the error for `failure`, unless one of its causes is more exact.
    pub(crate) fn caused_by(failure: Failure, error: &(dyn Error + 'static)) -> Self {
        let failure = causes(error).find_map(exact_failure).unwrap_or(failure);
        Self { failure, cause: causes(error).last().unwrap_or(error).to_string() }
    }
}

fn exact_failure(error: &(dyn Error + 'static)) -> Option<Failure> {
    if is_unprocessed(error) {
        return Some(Failure::NotSent);
    }
    is_bad_certificate(error)?.then_some(Failure::Certificate)
}

pub(crate) async fn connect(
    upstream: &Upstream,
    endpoint: &Endpoint,
    protocol: Protocol,
) -> Result<Connection, SendError> {
    // Ending a little before the attempt does shows that nothing was sent, so even a POST can go elsewhere.
    let limit = CONNECT_TIMEOUT.min(upstream.policy.settings().longest_attempt() / 10 * 9);
    let connected = tokio::time::timeout(limit, handshake(upstream, endpoint, protocol)).await;
    connected.unwrap_or_else(|_| Err(SendError::new(Failure::ConnectTimeout, "connecting timed out")))
}

async fn handshake(upstream: &Upstream, endpoint: &Endpoint, protocol: Protocol) -> Result<Connection, SendError> {
    let address = endpoint.address.ok_or_else(|| SendError::new(Failure::Dns, "the name has no address"))?;
    let fallback = *endpoint.fallback.read();
    let socket = dial(address, fallback).await.map_err(|error| SendError::caused_by(Failure::Connect, &error))?;
    tune(&socket);
    let Some(tls) = upstream.tls.as_ref().filter(|_| endpoint.origin.tls) else {
        return Connection::over(socket, protocol == Protocol::Http2).await;
    };
    let offered: &[&[u8]] = match protocol {
        Protocol::Auto => &[b"h2", b"http/1.1"],
        Protocol::Http1 => &[b"http/1.1"],
        Protocol::Http2 => &[b"h2"],
    };
    let mut config = Arc::unwrap_or_clone(tls.current());
    config.alpn_protocols = offered.iter().map(|name| name.to_vec()).collect();
    let stream = TlsConnector::from(Arc::new(config))
        .connect(endpoint.origin.server_name.clone(), socket)
        .await
        .map_err(|error| SendError::caused_by(Failure::Handshake, &error))?;
    let http2 = protocol == Protocol::Http2 || stream.get_ref().1.alpn_protocol() == Some(b"h2");
    Connection::over(stream, http2).await
}

async fn dial(address: SocketAddr, fallback: Option<SocketAddr>) -> io::Result<TcpStream> {
    let mut own = TcpStream::connect(address).boxed();
    let Some(fallback) = fallback else { return own.await };
    match tokio::time::timeout(HEAD_START, &mut own).await {
        Ok(Ok(socket)) => Ok(socket),
        Ok(Err(_)) => TcpStream::connect(fallback).await,
        Err(_) => futures_util::future::select_ok([own, TcpStream::connect(fallback).boxed()]).await.map(|won| won.0),
    }
}

/// Both options are only optimisations, so a socket that refuses them is still used.
pub(crate) fn tune(socket: &TcpStream) {
    let _ = socket.set_nodelay(true);
    let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(45));
    let _ = socket2::SockRef::from(socket).set_tcp_keepalive(&keepalive);
}
