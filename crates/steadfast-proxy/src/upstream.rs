//! The other side of a route: its origins, and the endpoints that their names resolve to.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::RwLock;
use rustls::ClientConfig;
use steadfast::internal::EndpointId;
use steadfast::{InvalidSetting, Policy};
use steadfast_http::internal::{TlsError, TlsFiles, TlsWatch};

use crate::Origin;

const MAX_ORIGINS: usize = 1024;
const MAX_ADDRESSES: usize = 256;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
/// How soon a name with no address is looked up again, at the latest.
const UNRESOLVED_INTERVAL: Duration = Duration::from_secs(1);

/// How to reach a route's upstream.
#[derive(Clone, Debug)]
pub struct UpstreamSettings {
    /// Its URLs.
    pub origins: Vec<Origin>,
    /// The version of HTTP.
    pub protocol: Protocol,
    /// The certificates for `https`.
    pub tls: TlsFiles,
    /// How often names are looked up.
    pub resolve: Duration,
    /// The longest silence within a body or a WebSocket.
    pub idle_timeout: Duration,
}

impl UpstreamSettings {
    /// The defaults for these URLs.
    pub fn new(origins: Vec<Origin>) -> Self {
        let (resolve, idle_timeout) = (Duration::from_secs(5), Duration::from_secs(300));
        Self { origins, protocol: Protocol::Auto, tls: TlsFiles::default(), resolve, idle_timeout }
    }

    /// Checks the values, and that the TLS files can be used.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        let wrong = |setting, problem: &str| Err(InvalidSetting::new(setting, problem));
        let has_tls_files = self.tls.ca.is_some() || self.tls.identity.is_some();
        if self.origins.is_empty() {
            wrong("upstream", "is missing; add a line such as upstream = \"http://127.0.0.1:8000\"")
        } else if self.origins.len() > MAX_ORIGINS {
            wrong("upstream", &format!("has more than {MAX_ORIGINS} URLs; use a name with several addresses"))
        } else if self.resolve < Duration::from_millis(10) {
            wrong("resolve", "is under 10ms; use a longer time, such as 5s")
        } else if self.idle_timeout.is_zero() {
            wrong("idle_timeout", "is 0; use a longer time, such as 5min")
        } else if !has_tls_files {
            Ok(())
        } else if !self.origins.iter().any(Origin::is_https) {
            wrong("tls", "is set, but no upstream is https; change the URL or remove the files")
        } else {
            self.tls.client().map(drop).or_else(|error| wrong("tls", &format!("file {error}")))
        }
    }
}

/// The version of HTTP spoken to an upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// What TLS negotiates. Without TLS, HTTP/2 for gRPC and HTTP/1.1 for the rest.
    Auto,
    /// HTTP/1.1.
    Http1,
    /// HTTP/2, with or without TLS.
    Http2,
}

/// One address of one origin.
#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) id: EndpointId,
    pub(crate) origin: Origin,
    /// `None` while the name has never resolved.
    pub(crate) address: Option<SocketAddr>,
    /// An address of the same name in the other IP family, for a host or a network that has only one of the two.
    pub(crate) fallback: RwLock<Option<SocketAddr>>,
}

impl Endpoint {
    pub(crate) fn name(&self) -> String {
        match self.address.filter(|_| self.origin.host.parse::<IpAddr>().is_err()) {
            Some(address) => format!("{} ({})", self.origin, address.ip()),
            None => self.origin.to_string(),
        }
    }
}

pub(crate) struct Upstream {
    pub(crate) settings: UpstreamSettings,
    pub(crate) policy: Policy,
    /// Present if an origin is `https`.
    pub(crate) tls: Option<TlsWatch<Arc<ClientConfig>>>,
    endpoints: RwLock<Vec<Arc<Endpoint>>>,
    next_id: AtomicU64,
}

impl Upstream {
    pub(crate) fn new(settings: UpstreamSettings, policy: Policy) -> Result<Self, TlsError> {
        let watch = || TlsWatch::new(settings.tls.clone(), |files| files.client().map(Arc::new));
        let tls = settings.origins.iter().any(Origin::is_https).then(watch).transpose()?;
        let upstream = Self { settings, policy, tls, endpoints: RwLock::default(), next_id: AtomicU64::new(1) };
        for origin in &upstream.settings.origins {
            upstream.set_addresses(origin, &[]);
        }
        Ok(upstream)
    }

    pub(crate) fn endpoint(&self, id: EndpointId) -> Option<Arc<Endpoint>> {
        self.endpoints.read().iter().find(|endpoint| endpoint.id == id).cloned()
    }

    /// Looks up every name, and says when to do so again. A name that fails keeps the addresses it had.
    pub(crate) async fn resolve(&self) -> Duration {
        futures_util::future::join_all(self.settings.origins.iter().map(|origin| async move {
            let lookup = tokio::net::lookup_host((origin.host.as_str(), origin.port));
            match tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(addresses) => self.set_addresses(origin, &addresses.take(MAX_ADDRESSES).collect::<Vec<_>>()),
                Err(error) => tracing::warn!(target: "steadfast", host = origin.host, "cannot resolve: {error}"),
            }
        }))
        .await;
        let unresolved = self.endpoints.read().iter().any(|endpoint| endpoint.address.is_none());
        if unresolved { self.settings.resolve.min(UNRESOLVED_INTERVAL) } else { self.settings.resolve }
    }

    /// An address that stays keeps its id, and so its breaker and its connections.
    fn set_addresses(&self, origin: &Origin, addresses: &[SocketAddr]) {
        let wanted = if addresses.is_empty() { vec![None] } else { addresses.iter().copied().map(Some).collect() };
        let mut endpoints = self.endpoints.write();
        endpoints.retain(|endpoint| endpoint.origin != *origin || wanted.contains(&endpoint.address));
        for (index, &address) in wanted.iter().enumerate() {
            let other_family =
                addresses.iter().filter(|other| address.is_some_and(|own| own.is_ipv4() != other.is_ipv4()));
            let fallback = other_family.cycle().nth(index).copied();
            match endpoints.iter().find(|endpoint| endpoint.origin == *origin && endpoint.address == address) {
                Some(endpoint) => *endpoint.fallback.write() = fallback,
                None => {
                    let id = self.next_id.fetch_add(1, Relaxed);
                    endpoints.push(Arc::new(Endpoint {
                        id,
                        origin: origin.clone(),
                        address,
                        fallback: fallback.into(),
                    }));
                }
            }
        }
        self.policy.set_endpoints(&endpoints.iter().map(|endpoint| endpoint.id).collect::<Vec<_>>());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_of_a_name_is_an_endpoint_that_keeps_its_state_while_it_stays() {
        let origin: Origin = "http://shop.test:81".parse().unwrap();
        let upstream = Upstream::new(UpstreamSettings::new(vec![origin.clone()]), Policy::default()).unwrap();
        let resolve_to = |addresses: &[&str]| {
            upstream.set_addresses(&origin, &addresses.iter().map(|text| text.parse().unwrap()).collect::<Vec<_>>());
            upstream
                .policy
                .snapshot()
                .endpoints
                .iter()
                .map(|known| upstream.endpoint(known.id).unwrap())
                .collect::<Vec<_>>()
        };
        let before = resolve_to(&["127.0.0.1:81", "127.0.0.2:81", "127.0.0.2:81"]);
        let after = resolve_to(&["127.0.0.2:81", "[::1]:81"]);
        assert_eq!((before.len(), after.len(), after[0].id), (2, 2, before[1].id));
        assert_eq!(after[1].name(), "http://shop.test:81 (::1)");
        assert_eq!(*after[1].fallback.read(), after[0].address);
        assert!(upstream.endpoint(before[0].id).is_none());
    }
}
